"""A project's own handler, fingerprinter, dupefilter, scheduler, queue, downloader and spider middlewares."""

from collections import deque
from hashlib import sha1

import pytest
from scrapy import Request
from scrapy.core.downloader import Downloader
from scrapy.core.scheduler import BaseScheduler, Scheduler
from scrapy.dupefilters import RFPDupeFilter
from scrapy.http import HtmlResponse
from scrapy.spidermiddlewares.base import BaseSpiderMiddleware
from scrapy.spidermiddlewares.depth import DepthMiddleware

from tests.compat.runner import crawl_all, settings_for
from tests.compat.spiders import Walker
from tests.support.crawl import needs_2_20
from tests.support.origin import Reply, gaps, page, redirect, site


class ByPath:
    def fingerprint(self, request):
        return sha1(request.url.partition("?")[0].encode()).digest()


class ByPathFilter(RFPDupeFilter):
    def request_seen(self, request):
        return super().request_seen(request.replace(url=request.url.partition("?")[0]))


class Fifo(BaseScheduler):
    """Knows nothing of `skip_dupefilter_once`."""

    def __init__(self):
        self.requests, self.seen = deque(), set()

    def has_pending_requests(self):
        return bool(self.requests)

    def enqueue_request(self, request):
        key = request.url.partition("?")[0]
        if key in self.seen and not request.dont_filter:
            return False
        self.seen.add(key)
        self.requests.append(request)
        return True

    def next_request(self):
        return self.requests.popleft() if self.requests else None


class OwnScheduler(Scheduler):
    pass


class OwnDownloader(Downloader):
    def fetch(self, request):
        self.crawler.stats.inc_value("own/fetched")
        return super().fetch(request)


class StripQueries(BaseSpiderMiddleware):
    def get_processed_request(self, request, response):
        return request.replace(url=request.url.partition("?")[0])


BY_PATH = {"REQUEST_FINGERPRINTER_CLASS": ByPath}
COMPONENTS = {
    "fingerprinter": BY_PATH,
    "dupefilter": {"DUPEFILTER_CLASS": ByPathFilter},
    "scheduler": {"SCHEDULER": Fifo},
    "scheduler subclass": {"SCHEDULER": OwnScheduler, **BY_PATH},
    "queue": {"SCHEDULER_PRIORITY_QUEUE": "scrapy.pqueues.ScrapyPriorityQueue", **BY_PATH},
    "downloader": {"DOWNLOADER": OwnDownloader, **BY_PATH},
    "spider middleware": {"SPIDER_MIDDLEWARES": {StripQueries: 543}},
    "aiohttp": {
        "DOWNLOAD_HANDLERS": {"http": "scrapy.core.downloader.handlers._aiohttp.AiohttpDownloadHandler"},
        **BY_PATH,
    },
}


@pytest.mark.parametrize(
    "component", [pytest.param(name, marks=[needs_2_20] * (name == "aiohttp")) for name in COMPONENTS]
)
def test_a_projects_component_is_used_and_the_limits_still_hold(serve, run, component):
    pages = {"/": page("/a?1", "/a?2", "/old", "/flaky", "/check"), "/old": redirect("/new"), "/new": page("/a?3", "/")}
    pages |= {"/flaky": [Reply(500), page()], "/check": [redirect("/check"), page()]}
    origin = serve(site(pages), robots="User-agent: *\nDisallow: /no")
    config = {"middleware": {"ratelimit": {"min_delay": "40ms"}, "retry": {"base_delay": "1ms"}}}
    report = run("addon", [origin.url()], {**COMPONENTS[component], "FOXMW": config, "ROBOTSTXT_OBEY": True})
    assert [path.partition("?")[0] for path in report.paths] == ["/", "/a", "/check", "/flaky", "/new"]
    assert len(origin.hits) == 9
    assert sum(gaps(origin.hits)) > 0.2
    assert report.stats.get("own/fetched") == (9 if component == "downloader" else None)


class Canned:
    lazy = False

    async def download_request(self, request):
        body = '<a href="/next">next</a>' if request.url.endswith("/") else "canned"
        return HtmlResponse(request.url, body=body.encode())

    async def close(self):
        pass


@needs_2_20
def test_a_projects_handler_is_kept_by_scheme_and_by_name(serve, run, route):
    origin = serve(site({}))
    settings = {
        "DOWNLOAD_HANDLERS": {"https": Canned, "canned": Canned},
        "DOWNLOAD_HANDLERS_BY_NAME": {"named": Canned},
    }
    urls = [origin.url().replace("http", "https"), "canned://shelf/own", origin.url("/real"), "data:,inline"]
    urls.append({"url": origin.url("/named"), "meta": {"download_handler": "named"}})
    report = run(route, urls, settings)
    assert report.paths == ["/", "/data:,inline", "/named", "/next", "/own", "/real"]
    assert [hit.path for hit in origin.hits] == ["/real"]


class Rescue:
    def process_spider_input(self, response):
        if response.url.endswith("/refused"):
            raise PermissionError

    async def process_spider_output(self, response, result):
        async for output in result:
            if isinstance(output, Request):
                yield {"link": output.url}
            yield output

    def process_spider_exception(self, response, exception):
        return [{"rescued": str(exception)}, response.follow("/after")]


class Breaking(Walker):
    def parse(self, response):
        yield from super().parse(response)
        if response.url.endswith("/breaks"):
            raise ValueError("late")


def test_a_spider_middleware_sees_all_output_and_errors(serve, run, side):
    origin = serve(site({"/": page("/", "/breaks", "/refused"), "/breaks": page("/", "/")}))
    report = run(side, [origin.url()], {"SPIDER_MIDDLEWARES": {Rescue: 543}}, spider=Breaking)
    assert (report.paths, report.errors) == (["/", "/after", "/breaks"], {"/refused": "PermissionError"})
    assert sum("link" in item for item in report.items) == 5
    assert {"rescued": "late"} in report.items


class FreePagination(DepthMiddleware):
    def get_processed_request(self, request, response):
        if response is not None and "/page" in request.url:
            request.meta["depth"] = response.meta["depth"]
            return request
        return super().get_processed_request(request, response)


def test_a_subclass_of_the_depth_middleware_stays_in_charge(serve, run, side):
    origin = serve(site({"/": page("/a"), "/a": page("/page2", "/deep"), "/page2": page("/page3")}))
    listed = {"scrapy.spidermiddlewares.depth.DepthMiddleware": None, FreePagination: 900}
    report = run(side, [origin.url()], {"SPIDER_MIDDLEWARES": listed, "DEPTH_LIMIT": 1})
    assert report.paths == ["/", "/a", "/page2", "/page3"]


class Shallow(Walker):
    name = "shallow"
    custom_settings = {"FOXMW": {"middleware": {"depth_limit": {"max": 1}}}}


class Bare(Walker):
    name = "bare"
    custom_settings = {"ADDONS": {}, "DOWNLOADER_MIDDLEWARES": {"foxmw.ChainMiddleware": None}}


@pytest.mark.parametrize(("route", "reactor"), [("addon", True), ("middleware", False)])
def test_crawlers_in_one_process_share_nothing(serve, spawn, route, reactor):
    def answer(hit):
        links = {"/": ["/1"], "/1": ["/2"]}.get(hit.path, [])
        reply = page(*links, headers=[("Set-Cookie", f"first={hit.target}")] if hit.path == "/" else [], delay=0.01)
        reply.body += f"<!--{hit.headers.get('cookie')}-->"
        return reply

    origin = serve(answer)
    spiders = [(cls, {"urls": [origin.url(f"/?{n}")]}) for n, cls in enumerate([Walker, Shallow, Bare, Walker])]
    child = spawn(crawl_all, settings_for(route, {"TWISTED_REACTOR_ENABLED": reactor}), spiders).wait()
    assert "Traceback" not in child.log
    assert [len(report.paths) for report in child.result] == [3, 2, 3, 3]
    assert [report.stats.get("foxmw/attempt") for report in child.result] == [3, 2, None, 3]
    assert all(report.page("/1")["body"].endswith(f"first=/?{n}-->") for n, report in enumerate(child.result))

"""A project that reaches deep into Scrapy sees the same with and without the speed-ups."""

import asyncio
import gzip
import json
import os
import signal
from contextvars import ContextVar

import pytest
from scrapy import Request, signals
from scrapy.downloadermiddlewares import httpcompression
from scrapy.downloadermiddlewares.useragent import UserAgentMiddleware
from scrapy.statscollectors import StatsCollector

from foxmw.transport.decompress import brotli
from tests.compat.spiders import Walker, path_of
from tests.support.crawl import needs_2_20
from tests.support.origin import Reply, page, redirect, site, wait_until

pytestmark = needs_2_20

FILES = {"ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1}}
LABEL = ContextVar("label", default=None)


@pytest.fixture
def alike(run):
    """Crawls with and without the speed-ups, and gives the first report if the two agree."""

    def crawl(urls, settings=lambda on: {}, **options):
        fast, plain = (
            run("addon", urls, {"FOXMW": {"speedups": on}, **settings(on)}, **options) for on in (True, False)
        )
        assert seen_in(fast) == seen_in(plain)
        return fast

    return crawl


def seen_in(report):
    counted = ("downloader/", "httpcompression/", "httpcache/", "file_", "item_", "own/")
    stats = {key: value for key, value in report.stats.items() if key.startswith(counted)}
    return sorted(map(repr, report.items)), report.notes, stats


class Trimming:
    """An extension that empties each item once the feed has it."""

    @classmethod
    def from_crawler(cls, crawler):
        crawler.signals.connect((extension := cls()).trim, signals.item_scraped)
        return extension

    def trim(self, item):
        item.clear()


def test_a_feed_gets_an_item_before_a_later_receiver_does(serve, alike, tmp_path):
    alike([serve(site({})).url()], lambda on: {"FEEDS": {f"{on}.jl": {"format": "jl"}}, "EXTENSIONS": {Trimming: 1}})
    assert json.loads((tmp_path / "True.jl").read_text())["path"] == "/"


class Announcing(Walker):
    """Downloads a page for each item that is scraped."""

    async def start(self):
        self.crawler.signals.connect(self.announce, signals.item_scraped)
        yield {"from": "start"}
        yield Request(self.urls[0])

    async def announce(self):
        self.notes.append((await Request(self.urls[0] + "hook")).status)


def test_a_receiver_may_await_a_request(serve, alike):
    assert alike([serve(site({})).url()], spider=Announcing).notes == [200, 200]


class Labelling:
    """A downloader middleware that sets a context variable, and awaits a request of its own."""

    async def process_request(self, request):
        LABEL.set(path_of(request.url))
        if request.url.endswith("/guarded"):
            request.headers["Token"] = (await Request(request.url.replace("guarded", "token"))).text
            request.meta["label"] = LABEL.get()


class Awaiting(Walker):
    async def parse(self, response):
        LABEL.set("callback")
        guarded = await response.follow("/guarded")
        self.notes += [LABEL.get(), guarded.meta["label"], guarded.request.headers["Token"]]
        self.notes += [each.url for each in await asyncio.gather(response.follow("/moved"), response.follow("/a"))]
        try:
            async with asyncio.timeout(0.1):
                await response.follow("/slow")
        except TimeoutError:
            await asyncio.sleep(0.05)
            self.notes.append(len(self.crawler.engine.downloader.active))


def test_awaited_requests_keep_to_themselves_and_can_be_cancelled(serve, alike):
    origin = serve(site({"/token": Reply(200, "t"), "/moved": redirect("/a"), "/slow": page(delay=600)}))
    report = alike([origin.url()], lambda on: {"DOWNLOADER_MIDDLEWARES": {Labelling: 543}}, spider=Awaiting)
    assert report.notes == ["callback", "/guarded", b"t", origin.url("/a"), origin.url("/a"), 0]


class Saving(Walker):
    def parse(self, response):
        yield {"file_urls": [response.urljoin(path) for path in ("/a.txt", "/b.txt")]}


class Rewriting:
    """Changes a request's URL in place, as many projects do."""

    def process_request(self, request):
        request._set_url(request.url.replace("/a.txt", "/c.txt"))


def test_a_file_is_named_after_a_url_that_was_changed_in_place(serve, alike):
    settings = {**FILES, "DOWNLOADER_MIDDLEWARES": {Rewriting: 543}}
    report = alike([serve(site({})).url()], lambda on: {**settings, "FILES_STORE": str(on)}, spider=Saving)
    assert [path_of(file["url"]) for file in report.items[0]["files"]] == ["/c.txt", "/b.txt"]


@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_ends_a_download_of_files_alike(serve, begin, presses):
    origin, reports = serve(site({"/b.txt": page(delay=0.7 if presses == 1 else 600)})), []
    for on in True, False:
        origin.hits.clear()
        settings = {**FILES, "FILES_STORE": str(on), "FOXMW": {"speedups": on}}
        child = begin("addon", [origin.url()], settings, spider=Saving)
        wait_until(lambda: origin.seen("/b.txt"))
        for logged in ["Closing spider (shutdown)", "Spider closed (shutdown)"][:presses]:
            os.kill(child.process.pid, signal.SIGINT)
            wait_until(lambda: logged in child.log)  # noqa: B023
        reports.append((seen_in(child.wait().result[0]), child.log.count("ERROR"), child.code))
        print(child.log)
    assert reports[0] == reports[1] and reports[0][-1] == 0


class CountingStats(StatsCollector):
    def inc_value(self, key, count=1, **options):
        super().inc_value(key, count, **options)
        super().inc_value(f"own/{key}", count) if key.startswith("downloader/") else None


class OwnAgent(UserAgentMiddleware):
    def process_request(self, request):
        request.headers["User-Agent"] = "own"


class Tracing:
    """An extension that wraps methods of the crawl's objects, as monitoring agents do."""

    @classmethod
    def from_crawler(cls, crawler):
        cls.trace(crawler, crawler.signals, "send_catch_log", signals.response_received)
        extension = cls()
        extension.crawler = crawler
        crawler.signals.connect(extension.opened, signals.spider_opened)
        return extension

    def opened(self):
        self.trace(self.crawler, self.crawler.engine.downloader, "fetch")

    @staticmethod
    def trace(crawler, owner, name, signal=None):
        method = getattr(owner, name)

        def traced(*args, **kwargs):
            if signal is None or signal in (*args, *kwargs.values()):
                crawler.stats.inc_value(f"own/{name}")
            return method(*args, **kwargs)

        setattr(owner, name, traced)


def test_a_projects_own_and_wrapped_components_still_run(serve, alike):
    origin = serve(site({"/": page("/a")}))
    middlewares = {UserAgentMiddleware: None, OwnAgent: 500}
    settings = {"STATS_CLASS": CountingStats, "DOWNLOADER_MIDDLEWARES": middlewares, "EXTENSIONS": {Tracing: 1}}
    report = alike([origin.url()], lambda on: settings)
    assert report.stats["own/fetch"] == report.stats["own/downloader/request_count"] == len(origin.hits) / 2
    assert {hit.headers["user-agent"] for hit in origin.seen("/a")} == {"own"}


class Processor:
    """An ITEM_PROCESSOR that has only the methods that Scrapy calls."""

    async def open_spider_async(self):
        pass

    close_spider_async = open_spider_async

    async def process_item_async(self, item):
        return {**item, "processed": True}


def test_a_speedup_that_cannot_reach_into_a_component_is_switched_off(serve, alike):
    report = alike([serve(site({})).url()], lambda on: {"ITEM_PROCESSOR": Processor})
    assert report.items[0]["processed"] and "files_pipeline ('Processor' object has no" in report.log


class Reading(Walker):
    def __init__(self, **arguments):
        super().__init__(**arguments)
        httpcompression.ACCEPTED_ENCODINGS = [b"gzip"]

    def describe(self, response):
        text = getattr(response, "text", None)
        return {**super().describe(response), "text": text, "encoding": getattr(response, "encoding", None)}


class Correcting:
    """Corrects the charset that a site declares."""

    def process_response(self, request, response):
        if "wrong" in request.url:
            response.headers["Content-Type"] = "text/html; charset=cp1251"
        return response


def test_odd_encodings_are_read_alike_also_from_the_cache(serve, alike):
    def reply(charset, body, coding=None):
        return Reply(200, body, [("Content-Type", f"text/html; charset={charset}"), *(coding or ())])

    pages = {f"/{name}": reply(name, b"<p>\xe9\x80 +AOk-") for name in ("utf-7", "utf-16", "latin1", "hz-gb-2312", "x")}
    pages["/wrong"] = reply("latin1", b"<p>\xe9")
    pages["/gzip"] = reply("sjis", gzip.compress("<p>あ".encode("sjis")), [("Content-Encoding", "gzip")])
    pages["/br"] = reply("utf-8", brotli.compress(b"<p>"), [("Content-Encoding", "br")])
    origin, metas = serve(site(pages)), [{}, {"dont_redirect": True}]
    urls = [{"url": origin.url(f"{path}?{len(meta)}"), "meta": meta} for path in pages for meta in metas]
    settings = {"DOWNLOADER_MIDDLEWARES": {Correcting: 543}, "HTTPCACHE_ENABLED": True}
    for counted in "httpcache/store", "httpcache/hit":
        report = alike(urls, lambda on: {**settings, "HTTPCACHE_DIR": str(on)}, spider=Reading)
        assert len(report.items) == len(urls) <= report.stats[counted]

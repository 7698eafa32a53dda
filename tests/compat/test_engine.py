"""What projects rely on in the engine, whose steps foxmw runs itself."""

import gc

import pytest
from scrapy import FormRequest, Request, signals
from scrapy.downloadermiddlewares.retry import get_retry_request
from scrapy.exceptions import IgnoreRequest
from scrapy.http import JsonRequest
from scrapy.utils.engine import get_engine_status

from foxmw.compat import BEFORE_2_20
from tests.compat.spiders import Walker
from tests.support.crawl import needs_2_20
from tests.support.origin import Reply, address, page, peak_in_flight, redirect, site

ONE_AT_A_TIME = {"CONCURRENT_REQUESTS": 1}


class Ordered(Walker):
    """All the links come from one page, so the queue alone decides their order."""

    def parse(self, response):
        self.crawler.engine.pause()
        for n, priority in enumerate([0, 5, 0, -3, 5, 0]):
            yield response.follow(f"/{n}", self.leaf, priority=priority)
        self.crawler.engine.unpause()

    def leaf(self, response):
        yield self.describe(response)


@pytest.mark.parametrize(("queue", "order"), [("Lifo", "415203"), ("Fifo", "140253")])
def test_priorities_and_the_queues_order_hold(serve, run, queue, order):
    origin = serve(site({}))
    settings = ONE_AT_A_TIME | {"SCHEDULER_MEMORY_QUEUE": f"scrapy.squeues.{queue}MemoryQueue"}
    run("addon", [origin.url()], settings, spider=Ordered)
    assert "".join(hit.path[1:] for hit in origin.hits) == order


def test_concurrent_requests_caps_all_hosts_together(serve, run, side):
    origin = serve(lambda hit: page(delay=0.05), hosts=6)
    report = run(side, [origin.url(f"/{n}", n % 6) for n in range(18)], {"CONCURRENT_REQUESTS": 3})
    assert len(report.paths) == 18
    assert peak_in_flight(origin.hits) <= 3


@needs_2_20
def test_no_response_is_kept_alive_against_the_memory_limit(serve, run):
    def answer(hit):
        if hit.path.startswith("/old"):
            return Reply(302, page(kb=100).body, [("Location", hit.path.replace("old", "new"))])
        return page(kb=100, status=500 if len(origin.seen(hit.path)) == 1 else 404 if "3" in hit.path else 200)

    origin = serve(answer)
    settings = {"RESPONSE_MAX_ACTIVE_SIZE": 50_000, "HTTPCACHE_ENABLED": True}
    report = run("addon", [origin.url(f"/old{n}") for n in range(6)], settings, spider=Uncollected)
    assert (len(report.paths), len(report.errors)) == (5, 1)
    assert "request_backout_seconds/response_max_active_size" in report.stats
    assert "response_max_active_size/bypass_count" not in report.stats
    assert report.notes == []


class Uncollected(Walker):
    """Notes each garbage collection. Scrapy asks for one when responses in cycles have stalled the crawl."""

    async def start(self):
        gc.disable()
        gc.callbacks.append(lambda phase, _: self.crawler.crawling and self.notes.append(phase))
        async for request in super().start():
            yield request


class Everyday(Walker):
    """Posts, passes arguments, copies meta, retries by itself, and carries on from an errback."""

    def parse(self, response):
        url = response.urljoin
        yield FormRequest(url("/form"), self.got, formdata={"q": "1"}, cb_kwargs={"tag": "form"})
        yield JsonRequest(url("/json"), self.got, data={"q": 1}, cb_kwargs={"tag": "json"})
        yield Request(url("/gone"), errback=self.fall_back)
        yield Request(url("/thin"), self.insist)
        yield Request(
            url("/auth").replace("//", "//" if BEFORE_2_20 else "//ann:pw@"), self.got, cb_kwargs={"tag": "auth"}
        )

    def got(self, response, tag):
        yield {"tag": tag, "depth": response.meta["depth"], "class": type(response.request).__name__}

    def fall_back(self, failure):
        yield failure.value.response.follow("/spare", self.got, cb_kwargs={"tag": "spare"})

    def insist(self, response):
        yield get_retry_request(response.request, spider=self, reason="thin") or {"tag": "thin"}


def test_everyday_requests_reach_their_callbacks(serve, run, side):
    origin = serve(site({"/form": redirect("/posted", 307), "/json": [Reply(500), page()], "/gone": Reply(404)}))
    report = run(side, [origin.url()], spider=Everyday)
    assert sorted(tuple(item.values()) for item in report.items) == [
        ("auth", 1, "Request"),
        ("form", 1, "FormRequest"),
        ("json", 1, "JsonRequest"),
        ("spare", 2, "Request"),
        ("thin",),
    ]
    assert [hit.body for hit in origin.seen("/posted") + origin.seen("/json")] == [b"q=1", b'{"q": 1}', b'{"q": 1}']
    assert len(origin.seen("/thin")) == 3
    assert BEFORE_2_20 or origin.seen("/auth")[0].headers["authorization"] == "Basic YW5uOnB3"


class Observer(Walker):
    """Turns requests down as they are scheduled, and looks at the engine as the telnet console does."""

    async def start(self):
        self.crawler.signals.connect(self.scheduled, signals.request_scheduled)
        async for request in super().start():
            yield request

    def scheduled(self, request):
        if request.url.endswith("/no"):
            raise IgnoreRequest

    def parse(self, response):
        self.notes.append(dict(get_engine_status(self.crawler.engine)))
        return super().parse(response)


def test_signals_may_veto_requests_and_the_engine_shows_its_state(serve, run, side):
    origin = serve(site({"/": page("/no", "/old"), "/old": redirect("/no")}))
    report = run(side, [origin.url()], spider=Observer)
    assert [item["path"] for item in report.items] == ["/"]
    (status,) = report.notes
    assert (status["len(engine._slot.inprogress)"], status["len(engine.scraper.slot.active)"]) == (1, 1)
    assert not any("(exception)" in str(value) for value in status.values())


def test_autothrottle_settings_still_slow_a_crawl(serve, run, route):
    origin = serve(site({}))
    settings = {"AUTOTHROTTLE_ENABLED": True, "AUTOTHROTTLE_START_DELAY": 0.1, "DOWNLOAD_DELAY": 0.1}
    report = run(route, [origin.url(f"/{n}") for n in range(5)], settings | {"DOWNLOAD_DELAY_JITTER": 0})
    assert len(report.paths) == 5
    assert origin.hits[-1].time - origin.hits[0].time > 0.25


class Enrich:
    """Asks a local service about each item."""

    @classmethod
    def from_crawler(cls, crawler):
        self = cls()
        self.crawler = crawler
        return self

    async def process_item(self, item):
        try:
            item["service"] = (await self.crawler.engine.download_async(Request(self.crawler.spider.service))).status
        except IgnoreRequest as refusal:
            item["service"] = type(refusal).__name__
        return item


@pytest.mark.parametrize(("allowed", "answer"), [([], "PrivateAddress"), ([address(1)], 200)])
def test_a_pipelines_local_service_needs_allow_private(serve, run, allowed, answer):
    origin = serve(site({}), hosts=2)
    settings = {"ITEM_PIPELINES": {Enrich: 1}, "FOXMW": {"middleware": {"guard": {"allow_private": allowed}}}}
    assert run("addon", [origin.url()], settings, service=origin.url("/", 1)).page("/")["service"] == answer

"""What works under stock Scrapy goes on working. A test that takes `side` or `route` shows that it does work there."""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from threading import Thread

import pytest
from scrapy import Request, signals
from scrapy.core.downloader import Downloader
from scrapy.http import Response

from tests.compat.spiders import Walker
from tests.compat.test_engine import Uncollected
from tests.compat.test_stopping import interrupt
from tests.support.crawl import needs_2_20
from tests.support.origin import Reply, page, peak_in_flight, redirect, site, wait_until


class WithoutErrbacks(Uncollected):
    failed = None


def test_error_pages_without_an_errback_are_freed_at_once(serve, run):
    origin = serve(lambda hit: page(kb=100, status=404))
    settings = {"RESPONSE_MAX_ACTIVE_SIZE": 150_000, "CONCURRENT_REQUESTS": 2}
    report = run("addon", [origin.url(f"/{n}") for n in range(8)], settings, spider=WithoutErrbacks)
    assert (len(origin.hits), report.notes) == (8, [])


class Lazy(Walker):
    """Scrapy's recipe for start requests that are too many to queue."""

    async def start(self):
        for number in count():
            if self.crawler.engine.needs_backout():
                await self.crawler.signals.wait_for(signals.scheduler_empty)
            self.notes = [number]
            yield Request(f"{self.urls[0]}{number}")


def test_lazy_start_requests_stay_a_little_ahead(serve, run, side):
    origin = serve(lambda hit: page(delay=0.02))
    settings = {"CLOSESPIDER_PAGECOUNT": 40, "CONCURRENT_REQUESTS": 4, "CONCURRENT_REQUESTS_PER_DOMAIN": 2}
    report = run(side, [origin.url()], settings, spider=Lazy)
    assert 40 <= len(report.paths) <= report.notes[0] + 1 < 70


class Cautious(Walker):
    """Wraps `needs_backout`, as a plugin does that adds a reason of its own to back out."""

    async def start(self):
        engine = self.crawler.engine
        stock = engine.needs_backout
        engine.needs_backout = lambda: stock() or bool(self.notes)
        for number in range(20):
            engine.crawl(Request(f"{self.urls[0]}{number}"))
        yield Request(self.urls[0])


def test_a_wrapper_around_needs_backout_does_not_stall_a_full_queue(serve, run, side):
    settings = {"CONCURRENT_REQUESTS": 2, "CLOSESPIDER_TIMEOUT": 10}
    report = run(side, [serve(lambda hit: page()).url()], settings, spider=Cautious)
    assert (len(report.paths), report.stats["finish_reason"]) == (21, "finished")


class Endless(Walker):
    async def start(self):
        for number in count():
            yield Request(f"{self.urls[0]}{number}")


@pytest.mark.parametrize("per_domain", [1, 4])
def test_start_requests_without_end_leave_the_event_loop_running(serve, run, per_domain):
    settings = {"CLOSESPIDER_PAGECOUNT": 10, "CONCURRENT_REQUESTS": 4, "CONCURRENT_REQUESTS_PER_DOMAIN": per_domain}
    report = run("addon", [serve(lambda hit: page(delay=0.01)).url()], settings, spider=Endless)
    assert report.stats["finish_reason"] == "closespider_pagecount"


class Steering(Walker):
    """Writes to its host's slot, as plugins do that back off."""

    def parse(self, response):
        slot = self.crawler.engine.downloader.slots[response.meta["download_slot"]]
        for name, value in self.writes.items():
            setattr(slot, name, value)
        return super().parse(response)


def test_a_delay_written_to_a_slot_is_kept(serve, run, side):
    origin = serve(site({"/": page("/1", "/2", "/3")}))
    run(
        side,
        [origin.url()],
        {"DOWNLOAD_DELAY_JITTER": 0, "RANDOMIZE_DOWNLOAD_DELAY": False},
        spider=Steering,
        writes={"delay": 0.2},
    )
    assert origin.hits[3].time - origin.hits[0].time > 0.45


def test_a_concurrency_written_to_a_slot_is_kept(serve, run):
    origin = serve(lambda hit: page("/1", "/2", "/3", delay=0.05))
    run("addon", [origin.url()], spider=Steering, writes={"concurrency": 1})
    assert (len(origin.hits), peak_in_flight(origin.hits)) == (4, 1)


@pytest.mark.parametrize(("config", "peak"), [({}, 3), ({"middleware": {"concurrency": {"per_domain": 2}}}, 2)])
def test_a_write_to_a_slot_loosens_scrapys_settings_and_not_foxmws(serve, run, config, peak):
    origin = serve(lambda hit: page("/1", "/2", "/3", delay=0.2))
    settings = {"DOWNLOAD_DELAY": 600, "CONCURRENT_REQUESTS_PER_DOMAIN": 1, "FOXMW": config}
    run("addon", [origin.url()], settings, spider=Steering, writes={"concurrency": 3, "delay": 0})
    assert (len(origin.hits), peak_in_flight(origin.hits)) == (4, peak)


class Broken(Downloader):
    def fetch(self, request):
        raise ValueError("broken")


def test_a_downloader_that_raises_fails_its_requests(run, side):
    assert list(run(side, ["data:,/a"], {"DOWNLOADER": Broken}).errors.values()) == ["ValueError"]


class FailsOnce:
    def process_request(self, request):
        if not request.meta.get("retry_times"):
            raise ConnectionError("no token yet")


@pytest.mark.parametrize("priority", [100, 800])
def test_an_error_of_a_process_request_is_retried(serve, run, side, priority):
    origin = serve(site({}))
    report = run(side, [origin.url()], {"DOWNLOADER_MIDDLEWARES": {FailsOnce: priority}})
    assert (report.paths, report.stats["retry/count"], len(origin.hits)) == (["/"], 1, 1)


class PassingMeta(Walker):
    keep_meta = ("retry_times", "redirect_times", "redirect_urls")

    def parse(self, response):
        yield self.describe(response)
        yield from response.follow_all(css="a", meta=response.meta)


def test_a_link_that_was_given_its_pages_meta_starts_its_counters_at_zero(serve, run):
    origin = serve(site({"/": redirect("/a"), "/a": [Reply(500), page("/b")]}))
    report = run("addon", [origin.url()], spider=PassingMeta)
    assert (report.page("/a")["retry_times"], report.page("/a")["redirect_times"]) == (1, 1)
    assert not report.page("/b").keys() & PassingMeta.keep_meta


class CountingItself(Walker):
    def parse(self, response):
        response.meta["retry_times"] = tries = response.meta.get("retry_times", 0) + 1
        if tries < 3:
            yield response.follow(f"/?try={tries}", meta=response.meta)


def test_a_counter_that_the_spider_sets_is_left_alone(serve, run):
    origin = serve(site({}))
    run("addon", [origin.url()], spider=CountingItself)
    assert len(origin.hits) == 3


def test_scrapys_handler_logs_no_secret(serve, run):
    origin = serve(lambda hit: page(kb=2))
    log = run("middleware", [origin.url("/?token=hunter2")], {"DOWNLOAD_WARNSIZE": 1000}).log
    assert "larger than download warn size" in log and "hunter2" not in log


class Answering:
    def process_request(self, request):
        return Response(request.url)


def test_a_middleware_that_answers_by_itself_is_named_once(run):
    report = run("addon", ["data:,1", "data:,2"], {"DOWNLOADER_MIDDLEWARES": {Answering: 543}})
    assert (len(report.paths), report.log.count("Answering.process_request answers requests by itself")) == (2, 1)


class WithFile(Walker):
    def parse(self, response):
        if response.url.endswith("/"):
            yield from response.follow_all(css="a")
        else:
            yield {"file_urls": [self.file]}


@needs_2_20
def test_a_page_whose_file_a_close_cut_off_is_fetched_again(serve, begin, run):
    stall = [600]
    origin = serve(lambda hit: page("/item", delay=stall[0] * (hit.path == "/file")))
    settings = {
        "ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1},
        "FILES_STORE": "files",
        "FOXMW": {"middleware": {"deltafetch": {"enabled": True}}},
    }
    arguments = {"spider": WithFile, "file": origin.url("/file")}
    child = begin("addon", [origin.url()], settings, **arguments)
    wait_until(lambda: origin.seen("/file"))
    interrupt(child, "Closing spider (shutdown)")
    interrupt(child, "Spider closed (shutdown)")
    child.wait()
    stall[0] = 0
    assert [len(item["files"]) for item in run("addon", [origin.url()], settings, **arguments).items] == [1]
    assert run("addon", [origin.url()], settings, **arguments).items == []


class Hangup(BaseHTTPRequestHandler):
    """Answers once on each connection, and closes it on the next request."""

    protocol_version, answered = "HTTP/1.1", False

    def do_GET(self):
        self.close_connection, self.answered = self.answered, True
        if not self.close_connection:
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")


AIOHTTP = {"DOWNLOAD_HANDLERS": {"http": "scrapy.core.downloader.handlers._aiohttp.AiohttpDownloadHandler"}}


@pytest.mark.parametrize(
    "settings", [{}, {"FOXMW": {"use_scrapy": ["concurrency"]}}, pytest.param(AIOHTTP, marks=needs_2_20)]
)
def test_scrapys_handlers_resend_on_a_stale_connection_through_the_gate(run, settings):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hangup) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        urls = [f"http://127.0.0.1:{server.server_port}/{n}" for n in range(4)]
        try:
            report = run("middleware", urls, {"RETRY_ENABLED": False, "CONCURRENT_REQUESTS": 1, **settings})
        finally:
            server.shutdown()
    assert (len(report.paths), report.stats["foxmw/attempt"]) == (4, 7)

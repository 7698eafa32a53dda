"""The chain inside a real crawl, judged by what the server saw."""

import json
import signal
from pathlib import Path

import pytest
import pytest_twisted
import scrapy
from scrapy.crawler import CrawlerRunner
from twisted.internet.defer import DeferredList

from tests.support.crawl import needs_2_20
from tests.support.origin import Reply, gaps, page, redirect, site, wait_until
from tests.support.paths import FIXTURES

TALKING = Path(__file__).with_name("spiders.py")
ALL_ON = """
middleware:
  ratelimit: {min_delay: 100ms}
  robots_txt: {enabled: true}
  deltafetch: {enabled: true}
  autothrottle: {initial_delay: 0s, min_delay: 0s}
  depth_limit: {max: 2}
  retry: {base_delay: 1ms}
monitor: {metrics: {port: 0}}
"""


def test_all_thirteen_work_together(serve, crawl, route):
    pages = {
        "/": page("/a?x=1&y=2", "/a?y=2&x=1", "/old", "/private", "/flaky", headers=[("Set-Cookie", "sid=1")]),
        "/old": redirect("/new"),
        "/new": page("/deep"),
        "/deep": page("/too-deep", "/new"),
        "/flaky": [Reply(drop=True), Reply(500), page()],
    }
    origin = serve(site(pages), robots="User-agent: *\nDisallow: /private")
    result = crawl([origin.url()], ALL_ON, route=route)
    assert [path.partition("?")[0] for path in result.paths] == ["/", "/a", "/deep", "/flaky", "/new"]
    assert [error["types"][0] for error in result.errors] == ["RobotsDisallowed"]
    assert all(hit.headers["cookie"] == "sid=1" for hit in origin.seen()[1:])
    assert origin.hits[-1].time - origin.hits[0].time > 0.09 * (len(origin.hits) - 2)
    stats = [result.stats[key] for key in ("dupefilter/filtered", "depth/request_ignored_count", "request_depth_max")]
    assert stats == [1, 2, 2] and result.stats["foxmw/attempt"] == len(origin.hits) == 9
    assert "guard > concurrency > metrics > ratelimit" in result.log and "Traceback" not in result.log


def test_a_page_met_at_the_depth_limit_and_then_nearer_has_its_links_followed(serve, crawl):
    def once_the_far_way_is_done(hit):
        return Reply(200, page("/shared").body, delay=1)

    pages = {"/far": page("/1"), "/1": page("/shared"), "/shared": page("/leaf"), "/near": once_the_far_way_is_done}
    origin = serve(site(pages))
    result = crawl([origin.url("/far"), origin.url("/near")], settings={"DEPTH_LIMIT": 2}, item_per_page=True)
    assert "/leaf" in result.paths and result.stats["item_scraped_count"] == 5


def test_a_spider_can_retry_a_page_and_hold_a_host(serve, crawl):
    pages = {"/": [page(text="sold out"), page("/a", text="come back later")], "/never": page(text="sold out")}
    origin = serve(site(pages), hosts=2)
    start, yaml = [origin.url(), origin.url("/never", 1)], "middleware: {retry: {base_delay: 1ms, max_retries: 2}}"
    result = crawl(start, yaml, {"HTTPCACHE_ENABLED": True}, spider=TALKING, keep_meta=["depth", "retry_times"])
    assert [each["meta"] for each in result.pages] == [{"depth": 0, "retry_times": 1}, {"depth": 1}]
    after_retry, after_hold = gaps(origin.seen(host=0))
    assert after_retry > 0.29 and after_hold > 0.69
    assert len(origin.seen("/never")) == 3 and result.stats["retry/reason_count/sold out"] == 3


@needs_2_20
def test_scrapys_delay_key_waits_in_the_queue(serve, crawl):
    origin = serve(site({}))
    start = [{"url": origin.url("/late"), "meta": {"delay": 1.5}}, origin.url("/1"), origin.url("/2")]
    result = crawl(start, settings={"CONCURRENT_REQUESTS": 1}, keep_meta=["delayed"])
    assert origin.hits[-1].path == "/late" and origin.hits[-1].time - result.report["began"] > 1.45
    assert result.pages[-1]["meta"] == {"delayed": [1.5]}


def test_bad_request_options_reach_the_errback(serve, crawl):
    origin = serve(site({}))
    start = [{"url": origin.url("/bad"), "meta": {"foxmw": {"skip": ["guard"]}}}, origin.url("/good")]
    result = crawl(start)
    assert result.paths == ["/good"] and "ConfigError" in result.error_types


def test_a_queue_with_enough_waiting_is_not_announced_as_empty(serve, crawl):
    origin = serve(site({}))
    start = [origin.url(f"/{n}") for n in range(8)]
    result = crawl(
        start, "middleware: {ratelimit: {min_delay: 100ms}}", {"CONCURRENT_REQUESTS": 1}, spider=TALKING, lazy=True
    )
    assert len(result.pages) == 8 and result.stats["most_queued"] < 4


def test_items_pass_the_pipelines_side_by_side(serve, crawl):
    origin = serve(site({"/": page(text="many items")}))
    settings = {"ITEM_PIPELINES": {"tests.crawler.spiders.Gathering": 1}, "CONCURRENT_ITEMS": 10}
    result = crawl([origin.url()], settings=settings, spider=TALKING)
    assert (result.stats["item_scraped_count"], result.stats["most_items"]) == (31, 10)


def test_an_interrupt_ends_waits_and_the_resumed_job_keeps_the_hold(serve, launch):
    origin = serve(site({"/": page("/1", "/2"), "/2": [Reply(503, headers=[("Retry-After", "600")]), page()]}))
    settings = {"JOBDIR": "job", "CONCURRENT_REQUESTS_PER_DOMAIN": 1}
    first = launch([origin.url()], settings={**settings, "LOG_LEVEL": "DEBUG"})
    wait_until(lambda: "Retrying" in first.log, 60)
    first.process.send_signal(signal.SIGINT)
    assert first.wait().report["reason"] == "shutdown"
    sent = len(origin.hits)
    second = launch([origin.url()], "middleware: {retry: {max_retry_after: 2s}}", settings).wait()
    assert sorted(first.paths + second.paths) == ["/", "/1", "/2"]
    assert origin.hits[sent].time - second.report["began"] > 1


@pytest.mark.parametrize(
    ("content", "starts"), [((FIXTURES / "holds-v1.json").read_text(), True), ('{"version": 2}', False)]
)
def test_saved_holds_open_by_their_version(serve, crawl, tmp_path, content, starts):
    file = tmp_path / "job" / "foxmw" / "holds.json"
    file.parent.mkdir(parents=True)
    file.write_text(content)
    result = crawl([serve(site({})).url()], settings={"JOBDIR": "job"})
    if starts:
        assert result.paths == ["/"] and list(json.loads(file.read_text())["holds"]) == ["shop.test"]
    else:
        assert result.code != 0 and "holds.json" in result.log and file.read_text() == content


@pytest_twisted.ensureDeferred
async def test_two_crawlers_on_one_reactor_keep_their_own_config(serve):
    origin = serve(site({"/0": Reply(500), "/1": Reply(500)}))

    def spider(number):
        config = {"middleware": {"retry": {"max_retries": number + 1, "base_delay": 0}}}
        fields = {"name": f"s{number}", "start_urls": [origin.url(f"/{number}")], "custom_settings": {"FOXMW": config}}
        return type("Spider", (scrapy.Spider,), fields)

    quiet = {"TELNETCONSOLE_ENABLED": False, "REMOTE_CONTROL_ENABLED": False}
    runner = CrawlerRunner({"ADDONS": {"foxmw.Addon": 100}, **quiet})
    await DeferredList([runner.crawl(spider(number)) for number in (0, 1)], fireOnOneErrback=True)
    assert [len(origin.seen(path)) for path in ("/0", "/1")] == [2, 3]

"""JOBDIR, CLOSESPIDER_* and Ctrl-C."""

import os
import signal
import threading

import pytest

from tests.compat.spiders import Walker
from tests.support.crawl import needs_2_20
from tests.support.origin import Reply, page, redirect, site, wait_until

JOB = {"JOBDIR": "job", "CONCURRENT_REQUESTS": 2}
SECTIONS = [f"/{section}" for section in "abcd"]
LEAVES = [f"{section}/{n}" for section in SECTIONS for n in range(8)]


def tree(hit):
    if hit.path == "/":
        return page(*SECTIONS)
    return page("/a", *(leaf for leaf in LEAVES if leaf.startswith(f"{hit.path}/")))


@pytest.mark.parametrize(
    "routes",
    [("addon", "middleware", "addon"), ("stock", "addon", "middleware")],
    ids="-".join,
)
def test_a_paused_job_gets_each_page_once(serve, run, routes):
    origin, paths = serve(tree), []
    for route, pause in zip(routes, (10, 10, 0), strict=True):
        paths += run(route, [origin.url()], JOB | {"CLOSESPIDER_PAGECOUNT": pause}).paths
    assert sorted(paths) == sorted(["/", *SECTIONS, *LEAVES])


def test_a_job_that_scrapy_began_keeps_its_private_hosts_and_its_slots(serve, run):
    origin = serve(tree)
    start = [{"url": origin.url(), "meta": {"download_slot": "mine"}}]
    settings = JOB | {"STICKY_META_KEYS": ["download_slot"]}
    first = run("stock", start, settings | {"CLOSESPIDER_PAGECOUNT": 5})
    second = run("addon", start, settings)
    assert sorted(first.paths + second.paths) == sorted(["/", *SECTIONS, *LEAVES])


@needs_2_20
def test_a_job_keeps_its_waiting_retries_hops_and_state(serve, run):
    origin = serve(site({"/flaky": [Reply(500), page()], "/old": redirect("/new"), "/stop": page(delay=0.3)}))
    urls = [origin.url(path) for path in ("/flaky", "/stop")] + [{"url": origin.url("/old"), "meta": {"delay": 900}}]
    slow = {"FOXMW": {"middleware": {"retry": {"base_delay": "15m", "max_delay": "15m"}}}}
    first = run("addon", urls, JOB | slow | {"CLOSESPIDER_PAGECOUNT": 1}, spider=Counting)
    capped = {"FOXMW": {"middleware": {"retry": {"max_retry_after": "10ms"}}}}
    second = run("addon", urls, JOB | capped | {"CLOSESPIDER_PAGECOUNT": 1}, spider=Counting)
    assert (first.paths, second.paths, second.notes) == (["/stop"], ["/flaky"], [2])
    assert origin.seen("/old") == []


class Counting(Walker):
    def parse(self, response):
        self.state["pages"] = self.state.get("pages", 0) + 1
        self.notes = [self.state["pages"]]
        return super().parse(response)


class Unpicklable(Walker):
    def parse(self, response):
        yield self.describe(response)
        yield from response.follow_all(css="a", meta={"lock": threading.Lock()}, errback=self.failed)


def test_meta_that_cannot_be_pickled_waits_in_memory(serve, run, side):
    origin = serve(site({"/": page("/old", "/flaky"), "/old": redirect("/new"), "/flaky": [Reply(500), page()]}))
    report = run(side, [origin.url()], JOB, spider=Unpicklable)
    assert (report.paths, report.stats["scheduler/unserializable"]) == (["/", "/flaky", "/new"], 4)


@needs_2_20
@pytest.mark.parametrize("dupefilter", ["RFPDupeFilter", "DiskDupeFilter"])
def test_a_killed_job_keeps_its_queue_and_its_waiting_retries(serve, begin, run, dupefilter):
    stalled = []

    def stalling(hit):
        if hit.path == "/":
            return page("/flaky", *SECTIONS)
        if hit.path == "/flaky":
            return Reply(500) if len(origin.seen("/flaky")) == 1 else page()
        if hit.path in LEAVES and origin.seen("/flaky") and len(origin.hits) > 20 and not stalled:
            stalled.append(hit.path)
            return page(delay=600)
        return tree(hit)

    origin = serve(stalling)
    slow = {"FOXMW": {"middleware": {"retry": {"base_delay": "15m", "max_delay": "15m"}}}}
    settings = JOB | {"CONCURRENT_REQUESTS": 1, "DEPTH_PRIORITY": 1, "RETRY_PRIORITY_ADJUST": 0}
    settings["DUPEFILTER_CLASS"] = f"scrapy.dupefilters.{dupefilter}"
    child = begin("addon", [origin.url()], settings | slow)
    wait_until(lambda: stalled)
    child.stop()
    run("addon", [], settings | {"FOXMW": {"middleware": {"retry": {"max_retry_after": "10ms"}}}})
    assert {hit.path for hit in origin.hits} == {"/", "/flaky", *SECTIONS, *LEAVES}
    assert [hit.status for hit in origin.seen("/flaky")][:2] == [500, 200]


def endless(hit):
    return page(*(f"/{int(hit.path[1:]) * 3 + step}" for step in (1, 2, 3)))


class Failing(Walker):
    def parse(self, response):
        yield from response.follow_all(css="a")
        raise ValueError("no item")


@pytest.mark.parametrize(
    ("limit", "value", "spider"),
    [
        ("ITEMCOUNT", 5, Walker),
        ("PAGECOUNT", 5, Walker),
        ("ERRORCOUNT", 5, Failing),
        ("PAGECOUNT_NO_ITEM", 5, Failing),
        ("TIMEOUT_NO_ITEM", 1, Failing),
        ("TIMEOUT", 0.2, Walker),
    ],
)
def test_closespider_limits_end_an_endless_crawl(serve, run, limit, value, spider):
    origin, settings = serve(endless), {f"CLOSESPIDER_{limit}": value, "DOWNLOAD_DELAY": 0.05 * ("TIME" in limit)}
    report = run("addon", [origin.url("/0")], settings, spider=spider, noisy=spider is Failing)
    assert report.stats["finish_reason"] == f"closespider_{limit.lower()}"
    assert "TIME" in limit or len(origin.hits) <= value + 2 * 16


def interrupt(child, logged):
    os.kill(child.process.pid, signal.SIGINT)
    wait_until(lambda: logged in child.log)


@needs_2_20
@pytest.mark.parametrize("reactor", [True, False])
def test_a_second_ctrl_c_drops_downloads_and_still_closes_feeds(serve, begin, tmp_path, route, reactor):
    origin = serve(site({"/": page("/1", "/2"), "/1": page(delay=600), "/2": page(delay=600)}))
    settings = {"FEEDS": {"out.json": {"format": "json"}}, "TWISTED_REACTOR_ENABLED": reactor}
    child = begin(route, [origin.url()], settings)
    wait_until(lambda: len(origin.hits) == 3)
    interrupt(child, "Closing spider (shutdown)")
    interrupt(child, "Spider closed (shutdown)")
    (report,) = child.wait().result
    assert (report.errors, report.stats["downloader/request_dropped_count"]) == ({}, 2)
    assert (tmp_path / "out.json").read_text().endswith("]")
    assert "Traceback" not in child.log


def test_one_ctrl_c_ends_long_waits_at_once(serve, begin):
    origin = serve(site({}))
    child = begin("addon", [origin.url(f"/{n}") for n in range(3)], {"DOWNLOAD_DELAY": 600})
    wait_until(lambda: origin.hits)
    os.kill(child.process.pid, signal.SIGINT)
    assert child.wait().result[0].errors == {}


@pytest.mark.parametrize(
    "queue",
    [
        {"SCHEDULER_PRIORITY_QUEUE": "scrapy.pqueues.ScrapyPriorityQueue"},
        {"SCHEDULER_DISK_QUEUE": "scrapy.squeues.MarshalLifoDiskQueue"},
        {"FOXMW": {"use_scrapy": ["concurrency"]}},
    ],
    ids=["scrapy's", "marshal", "slots"],
)
def test_requests_that_wait_at_a_pause_are_kept_by_any_queue(serve, run, queue):
    def answer(hit):
        if hit.path in LEAVES[::3] and len(origin.seen(hit.path)) == 1:
            return Reply(500, headers=[("Set-Cookie", "sid=1")])
        return tree(hit)

    origin, settings = serve(answer), JOB | queue | {"CONCURRENT_REQUESTS": 8}
    first = run("addon", [origin.url()], settings | {"DOWNLOAD_DELAY": 0.03, "CLOSESPIDER_PAGECOUNT": 12})
    second = run("addon", [origin.url()], settings)
    assert sorted(first.paths + second.paths) == sorted(["/", *SECTIONS, *LEAVES])
    assert first.errors == second.errors == {}

import logging
import re

import pytest
from scrapy import Spider
from scrapy.utils.test import get_crawler

from foxmw import signals
from foxmw.crawler.stats import MAX_REASONS, connect
from foxmw.events import KINDS, Event, Events
from tests.monitor.support import scrape
from tests.support.origin import page, site, wait_until

STOCK_KEYS = ("retry/", "robotstxt/", "dupefilter/", "depth/")


@pytest.fixture
def connected():
    crawler, events = get_crawler(Spider), Events()
    crawler.spider = Spider("shop")
    connect(crawler, events)
    return crawler, events.emit


def test_each_kind_of_event_is_a_stat_and_a_signal_of_its_own(connected):
    crawler, emit = connected
    received = []

    def receiver(signal, event, spider):
        received.append((signal, event, spider))

    names = {kind: kind.replace("-", "_") for kind in KINDS}
    for name in names.values():
        crawler.signals.connect(receiver, getattr(signals, name))
    for kind in KINDS:
        emit(Event(kind))
    assert received == [(getattr(signals, name), Event(kind), crawler.spider) for kind, name in names.items()]
    assert all(crawler.stats.get_value(f"foxmw/{name}") == 1 for name in names.values())


def test_stats_count_by_reason_and_sum_the_waits(connected):
    crawler, emit = connected
    emit(Event("skip", reason="duplicate", count=5))
    emit(Event("wait", seconds=1.5, reason="acquired", detail="rate"))
    emit(Event("wait", seconds=2, reason="canceled", detail="rate"))
    assert crawler.stats.get_stats() == {
        "dupefilter/filtered": 5,
        "foxmw/skip": 5,
        "foxmw/skip/duplicate": 5,
        "foxmw/wait": 2,
        "foxmw/wait/acquired": 1,
        "foxmw/wait/canceled": 1,
        "foxmw/wait_seconds/rate": 3.5,
    }


def test_keys_are_bounded_and_hold_no_secret(connected):
    crawler, emit = connected
    for n in range(1000):
        emit(Event("retry", f"{n}.test", reason=f"http://a.test/{n}?token=hunter2"))
    stats = crawler.stats.get_stats()
    assert len(stats) <= 2 * (MAX_REASONS + 2) and "hunter2" not in str(stats)
    assert sum(count for key, count in stats.items() if key.startswith("retry/reason_count/")) == 1000


def test_a_broken_receiver_costs_no_stat(connected, caplog):
    crawler, emit = connected

    def broken():
        raise ValueError("broken")

    crawler.signals.connect(broken, signals.retry)
    emit(Event("retry"))
    assert crawler.stats.get_value("retry/count") == 1 and caplog.records[-1].levelno == logging.ERROR


def test_stock_stats_are_those_of_stock_scrapy(serve, crawl):
    pages = {"/": page("/a", "/a", "/broken", "/private/1"), "/a": page("/deep"), "/broken": page(status=500)}
    origin = serve(site(pages), robots="User-agent: *\nDisallow: /private")
    settings = {"ROBOTSTXT_OBEY": True, "DEPTH_LIMIT": 1, "RETRY_TIMES": 1}
    stock, ours = (
        {key: value for key, value in result.stats.items() if key.startswith(STOCK_KEYS)}
        for result in (crawl([origin.url()], settings=settings, route=route) for route in ("stock", "addon"))
    )
    assert ours == stock and all(any(key.startswith(prefix) for key in ours) for prefix in STOCK_KEYS)


def test_a_crawl_explains_itself(serve, launch, tmp_path):
    def last(hit):
        return page() if answered else page(status=503, headers=[("Retry-After", "1")])

    answered = False
    links = ["/1", "/2", "/2", "/3", "/gone?token=hunter2", "/private/1", "/private/2"]
    pages = {"/": page(*links), "/3": page("/last"), "/last": last, "/gone": page(status=404)}
    origin = serve(site(pages), robots="User-agent: *\nDisallow: /private")
    yaml = """
middleware:
  robots_txt: {enabled: true}
  ratelimit: {requests_per_sec: 5}
  retry: {max_retries: 100, max_delay: 1s}
monitor: {report: out/report.html, metrics: {port: 0}}
"""
    started = launch([origin.url()], yaml, {"LOGSTATS_INTERVAL": 0.2})
    wait_until(lambda: re.search(r"Progress: \d pages.* is held for", started.log), 60)
    samples = scrape(re.search(r"metrics are at (\S+)", started.log)[1])
    answered = True
    log = started.wait().log

    assert samples["foxmw_requests_total", "127.1.0.1", "503"] >= 1
    assert log.count("Refused ") == 1 and "Traceback" not in log
    row = re.search(r"^127\.1\.0\.1 .*\n.*", log, re.MULTILINE)[0]
    assert re.match(r"\S+ +5 ", row)
    assert all(text in row for text in ("1 duplicate", "2 robots_disallowed", "1 http_404", "5/s"))
    report = (tmp_path / "out/report.html").read_text()
    assert "/private/2" in report and "/gone?token=***" in report and "ended as: finished" in report

"""Turns events into Scrapy's stats and signals, and logs refusals."""

from collections.abc import Iterator
from typing import Any

from scrapy.crawler import Crawler

from foxmw import signals
from foxmw.crawler.seams import has_receivers
from foxmw.errors import DepthExceeded, Duplicate, RobotsDisallowed
from foxmw.events import KINDS, Event, Events, Listener
from foxmw.monitor.refusals import RefusalLog
from foxmw.monitor.text import Labels

MAX_REASONS = 100
_STOCK_KEYS = {
    ("skip", Duplicate.kind): "dupefilter/filtered",
    ("skip", DepthExceeded.kind): "depth/request_ignored_count",
    ("failed", RobotsDisallowed.kind): "robotstxt/forbidden",
}


def connect(crawler: Crawler, events: Events) -> None:
    stats: Any = crawler.stats
    limits, retry_reasons, robots_outcomes = Labels(MAX_REASONS), Labels(MAX_REASONS), Labels(MAX_REASONS)

    def stock_keys(event: Event) -> Iterator[str]:
        """Those of the components that foxmw replaces."""
        if event.kind == "retry":
            yield from ("retry/count", f"retry/reason_count/{retry_reasons[event.reason]}")
        elif event.kind == "gave-up":
            yield "retry/max_reached"
        elif event.kind == "robots":
            yield "robotstxt/request_count"
            if event.status:
                yield "robotstxt/response_count"
                yield f"robotstxt/response_status_count/{robots_outcomes[event.status]}"
            else:
                yield f"robotstxt/exception_count/{robots_outcomes[event.reason]}"
        elif key := _STOCK_KEYS.get((event.kind, event.reason)):
            yield key

    def count_as_scrapy_does(event: Event) -> None:
        for key in stock_keys(event):
            stats.inc_value(key, event.count)

    # Before the signals, so that a receiver finds its event in the stats.
    for kind in "retry", "gave-up", "robots", "skip", "failed":
        events.on(kind, count_as_scrapy_does)
    events.on("wait", lambda event: stats.inc_value(f"foxmw/wait_seconds/{limits[event.detail]}", event.seconds))
    events.on("failed", RefusalLog())
    for kind in KINDS:
        events.on(kind, _relay(crawler, kind.replace("-", "_")))


def _relay(crawler: Crawler, name: str) -> Listener:
    stats: Any = crawler.stats
    key, signal, reasons = f"foxmw/{name}", getattr(signals, name), Labels(MAX_REASONS)

    def relay(event: Event) -> None:
        stats.inc_value(key, event.count)
        if event.reason:
            stats.inc_value(f"{key}/{reasons[event.reason]}", event.count)
        if has_receivers(crawler, signal):
            crawler.signals.send_catch_log(signal, event=event, spider=crawler.spider)

    return relay

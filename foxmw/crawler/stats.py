"""Turns events into Scrapy's stats and signals, and logs refusals."""

from collections.abc import Callable

from scrapy.crawler import Crawler

from foxmw import signals
from foxmw.crawler.seams import has_receivers
from foxmw.errors import DepthExceeded, Duplicate, RobotsDisallowed
from foxmw.events import KINDS, Event, Events, Listener
from foxmw.monitor.refusals import RefusalLog
from foxmw.monitor.text import Labels

MAX_REASONS = 100
_STOCK_SKIPS = {Duplicate.kind: "dupefilter/filtered", DepthExceeded.kind: "depth/request_ignored_count"}


def connect(crawler: Crawler, events: Events) -> None:
    stats = _Stats(crawler)
    # Before the signals, so that a receiver finds its event in the stats.
    events.on("wait", stats.wait)
    events.on("retry", stats.retry)
    events.on("gave-up", stats.gave_up)
    events.on("robots", stats.robots)
    events.on("skip", stats.skip)
    events.on("failed", stats.failed)
    events.on("failed", RefusalLog())
    for kind in KINDS:
        events.on(kind, _relay(crawler, kind.replace("-", "_"), stats.count))


def _relay(crawler: Crawler, name: str, count: Callable[[str, float], None]) -> Listener:
    key, signal, reasons = f"foxmw/{name}", getattr(signals, name), Labels(MAX_REASONS)

    def relay(event: Event) -> None:
        count(key, event.count)
        if event.reason:
            count(f"{key}/{reasons[event.reason]}", event.count)
        if has_receivers(crawler, signal):
            crawler.signals.send_catch_log(signal, event=event, spider=crawler.spider)

    return relay


class _Stats:
    """The time spent waiting, and the keys of the stock components that foxmw replaces."""

    def __init__(self, crawler: Crawler) -> None:
        self.count: Callable[[str, float], None] = crawler.stats.inc_value
        self._limits, self._retry_reasons = Labels(MAX_REASONS), Labels(MAX_REASONS)
        self._robots_outcomes = Labels(MAX_REASONS)

    def wait(self, event: Event) -> None:
        self.count(f"foxmw/wait_seconds/{self._limits[event.detail]}", event.seconds)

    def retry(self, event: Event) -> None:
        self.count("retry/count", 1)
        self.count(f"retry/reason_count/{self._retry_reasons[event.reason]}", 1)

    def gave_up(self, event: Event) -> None:
        self.count("retry/max_reached", 1)

    def robots(self, event: Event) -> None:
        self.count("robotstxt/request_count", 1)
        if event.status:
            self.count("robotstxt/response_count", 1)
            self.count(f"robotstxt/response_status_count/{self._robots_outcomes[event.status]}", 1)
        else:
            self.count(f"robotstxt/exception_count/{self._robots_outcomes[event.reason]}", 1)

    def skip(self, event: Event) -> None:
        if key := _STOCK_SKIPS.get(event.reason):
            self.count(key, event.count)

    def failed(self, event: Event) -> None:
        if event.reason == RobotsDisallowed.kind:
            self.count("robotstxt/forbidden", 1)

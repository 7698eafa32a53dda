"""All that differs between the Scrapy versions that foxmw runs on. No other file tests a version."""

import time
from collections.abc import Callable, Iterable
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import scrapy
import scrapy.pqueues
from scrapy import Request
from twisted.python.failure import Failure

__all__ = ["BodyFileResponse", "DecompressionError", "PriorityQueue"]

BEFORE_2_20 = scrapy.version_info < (2, 20)

if TYPE_CHECKING or not BEFORE_2_20:
    from scrapy.exceptions import DecompressionError
    from scrapy.http import BodyFileResponse
    from scrapy.pqueues import ScrapyPriorityQueue as PriorityQueue
else:

    class DecompressionError(OSError):
        """An OSError, so that the default RETRY_EXCEPTIONS cover it."""

    class BodyFileResponse(scrapy.http.Response):
        """Only for `isinstance`: see `body_file`."""

    class PriorityQueue(scrapy.pqueues.ScrapyPriorityQueue):
        def next_priority(self) -> int | None:
            return self.curprio if self else None


SKIP_DUPEFILTER = "skip_dupefilter_once"
"""The meta key that lets a request pass the duplicate filter once."""
_FILTER_AGAIN = "_foxmw_filter_again"

SETTING_DEFAULTS: dict[str, Any] = {
    "CONNECTION_KEEPALIVE_TIMEOUT": 240.0,
    "DOWNLOAD_DELAY_JITTER": 0.5,
    "REDIRECT_HTTP_CODES": [301, 302, 303, 307, 308],
}
"""The defaults of settings that older versions lack."""

# Every page needs these two, so the version is tested only once.
parent_id_of: Callable[[Request], object] = (lambda request: None) if BEFORE_2_20 else attrgetter("parent_id")
"""The request that Scrapy recorded as leading to this one, or None."""
header_items: Callable[[dict[bytes, list[bytes]]], Iterable[tuple[bytes, list[bytes]]]] = (
    (lambda fields: ((name.title(), values) for name, values in fields.items())) if BEFORE_2_20 else dict.items
)
"""Headers as Scrapy stores them. An older one finds only names in title case."""


def body_file(request: Request) -> str | Path | None:
    """Where the response's body is to be written. To an older Scrapy, the meta key is the project's own."""
    return None if BEFORE_2_20 else request.meta.get("body_file") or None


def exact_copy(request: Request) -> Request:
    """A copy for layers to change, which does not count as derived from the request."""
    return request.copy() if BEFORE_2_20 else request.replace(parent_id=request.parent_id)


def take_delay(request: Request) -> float | None:
    """Takes over Scrapy's `delay` meta key, and gives the wall-clock time at which the delay ends."""
    if BEFORE_2_20:
        return None
    meta = request.meta
    if delay := float(meta.pop("delay", None) or 0):
        meta["delayed"] = [*meta.get("delayed", ()), delay]
        return time.time() + delay
    # In a job that Scrapy began, the countdown has started already.
    return float(meta.pop("_delay_deadline")[1]) if "_delay_deadline" in meta else None


def honour_skip_dupefilter(scheduler: Any) -> None:
    """An older scheduler knows only `dont_filter`, so that stands in for SKIP_DUPEFILTER while a request is queued."""
    if not BEFORE_2_20:
        return
    push, pop = scheduler.enqueue_request, scheduler.next_request

    def enqueue_request(request: Request) -> Any:
        if request.meta.pop(SKIP_DUPEFILTER, False) and not request.dont_filter:
            request.dont_filter = request.meta[_FILTER_AGAIN] = True
        return push(request)

    def next_request() -> Any:
        if (request := pop()) is not None and request.meta.pop(_FILTER_AGAIN, False):
            request.dont_filter = False
        return request

    scheduler.enqueue_request, scheduler.next_request = enqueue_request, next_request


def jitter_of(slot: Any) -> float:
    """The share by which a download slot's delay varies either way."""
    return float(slot.jitter if scrapy.version_info >= (2, 19) else 0.5 * bool(slot.randomize_delay))


def has_memory_limit(downloader: Any) -> bool:
    """Whether the downloader keeps RESPONSE_MAX_ACTIVE_SIZE, by the members that `crawler/memory.py` uses."""
    of_downloader = ("_SIZE_BYPASS_DELAY", "_bypass_size_limit", "_collect_responses")
    of_manager = ("_max_active_size", "_rough_size", "_unscheduled_response_active_size")
    return set(of_downloader) <= set(dir(downloader)) and set(of_manager) <= set(dir(downloader.middleware))


def size_counter(downloader: Any) -> Callable[[scrapy.http.Response, Request], None]:
    """The function that counts a response against that limit for as long as it is in memory."""
    return getattr(downloader.middleware, "_count_response_size", lambda response, request: None)


async def close_as_failed(engine: Any, reason: str) -> None:
    """Closes the spider, unless it has closed, and tells the receivers of an error where Scrapy can."""
    if engine.spider:
        await engine.close_spider_async(reason=reason, **({} if BEFORE_2_20 else {"error": True}))


def fail_command(crawler: Any, receivers: Callable[[Any, object], list[Any]]) -> None:
    """Makes `scrapy crawl` exit with status 1. A program that embeds the crawl keeps its own, and can read the stat."""
    crawler.stats.set_value("finish_reason_error", True)
    # An older command does not read the stat, but it is a receiver of this signal.
    for receiver in receivers(crawler, scrapy.signals.engine_started) if BEFORE_2_20 else ():
        if hasattr(command := getattr(receiver, "__self__", None), "exitcode"):
            setattr(command, "exitcode", 1)  # noqa: B010


def report_spider_error(scraper: Any, error: Exception, request: Request, response: Any) -> None:
    if BEFORE_2_20:
        scraper.handle_spider_error(Failure(error), request, response)  # type: ignore[no-untyped-call]
    else:
        scraper._handle_spider_error(error, request, response)

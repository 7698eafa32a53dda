"""Follows each response through its callback and the pipelines, and notes which requests it led to."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextvars import ContextVar
from traceback import clear_frames
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from twisted.python.failure import Failure

from foxmw.chain import Chain, Middleware
from foxmw.compat import SKIP_DUPEFILTER, has_parent
from foxmw.context import Visit
from foxmw.crawler.seams import wrap
from foxmw.errors import Interrupted, LimiterUnavailable, Skipped, classify
from foxmw.meta import ATTEMPT_KEYS, REVISIT, SOURCE, Source, source_of

Outputs = Iterable[Any] | AsyncIterator[Any]
"""What a callback yields: requests and items."""
OutputFilter = Callable[[Outputs, Response], Outputs]
ItemFilter = Callable[[Request, Any], bool]
Scrape = Callable[[Response | Failure, Request], Awaitable[Any]]

_REDIRECT_COUNTERS = ("redirect_times", "redirect_ttl", "redirect_urls", "redirect_reasons")


class Parent:
    """The response, or the error, whose callback and items the current task works on."""

    __slots__ = ("_counters", "_item_filters", "crawler", "lost_something", "retries", "visit")

    def __init__(self, crawler: Crawler, request: Request, item_filters: Iterable[ItemFilter]) -> None:
        self.crawler, self.visit, self._item_filters = crawler, Visit(request), item_filters
        self.retries: list[Request] = []
        """Made by `foxmw.retry`: they are the same page again, not its links."""
        self.lost_something = False
        meta = request.meta
        self._counters = {"retry_times": meta["retry_times"]} if "retry_times" in meta else {}
        if "redirect_times" in meta:
            self._counters |= {key: meta.get(key) for key in _REDIRECT_COUNTERS}

    def fail(self) -> None:
        self.lost_something = self.visit.failed = True

    def keeps(self, output: Any) -> bool:
        """Counts one output of the callback, and says whether it goes on to the spider middlewares."""
        if output is None:
            return True
        if not isinstance(output, Request):
            self.visit.items += 1
            own = self.visit.request
            return REVISIT not in own.meta and all(keeps(own, output) for keeps in self._item_filters)
        if output in self.retries:
            # Past the spider middlewares, which would take it for a link and add to its depth.
            self.crawler.engine.crawl(output)
            return False
        self.visit.requests += 1
        return True

    def adopt(self, request: Request) -> None:
        """Makes the request either another attempt at this page, or a new page whose counters start at zero."""
        meta, own = request.meta, self.visit.request
        if request.url == own.url and (
            SKIP_DUPEFILTER in meta or meta.get("retry_times", 0) > self._counters.get("retry_times", 0)
        ):
            self.fail()
            meta.setdefault(SOURCE, source_of(own))
            return
        for key in ATTEMPT_KEYS:
            meta.pop(key, None)
        for key, value in self._counters.items():
            # Any other value is one that the spider chose, perhaps to end a loop of its own.
            if key in meta and meta[key] == value:
                del meta[key]
        if source_of(request) != (source := _source_of_links(own)):
            meta[SOURCE] = source


PARENT: ContextVar[Parent | None] = ContextVar("foxmw_parent", default=None)


def note_source(request: Request) -> None:
    """Records what led to a request that is about to be queued or downloaded."""
    # Outside a task, the context is only that of whoever last set a timer.
    if (parent := PARENT.get()) and asyncio.current_task(asyncio.get_event_loop()):
        parent.adopt(request)
    elif request.meta.get("is_start_request") and has_parent(request):
        request.meta.setdefault(SOURCE, "user")


def _source_of_links(page: Request) -> Source:
    """A page that is not from the web is as trusted as whatever led to it."""
    is_local = page.url.startswith(("file:", "s3:", "gs:", "data:"))
    return "local" if is_local and source_of(page) in ("user", "local") else "page"


def fail_visit() -> None:
    """Notes that something of the current response was lost."""
    if parent := PARENT.get():
        parent.fail()


def filtered(outputs: Outputs, keeps: Callable[[Any], bool], finish: Callable[[bool], None]) -> Outputs:
    """The outputs that `keeps` accepts, asynchronous only if they were. `finish` is told whether all were read."""
    return (_filter_async if hasattr(outputs, "__anext__") else _filter)(outputs, keeps, finish)


def _filter(outputs: Any, keeps: Callable[[Any], bool], finish: Callable[[bool], None]) -> Iterator[Any]:
    complete = False
    try:
        yield from filter(keeps, outputs)
        complete = True
    finally:
        finish(complete)


async def _filter_async(outputs: Any, keeps: Callable[[Any], bool], finish: Callable[[bool], None]) -> Any:
    complete = False
    try:
        async for output in outputs:
            if keeps(output):
                yield output
        complete = True
    finally:
        finish(complete)


class Callbacks:
    """Tells the layers when a response's callback and items are done, and whether anything was lost."""

    def __init__(self, crawler: Crawler, chain: Chain, output_filters: list[OutputFilter]) -> None:
        self._crawler, self._output_filters = crawler, output_filters
        self._observers = [each.visited for each in chain if type(each).visited is not Middleware.visited]
        self._item_filters = [each.keeps_item for each in chain if type(each).keeps_item is not Middleware.keeps_item]
        self._closing = self._cut_off = False
        engine = crawler.engine
        wrap(engine.scraper, "_scrape", self._scrape)
        wrap(engine.scraper, "call_spider_async", self._call_spider)
        wrap(engine, "download_async", self._download)
        wrap(crawler.signals, "send_catch_log_async", _send)
        crawler.signals.connect(fail_visit, signals.spider_error)
        crawler.signals.connect(fail_visit, signals.item_error)

    def note_closing(self) -> None:
        self._closing = True

    async def _scrape(self, scrape: Scrape, result: Response | Failure, request: Request) -> None:
        """Every scheduled request ends here, unless it has a follow-up or a forced stop drops it."""
        if isinstance(result, Failure) and isinstance(result.value, Skipped):
            # A skip is only counted. The frames of its traceback would keep a response alive.
            clear_frames(result.tb)
            return
        PARENT.set(parent := Parent(self._crawler, request, self._item_filters))
        await scrape(result, request)
        if isinstance(result, Response):
            parent.visit.failed |= self._cut_off
            for observe in self._observers:
                observe(parent.visit)

    async def _call_spider(self, call: Scrape, result: Response | Failure, request: Request) -> Any:
        parent, response = PARENT.get(), result if isinstance(result, Response) else None
        if parent:
            parent.visit.failed = True  # Until the output has been read to its end.
        try:
            outputs = await call(result, request)
        finally:
            # The error of a Failure is raised through this frame, and that cycle would keep its response alive.
            del result
        if parent is None:
            return outputs

        def finish(complete: bool) -> None:
            parent.visit.failed = not complete or response is None or parent.lost_something

        outputs = filtered(outputs, parent.keeps, finish)
        if response is not None:
            for output_filter in self._output_filters:
                outputs = output_filter(outputs, response)
        return outputs

    async def _download(self, download: Callable[[Request], Awaitable[Response]], request: Request) -> Response:
        """A download that skips the scheduler, such as an item's file."""
        note_source(request)
        try:
            return await download(request)
        except BaseException as error:
            if self._closing and PARENT.get() and classify(error) in (Interrupted.kind, LimiterUnavailable.kind):
                # Several pages' items may wait for one file, so no visit that is still open counts as whole.
                self._cut_off = True
            raise


async def _send(send: Callable[..., Awaitable[list[Any]]], signal: object, **arguments: Any) -> list[Any]:
    """Scrapy only logs that a receiver, such as a feed, failed to take an item."""
    results = await send(signal, **arguments)
    if signal is signals.item_scraped and any(isinstance(result, BaseException) for _, result in results):
        fail_visit()
    return results

"""Follows each response through its callback and the pipelines: what it leads to, and whether anything is lost."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextvars import ContextVar
from traceback import clear_frames
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider
from scrapy.http import Response
from scrapy.spidermiddlewares.httperror import HttpError
from twisted.python.failure import Failure

from foxmw.chain import Chain, Middleware, overrides
from foxmw.compat import SKIP_DUPEFILTER, parent_id_of
from foxmw.context import Visit
from foxmw.crawler.seams import wrap
from foxmw.errors import NOT_SENT, Interrupted, Skipped, classify
from foxmw.meta import ATTEMPT_KEYS, REDIRECT_COUNTERS, REVISIT, SOURCE, Source, source_of

Outputs = Iterable[Any] | AsyncIterator[Any]
"""What a callback yields: requests and items."""
OutputFilter = Callable[[Outputs, Response], Outputs]
ItemFilter = Callable[[Request, Any], bool]
Scrape = Callable[[Response | Failure, Request], Awaitable[Any]]
Finish = Callable[[BaseException | None], None]


class CrawlVisit(Visit):
    """A response or an error on its way through the spider and the pipelines."""

    loss: tuple[str, str] | None = None
    """The reason and the detail of the first thing that was lost."""
    called_back = False
    """Whether the callback got the response, rather than the errback an error."""
    has_items = False
    """Whether an item came out of the pipelines."""
    is_retried = links_unstored = _asks_for_itself = False
    has_queued = False
    """Whether one of its requests passed every filter."""
    _retry: Request | None = None

    def __init__(self, crawler: Crawler, request: Request, item_filters: Iterable[ItemFilter]) -> None:
        super().__init__(request)
        self.crawler, self._item_filters = crawler, item_filters
        self.retries: list[Request] = []
        """Made by `foxmw.retry`: they are the same page again, not its links."""
        meta = request.meta
        self._counters = {"retry_times": meta["retry_times"]} if "retry_times" in meta else {}
        if "redirect_times" in meta:
            self._counters |= {key: meta.get(key) for key in REDIRECT_COUNTERS}

    @property
    def led_to_request(self) -> bool:
        """Whether it gave a request. One for its own page counts only if that was queued."""
        return self.has_queued or (self.requests > 0 and not self._asks_for_itself)

    def fail(self, reason: str, cause: object) -> None:
        self.failed = True
        if self.loss is None:
            self.loss = reason, cause if isinstance(cause, str) else f"{type(cause).__name__}: {cause}"

    def finish(self, error: BaseException | None) -> None:
        if not self.called_back:
            return
        if error is None:
            self.failed = self.loss is not None
        elif not isinstance(error, CloseSpider | HttpError | GeneratorExit):
            self.fail("callback_error", error)

    def note_queued(self, request: Request, *, is_stored: bool) -> None:
        self.has_queued = True
        self.is_retried |= request is self._retry
        self.links_unstored |= not is_stored

    def keeps(self, output: Any) -> bool:
        """Counts one output of the callback, and says whether it goes on to the spider middlewares."""
        if output is None:
            return True
        if not isinstance(output, Request):
            self.items += 1
            return REVISIT not in self.request.meta and all(keeps(self.request, output) for keeps in self._item_filters)
        if output in self.retries:
            # Past the spider middlewares, which would take it for a link and add to its depth.
            self.crawler.engine.crawl(output)
            return False
        self.requests += 1
        return True

    def adopt(self, request: Request) -> None:
        """Makes the request either another attempt at this page, or a new page whose counters start at zero."""
        meta, own = request.meta, self.request
        if request.url == own.url:
            self._asks_for_itself = True
            if SKIP_DUPEFILTER in meta or meta.get("retry_times", 0) > self._counters.get("retry_times", 0):
                self.fail("rejected", "The spider asked for a retry")
                self._retry = request
                meta.setdefault(SOURCE, source_of(own))
                return
        for key in ATTEMPT_KEYS.intersection(meta):
            del meta[key]
        for key, value in self._counters.items():
            # Any other value is one that the spider chose, perhaps to end a loop of its own.
            if key in meta and meta[key] == value:
                del meta[key]
        if source_of(request) != (source := _source_of_links(own)):
            meta[SOURCE] = source


VISIT: ContextVar[CrawlVisit | None] = ContextVar("foxmw_visit", default=None)
"""The one that the current task works on."""


class CallbackHooks:
    """Runs each visit, and tells the layers how it went."""

    def __init__(
        self,
        crawler: Crawler,
        chain: Chain,
        output_filters: list[OutputFilter],
        on_skip: Callable[[Request], None],
        on_end: Callable[[Response | Failure, CrawlVisit], Awaitable[None]],
        on_item_error: Callable[[BaseException], None],
    ) -> None:
        self._crawler, self._output_filters = crawler, output_filters
        self._on_skip, self._on_end, self._on_item_error = on_skip, on_end, on_item_error
        self._observers = [each.visited for each in chain if overrides(each, Middleware.visited)]
        self._item_filters = [each.keeps_item for each in chain if overrides(each, Middleware.keeps_item)]
        self._closing = self._cut_off = False
        engine = crawler.engine
        wrap(engine.scraper, "_scrape", self._scrape)
        wrap(engine.scraper, "call_spider_async", self._call_spider)
        wrap(engine, "download_async", self._download)
        wrap(crawler.signals, "send_catch_log_async", self._send)
        crawler.signals.connect(self._spider_error, signals.spider_error)

    def note_closing(self) -> None:
        self._closing = True

    async def _scrape(self, scrape: Scrape, result: Response | Failure, request: Request) -> None:
        """Every scheduled request ends here, unless it has a follow-up or a forced stop drops it."""
        if isinstance(result, Failure) and isinstance(result.value, Skipped):
            # A skip is only counted. The frames of its traceback would keep a response alive.
            clear_frames(result.tb)
            self._on_skip(request)
            return
        VISIT.set(visit := CrawlVisit(self._crawler, request, self._item_filters))
        try:
            await scrape(result, request)
        except BaseException as error:
            visit.fail("callback_error", error)
            raise
        finally:
            VISIT.set(None)
            if self._cut_off and visit.has_items:
                visit.fail(Interrupted.kind, "The close cut off a download that its items may have needed")
            await self._on_end(result, visit)
        if isinstance(result, Response):
            for observe in self._observers:
                observe(visit)

    async def _call_spider(self, call: Scrape, result: Response | Failure, request: Request) -> Any:
        if (visit := VISIT.get()) is None:
            return await call(result, request)
        response = result if isinstance(result, Response) else None
        # It counts as failed until its output has been read to the end.
        visit.called_back, visit.failed = response is not None, True
        try:
            outputs = filtered(await call(result, request), visit.keeps, visit.finish)
        except BaseException as error:
            visit.finish(error)
            raise
        finally:
            # The error of a Failure is raised through this frame, and that cycle would keep its response alive.
            del result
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
            is_cut_off = self._closing and classify(error) in (each.kind for each in NOT_SENT)
            if is_cut_off and (visit := VISIT.get()):
                visit.fail(Interrupted.kind, "The close cut off a download that it needed")
                # Several pages' items may wait for one file, so none that is still open counts as whole.
                self._cut_off = True
            raise

    def _spider_error(self, failure: Failure) -> None:
        fail_visit("callback_error", failure.value)

    async def _send(self, send: Callable[..., Awaitable[list[Any]]], signal: object, **arguments: Any) -> list[Any]:
        results = await send(signal, **arguments)
        if signal is signals.item_error:
            self._item_failed(arguments["failure"].value)
        elif signal is signals.item_scraped or signal is signals.item_dropped:
            if visit := VISIT.get():
                visit.has_items = True
            # Scrapy only logs that a receiver, such as a feed, failed to take an item.
            for _, result in results:
                if isinstance(result, BaseException) and signal is signals.item_scraped:
                    self._item_failed(result)
        return results

    def _item_failed(self, error: BaseException) -> None:
        fail_visit("item_error", error)
        self._on_item_error(error)


def note_source(request: Request) -> None:
    """Records what led to a request that is about to be queued or downloaded."""
    # Outside a task, the context is only that of whoever last set a timer.
    if (visit := VISIT.get()) and asyncio.current_task(asyncio.get_event_loop()):
        visit.adopt(request)
    elif request.meta.get("is_start_request") and parent_id_of(request) is not None:
        request.meta.setdefault(SOURCE, "user")


def _source_of_links(page: Request) -> Source:
    """A page that is not from the web is as trusted as whatever led to it."""
    is_local = page.url.startswith(("file:", "s3:", "gs:", "data:"))
    return "local" if is_local and source_of(page) in ("user", "local") else "page"


def fail_visit(reason: str = "callback_error", error: BaseException | None = None) -> None:
    """Notes that something of the current response was lost, by default to the error that is being handled."""
    if visit := VISIT.get():
        visit.fail(reason, error or sys.exception())


def filtered(outputs: Outputs, keeps: Callable[[Any], bool], finish: Finish) -> Outputs:
    """The outputs that `keeps` accepts, asynchronous only if they were. `finish` gets what ended them early, if any."""
    return (_filter_async if hasattr(outputs, "__anext__") else _filter)(outputs, keeps, finish)


def _filter(outputs: Any, keeps: Callable[[Any], bool], finish: Finish) -> Iterator[Any]:
    try:
        yield from filter(keeps, outputs)
    except BaseException as error:
        finish(error)
        raise
    finish(None)


async def _filter_async(outputs: Any, keeps: Callable[[Any], bool], finish: Finish) -> Any:
    try:
        async for output in outputs:
            if keeps(output):
                yield output
    except BaseException as error:
        finish(error)
        raise
    finish(None)

"""What a callback does with its response: the requests that it leads to, and whether anything is lost."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider
from scrapy.http import Response
from scrapy.spidermiddlewares.httperror import HttpError
from twisted.python.failure import Failure

from foxmw.compat import SKIP_DUPEFILTER, parent_id_of
from foxmw.context import Visit
from foxmw.meta import ATTEMPT_KEYS, REDIRECT_COUNTERS, REVISIT, SOURCE, Source, source_of

Outputs = Iterable[Any] | AsyncIterator[Any]
"""What a callback yields: requests and items."""
OutputFilter = Callable[[Outputs, Response], Outputs]
ItemFilter = Callable[[Request, Any], bool]
Scrape = Callable[[Response | Failure, Request], Awaitable[Any]]
Finish = Callable[[BaseException | None], None]


class Parent:
    """The response, or the error, whose callback and items the current task works on."""

    loss: tuple[str, str] | None = None
    """The reason and the detail of the first thing that was lost."""
    called_back = False
    """Whether the callback got the response, rather than the errback an error."""
    has_items = False
    """Whether an item came out of the pipelines."""
    is_retried = links_unstored = _asks_for_itself = False
    queued = 0
    _retry: Request | None = None

    def __init__(self, crawler: Crawler, request: Request, item_filters: Iterable[ItemFilter]) -> None:
        self.crawler, self.visit, self._item_filters = crawler, Visit(request), item_filters
        self.retries: list[Request] = []
        """Made by `foxmw.retry`: they are the same page again, not its links."""
        meta = request.meta
        self._counters = {"retry_times": meta["retry_times"]} if "retry_times" in meta else {}
        if "redirect_times" in meta:
            self._counters |= {key: meta.get(key) for key in REDIRECT_COUNTERS}

    @property
    def links(self) -> bool:
        """Whether it went on with a request. Its own again counts only if that was queued."""
        return bool(self.queued or (self.visit.requests and not self._asks_for_itself))

    def fail(self, reason: str, cause: object) -> None:
        self.visit.failed = True
        if self.loss is None:
            self.loss = reason, cause if isinstance(cause, str) else f"{type(cause).__name__}: {cause}"

    def begin(self, *, is_callback: bool) -> None:
        self.called_back = is_callback
        self.visit.failed = True  # Until the output has been read to its end.

    def finish(self, error: BaseException | None) -> None:
        if not self.called_back:
            return
        if error is None:
            self.visit.failed = self.loss is not None
        elif not isinstance(error, CloseSpider | HttpError | GeneratorExit):
            self.fail("callback_error", error)

    def note_queued(self, request: Request, *, is_stored: bool) -> None:
        self.queued += 1
        self.is_retried |= request is self._retry
        self.links_unstored |= not is_stored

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
        if request.url == own.url:
            self._asks_for_itself = True
            if SKIP_DUPEFILTER in meta or meta.get("retry_times", 0) > self._counters.get("retry_times", 0):
                self.fail("rejected", "The spider asked for a retry")
                self._retry = request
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
    elif request.meta.get("is_start_request") and parent_id_of(request) is not None:
        request.meta.setdefault(SOURCE, "user")


def _source_of_links(page: Request) -> Source:
    """A page that is not from the web is as trusted as whatever led to it."""
    is_local = page.url.startswith(("file:", "s3:", "gs:", "data:"))
    return "local" if is_local and source_of(page) in ("user", "local") else "page"


def fail_visit(reason: str = "callback_error", error: BaseException | None = None) -> None:
    """Notes that something of the current response was lost, by default to the error that is being handled."""
    if parent := PARENT.get():
        parent.fail(reason, error or sys.exception())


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

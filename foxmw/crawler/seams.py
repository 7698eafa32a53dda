"""The places where foxmw attaches to Scrapy, without which a limit or a page would be lost.

Each change is made to one crawler's own objects. What is only for speed is in `speedups/`.
"""

import asyncio
import contextlib
import contextvars
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from functools import partial
from pkgutil import resolve_name
from typing import Any

import scrapy
from pydispatch import dispatcher
from pydispatch.dispatcher import connections
from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings
from twisted.python.failure import Failure

from foxmw.compat import honour_skip_dupefilter
from foxmw.errors import ConfigError

SEAMS = {
    "scrapy.core.engine:ExecutionEngine": "crawl download_async needs_backout downloader scraper _slot _start",
    "scrapy.core.engine:_Slot": "close nextcall scheduler",
    "scrapy.core.scraper:Scraper": "call_spider_async close_spider_async spidermw _scrape",
    "scrapy.core.downloader:Downloader": "active handlers middleware slots _enqueue_request _get_slot",
    "scrapy.core.downloader.middleware:DownloaderMiddlewareManager": "download_async",
    "scrapy.core.downloader.handlers:DownloadHandlers": "download_request_async _get_handler",
    "scrapy.downloadermiddlewares.httpcache:HttpCacheMiddleware": "_cache_response",
    "scrapy.extensions.feedexport:FeedExporter": "_get_storage",
    "scrapy.pqueues:DownloaderAwarePriorityQueue": "pqueues _start_queue_cls",
    "scrapy.utils.reactor:CallLaterOnce": "schedule _func",
}
"""The members that foxmw calls or wraps, by class."""

# A queue with this many requests for each of CONCURRENT_REQUESTS needs no more start requests.
ENOUGH_WAITING = 4
# Scrapy's record that it chose `download_slot` itself, so that a redirect gets the slot of its own host.
SLOT_STAMP = "_download_slot_stamp"
_ANY, _ANY_SENDER = dispatcher.Any, id(dispatcher.Any)


def check_seams() -> None:
    missing = [f"{path}.{name}" for path, names in SEAMS.items() for name in names.split() if not _has(path, name)]
    if missing:
        raise ConfigError(
            f"This foxmw cannot run on Scrapy {scrapy.__version__}, which lacks {', '.join(missing)}. "
            "Upgrade foxmw, or install a Scrapy that its docs list."
        )


def _has(path: str, name: str) -> bool:
    """Whether the class has the member, or its `__init__` sets it."""
    try:
        cls = resolve_name(path)
    except (ImportError, AttributeError):
        return False
    return hasattr(cls, name) or name in cls.__init__.__code__.co_names


def wrap(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    """Replaces one object's method with `wrapper`, which gets the method as its first argument."""
    setattr(owner, name, partial(wrapper, getattr(owner, name)))


def is_stock(component: object) -> bool:
    return type(component).__module__.startswith("scrapy.")


def override_setting(settings: BaseSettings, name: str, value: object) -> None:
    """Changes a setting that Scrapy has frozen but not yet read."""
    setting = settings.attributes[name]
    setting.set(value, max(setting.priority, SETTINGS_PRIORITIES["addon"]))


def has_receivers(crawler: Crawler, signal: object) -> bool:
    """Whether anyone listens. Sending a signal to nobody costs ten times as much as this."""
    return direct_receivers(crawler, signal) != ()


def direct_receivers(crawler: Crawler, signal: object) -> Sequence[Any] | None:
    """The receivers as pydispatch holds them, or None if some listen to any signal or to any sender."""
    to_crawler, to_anyone = connections.get(id(crawler), {}), connections.get(_ANY_SENDER, ())
    if _ANY in to_crawler or signal in to_anyone or _ANY in to_anyone:
        return None
    connected: Sequence[Any] = to_crawler.get(signal, ())
    return connected


def receivers(crawler: Crawler, signal: object) -> list[Callable[..., Any]]:
    return list(dispatcher.liveReceivers(dispatcher.getAllReceivers(crawler, signal)))


def disconnect(crawler: Crawler, component: object) -> None:
    """Stops all signals to a component."""
    for signal in list(connections.get(id(crawler), ())):
        for receiver in receivers(crawler, signal):
            if getattr(receiver, "__self__", None) is component:
                crawler.signals.disconnect(receiver, signal)


def chosen_slot(request: Request, host: str) -> str | None:
    """The request's `download_slot`, if the project set one that is not simply its host."""
    slot = request.meta.get("download_slot")
    return None if slot in (None, host, request.meta.get(SLOT_STAMP)) else str(slot)


class Engine:
    """Makes Scrapy's engine work with a queue that holds requests back."""

    def __init__(self, crawler: Crawler) -> None:
        engine: Any = crawler.engine
        self._crawler, self._engine, self._slot = crawler, engine, engine._slot
        self._scheduler: Any = self._slot.scheduler
        self._enough = ENOUGH_WAITING * crawler.settings.getint("CONCURRENT_REQUESTS")
        # Whoever wakes the engine would otherwise lend it their context variables, such as the current visit.
        wrap(self._slot.nextcall, "schedule", contextvars.copy_context().run)
        self.wake: Callable[[], None] = self._slot.nextcall.schedule
        """Makes the engine look at its queue."""
        honour_skip_dupefilter(self._scheduler)
        self._is_dequeuing = False
        wrap(self._slot.nextcall, "_func", self._dequeue)
        wrap(engine, "needs_backout", self._needs_backout)
        wrap(crawler.signals, "send_catch_log", self._send)

    def queued(self) -> int:
        # Another scheduler may have to ask a server.
        return len(self._scheduler) if is_stock(self._scheduler) else 0

    def left_in_queue(self) -> int:
        """As the crawl closes, the requests that any scheduler says that it has."""
        with contextlib.suppress(Exception):
            return len(self._scheduler)
        return 0

    def queued_in_memory(self) -> int:
        return len(getattr(self._scheduler, "mqs", ()))

    def flush_dupefilter(self) -> None:
        """Scrapy's dupefilters buffer their latest entries, so after a kill those pages would be fetched again."""
        dupefilter = self._scheduler.df
        with contextlib.suppress(AttributeError, OSError, sqlite3.Error):
            dupefilter.file.flush() if dupefilter.file else dupefilter._db.commit()

    def replace_start(self, replace: Callable[[AsyncIterator[Any]], AsyncIterator[Any]]) -> None:
        """Changes the start requests, after the spider middlewares have."""
        if self._engine._start:
            self._engine._start = self._cooperative(replace(self._engine._start))

    def before_closing(self, notify: Callable[[], None]) -> None:
        """Calls `notify` as a close begins. `spider_closed` comes only after every download has ended."""

        def notify_and_close(close: Callable[[], Awaitable[None]]) -> Awaitable[None]:
            notify()
            return close()

        wrap(self._slot, "close", notify_and_close)

    def abandon_queue(self) -> Iterable[Request]:
        """Takes out the requests that are queued in memory, and drops those that come from now on."""
        self._engine.crawl = _nothing
        if not is_stock(self._scheduler):
            return ()
        queue = self._scheduler.mqs
        return queue.drain() if hasattr(queue, "drain") else iter(queue.pop, None)

    async def fail(self, request: Request, error: Exception) -> None:
        """Runs the request's errback."""
        await asyncio.create_task(self._engine.scraper._scrape(Failure(error), request))  # type: ignore[no-untyped-call]

    def _has_enough(self) -> bool:
        return 0 < self._enough <= self.queued()

    def _dequeue(self, start_scheduled_requests: Callable[[], None]) -> None:
        self._is_dequeuing = True
        try:
            start_scheduled_requests()
        finally:
            self._is_dequeuing = False

    def _needs_backout(self, needs_backout: Callable[[], bool]) -> bool:
        """Spiders ask this before they make more requests. foxmw's wait in the queue, so a full queue counts too."""
        # The engine asks too, before it takes a request from the queue, and a full queue must not stop it.
        return needs_backout() or (not self._is_dequeuing and self._has_enough())

    async def _cooperative(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """While `needs_backout` is true, the engine reads start requests and never lets the event loop run."""
        async for output in start:
            yield output
            if self._has_enough():
                await asyncio.sleep(0)

    def _send(self, send: Callable[..., list[Any]], signal: object, **arguments: Any) -> list[Any]:
        # The engine takes a queue with nothing ready for an empty one, and spiders answer with more requests.
        return [] if signal is signals.scheduler_empty and self._has_enough() else send(signal, **arguments)


class DeferredCache:
    """Keeps the HTTP cache from storing a response, and from waking equal requests, until `settle`."""

    def __init__(self, cache: Any) -> None:
        self._store, self._wake = cache._cache_response, getattr(cache, "_downloaded", _nothing)
        self._responses: dict[Request, Response] = {}
        cache._cache_response, cache._downloaded = self._keep, _nothing

    def _keep(self, response: Response, request: Request) -> None:
        # A copy, since decompression changes the headers in place.
        self._responses[request] = response.copy()

    def settle(self, request: Request, *, store: bool) -> None:
        try:
            if (response := self._responses.pop(request, None)) and store:
                self._store(response, request)
        finally:
            self._wake(request)


def _nothing(request: Request) -> None:
    pass

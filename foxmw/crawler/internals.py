"""Everything that reaches past Scrapy's documented API. A new Scrapy release means rereading this file.

Layers cannot import it, so two files match private names as plain text: the auth and proxy meta keys in
`web/hops.py`, and CrawlSpider's callback in `middleware/deltafetch/keys.py`.
"""

import asyncio
import contextlib
import contextvars
import logging
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from functools import partial
from pathlib import Path
from types import MethodType
from typing import Any, cast

import scrapy
from pydispatch import dispatcher
from pydispatch.robustapply import robustApply
from scrapy import Request, signals
from scrapy.core.downloader import (
    _DELAY_DEADLINE_META_KEY,
    _STAMPED_SLOT_META_KEY,
    Downloader,
    _start_delay_countdown,
)
from scrapy.core.downloader.handlers.http11 import HTTP11DownloadHandler
from scrapy.crawler import Crawler
from scrapy.exceptions import DownloadCancelledError
from scrapy.http import Response
from scrapy.http.request import _active_crawler
from scrapy.logformatter import LogFormatter
from scrapy.pqueues import DownloaderAwarePriorityQueue, ScrapyPriorityQueue
from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings
from scrapy.spidermiddlewares.depth import DepthMiddleware
from scrapy.utils._ssl import _make_ssl_context
from scrapy.utils.defer import maybe_deferred_to_future
from scrapy.utils.log import logformatter_adapter
from twisted.python.failure import Failure

from foxmw.crawler import links
from foxmw.crawler.debug_log import if_heard
from foxmw.crawler.vetting import VettingResolver, direct_vet, resolve_vetted
from foxmw.errors import ConfigError, Skipped
from foxmw.job import ON_THE_WIRE, Job
from foxmw.tasks import Tasks

SUPPORTED = (2, 20)
_ANY = id(dispatcher.Any)
_AIOHTTP_HANDLER = "scrapy.core.downloader.handlers._aiohttp"

scraper_logger = logging.getLogger("scrapy.core.scraper")
engine_logger = logging.getLogger("scrapy.core.engine")

Send = Callable[[Request], Awaitable[Response]]
Scrape = Callable[[Response | Failure, Request], Awaitable[None]]


def _is_stock(component: object) -> bool:
    return type(component).__module__.startswith("scrapy.")


def check_version() -> None:
    if scrapy.version_info[:2] != SUPPORTED:
        wanted = ".".join(map(str, SUPPORTED))
        raise ConfigError(
            f"This foxmw needs Scrapy {wanted}, not {scrapy.__version__}: pip install 'scrapy=={wanted}.*'"
        )


def prefer(settings: BaseSettings, name: str, value: object) -> None:
    """Changes a setting that Scrapy has frozen but not yet read."""
    setting = settings.attributes[name]
    setting.set(value, max(setting.priority, SETTINGS_PRIORITIES["addon"]))


def tls_context(settings: BaseSettings) -> ssl.SSLContext:
    return _make_ssl_context(settings)


def has_receivers(crawler: Crawler, signal: object) -> bool:
    """Whether anyone listens. Sending a signal to nobody costs ten times as much as this."""
    for sender in (id(crawler), _ANY):
        connected = dispatcher.connections.get(sender)
        if connected and (connected.get(signal) or connected.get(dispatcher.Any)):
            return True
    return False


def receivers(crawler: Crawler, signal: object) -> list[Callable[..., Any]]:
    return list(dispatcher.liveReceivers(dispatcher.getAllReceivers(crawler, signal)))


def call_receiver(receiver: Callable[..., Any], **arguments: Any) -> Any:
    """Calls a signal's receiver with those arguments that it accepts."""
    return robustApply(receiver, **arguments)


def chosen_slot(request: Request, host: str) -> str | None:
    """The request's `download_slot`, if the project set one that is not simply its host."""
    slot = request.meta.get("download_slot")
    return None if slot in (None, host, request.meta.get(_STAMPED_SLOT_META_KEY)) else str(slot)


def stamp_slot(request: Request, host: str) -> None:
    if chosen_slot(request, host) is None:
        request.meta["download_slot"] = request.meta[_STAMPED_SLOT_META_KEY] = host


def take_delay(request: Request) -> float | None:
    """Takes over Scrapy's `delay` meta key, and gives the wall-clock time at which it ends."""
    if "delay" in request.meta:
        _start_delay_countdown(request)
    countdown = request.meta.pop(_DELAY_DEADLINE_META_KEY, None)
    return float(countdown[1]) if countdown else None


class LaneQueues(DownloaderAwarePriorityQueue):
    """Scrapy's queue of queues, for its JOBDIR format. A subclass decides which one goes next."""

    def open_lane(self, name: str) -> ScrapyPriorityQueue:
        # In memory there is no folder to name, which is half the cost of a lane.
        self.pqueues[name] = (
            self.pqfactory(name)
            if self.key
            else ScrapyPriorityQueue(self.crawler, self.downstream_queue_cls, "", start_queue_cls=self._start_queue_cls)
        )
        self.changed = True
        return self.pqueues[name]

    def note_change(self, queue: ScrapyPriorityQueue) -> None:
        self._collect_change(queue)

    def close_lane(self, name: str) -> None:
        queue = self.pqueues.pop(name)
        queue.close()
        self.changed = True
        if self.key:
            with contextlib.suppress(OSError):
                Path(queue.key).rmdir()


class DeferredCache:
    """Keeps the HTTP cache from storing a response, and from waking equal requests, until `settle`."""

    def __init__(self, cache: Any) -> None:
        self._store, self._wake = cache._cache_response, cache._downloaded
        self._responses: dict[Request, Response] = {}
        cache._cache_response, cache._downloaded = self._keep, lambda request: None

    def _keep(self, response: Response, request: Request) -> None:
        # A copy, since decompression changes the headers in place.
        self._responses[request] = response.copy()

    def settle(self, request: Request, *, store: bool) -> None:
        try:
            if (response := self._responses.pop(request, None)) and store:
                self._store(response, request)
        finally:
            self._wake(request)


class Downloads:
    """The downloader, its middlewares and its handlers."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._downloader: Any = crawler.engine.downloader
        self._manager: Any = self._downloader.middleware
        self.middlewares: tuple[object, ...] = self._manager.middlewares
        self.response_exceptions: bool = self._manager._response_exceptions
        self.count_size: Callable[[Response, Request], None] = self._manager._count_response_size
        self.through_handler: Send = self._downloader.handlers.download_request_async
        self.through_slots: Send = self._downloader._enqueue_request
        self._vetting: dict[str, bool] = {}

    def hook(self, middleware: object, name: str) -> Callable[..., Any] | None:
        method: Any = getattr(middleware, name, None)
        if method in self._manager._mw_methods_requiring_spider:
            return partial(method, spider=self._crawler.spider)
        # Scrapy's own hooks are wrapped only to warn of an argument that is not passed here.
        if _is_stock(middleware) and hasattr(method, "__wrapped__"):
            return MethodType(method.__wrapped__, middleware)
        return cast("Callable[..., Any] | None", method)

    def take_over(self, download: Callable[[Request, bool], Awaitable[Response | Request]]) -> None:
        """`download(request, scheduled)` runs in place of Scrapy's middleware manager."""
        unscheduled = self._manager._unscheduled_requests
        self._manager.download_async = lambda _, request: download(request, request not in unscheduled)

    def note_unscheduled(self, request: Request) -> None:
        self._manager._unscheduled_requests.add(request)

    def unscheduled_responses_fill_memory(self) -> bool:
        return bool(self._downloader._unscheduled_size_exceeded())

    def on_forced_stop(self, cancel: Callable[[], int]) -> None:
        stop = self._downloader.stop

        async def stop_ours_too() -> int:
            return cancel() + int(await stop())

        self._downloader.stop = stop_ours_too

    def handler_vets(self, job: Job) -> bool:
        """Whether the job's handler checks the very address that it connects to. Prepares it on first use."""
        handler_id = job.request.meta.get("download_handler") or job.origin.scheme
        if handler_id not in self._vetting:
            self._vetting[handler_id] = _adapt_handler(self._downloader.handlers._get_handler(handler_id))
        return self._vetting[handler_id]


def _adapt_handler(handler: Any) -> bool:
    """Stops Scrapy's handlers from resending below the gate, and makes them vet addresses."""
    if isinstance(handler, HTTP11DownloadHandler):
        pool: Any = handler._pool
        pool.retryAutomatically = False
        pool._newConnection = partial(_connect_vetted, pool._newConnection)
    elif any(cls.__module__ == _AIOHTTP_HANDLER for cls in type(handler).__mro__):
        handler._session._retry_connection = False
        connector = handler._session.connector
        connector._resolve_host = partial(resolve_vetted, connector._resolve_host)
    # A subclass, such as scrapy-playwright's, may send a request by other means.
    return type(handler).__module__ in (
        HTTP11DownloadHandler.__module__,
        _AIOHTTP_HANDLER,
        "foxmw.crawler.handler",
    )


def _connect_vetted(connect: Callable[..., Any], key: object, endpoint: Any) -> Any:
    job = ON_THE_WIRE.get()
    if job is None:
        return connect(key, endpoint)
    loop, resolver = asyncio.get_event_loop(), None
    started = loop.time()
    if vet := direct_vet(job):
        inner = getattr(endpoint, "_wrappedEndpoint", endpoint)
        resolver = VettingResolver(inner._reactor.nameResolver, vet)
        inner._getNameResolverAndMaybeWarn = lambda reactor: resolver

    def connected(result: object) -> object:
        job.connect_time = loop.time() - started
        refusal = resolver and resolver.refusal
        return Failure(refusal) if refusal and isinstance(result, Failure) else result  # type: ignore[no-untyped-call]

    return connect(key, endpoint).addBoth(connected)


def remember_links() -> None:
    """Puts caches in front of two pure functions, so the only change that anyone can see is the speed."""
    vars(scrapy.http.response.text)["urljoin"] = links.join
    vars(scrapy.http.request)["safe_url_string"] = links.make_safe


def disconnect(crawler: Crawler, component: object) -> None:
    for signal in list(dispatcher.connections.get(id(crawler), ())):
        for receiver in receivers(crawler, signal):
            if getattr(receiver, "__self__", None) is component:
                crawler.signals.disconnect(receiver, signal)


class Engine:
    """The engine and its scraper."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._engine = cast(Any, crawler.engine)
        self._slot, self._scraper, self._downloader = self._engine._slot, self._engine.scraper, self._engine.downloader
        self.spider_middlewares: tuple[object, ...] = self._scraper.spidermw.middlewares
        self.has_only_stock_spider_middlewares = all(map(_is_stock, self.spider_middlewares))
        self.call_spider: Callable[[Response | Failure, Request], Awaitable[Any]] = self._scraper.call_spider_async
        self._loop = asyncio.get_event_loop()
        self._nextcall: Any = self._slot.nextcall
        self.concurrent_items: int = self._scraper.concurrent_items
        self.spider_failed: Callable[[Exception, Request, Any], None] = self._scraper._handle_spider_error
        self._tasks = Tasks()

    def wake(self) -> None:
        """Makes the engine look at its queue. Its own way costs a timer."""
        if self._nextcall._call is None:
            self._nextcall._call = self._loop.call_soon(self._nextcall)

    def queued(self) -> int:
        scheduler = self._slot.scheduler
        return len(scheduler) if _is_stock(scheduler) else 0

    def process_item(self, item: Any, response: Any) -> Coroutine[Any, Any, None]:
        processing: Coroutine[Any, Any, None] = self._scraper.start_itemproc_async(item, response=response)
        return processing

    def before_scheduling(self, admit: Callable[[Request], bool]) -> None:
        schedule = self._engine._schedule_request
        self._engine._schedule_request = lambda request: admit(request) and schedule(request)

    def before_closing(self, notify: Callable[[], None]) -> None:
        """`spider_closed` comes only after every wait has ended. This comes first."""
        close = self._slot.close

        def notify_and_close() -> Any:
            notify()
            return close()

        self._slot.close = notify_and_close

    def around_pipelines_closing(self, around: Callable[[Callable[[], Awaitable[None]]], Awaitable[None]]) -> None:
        self._scraper.close_spider_async = partial(around, self._scraper.close_spider_async)

    def call_spider_with(self, call: Callable[[Response | Failure, Request], Awaitable[Any]]) -> None:
        """`call` wraps `call_spider`, whose output the spider middlewares have not yet seen."""
        self._scraper.call_spider_async = call

    def handle_output_with(self, handle: Callable[[AsyncIterator[Any], Request, Any], Awaitable[None]]) -> None:
        self._scraper.handle_spider_output_async = handle

    def limit_depth_with(self, middleware: DepthMiddleware, allows: Callable[[Request, Response], bool]) -> None:
        """Scrapy goes on counting depth, and `allows` takes the place of its limit."""
        count = middleware.get_processed_request
        middleware.maxdepth = 0
        middleware.get_processed_request = lambda request, response: (  # type: ignore[method-assign]
            count(request, response) if response is None or allows(request, response) else None
        )

    def run_requests(self, around_scrape: Callable[[Scrape, Response | Failure, Request], Awaitable[None]]) -> None:
        """Takes each request from the queue to its callback in one task, where Scrapy has three and six Deferreds.

        The steps, the signals and the bookkeeping are the engine's own.
        """
        self._scrape = partial(around_scrape, self._scraper._scrape)
        self._engine._start_scheduled_request = self._start_next
        # Whoever wakes the engine would otherwise lend it their context variables.
        context = contextvars.copy_context()
        context.run(_active_crawler.set, self._crawler)
        self._nextcall._func = partial(context.run, self._nextcall._func)
        self._nextcall.schedule = self.wake
        # Scrapy builds two debug records for each page, whether or not a handler takes them.
        if type(formatter := self._engine.logformatter) is LogFormatter:
            formatter.crawled = if_heard(formatter.crawled, engine_logger)  # type: ignore[method-assign]
            formatter.scraped = if_heard(formatter.scraped, scraper_logger)  # type: ignore[method-assign]

    def _start_next(self) -> bool:
        request = self._slot.scheduler.next_request()
        if request is None:
            # Spiders take this signal as a call for more start requests, and a waiting queue needs none.
            if has_receivers(self._crawler, signals.scheduler_empty) and not self.queued():
                self._crawler.signals.send_catch_log(signals.scheduler_empty)
            return False
        self._slot.add_request(request)
        self._tasks.spawn(self._run(request, self._fetch(request)))
        return True

    def _fetch(self, request: Request) -> Awaitable[Response | Request]:
        """Counts the request as active at once, so that the engine stops at CONCURRENT_REQUESTS."""
        downloader = self._downloader
        if type(downloader) is not Downloader:
            spider = [self._engine.spider] if self._engine._downloader_fetch_needs_spider else []
            return maybe_deferred_to_future(downloader.fetch(request, *spider))
        downloader.active.add(request)
        downloader.middleware._count_rough_size(request)
        return downloader.middleware.download_async(None, request)  # type: ignore[arg-type]

    async def _run(self, request: Request, download: Awaitable[Response | Request]) -> None:
        engine, result = self._engine, None
        try:
            try:
                result = await download
            except Skipped:
                pass
            except (Exception, asyncio.CancelledError) as error:
                cancelled = isinstance(error, DownloadCancelledError | asyncio.CancelledError)
                if not (cancelled and engine._stop_mode == "fast"):
                    result = Failure()  # type: ignore[no-untyped-call,assignment]
            self._downloader.active.discard(request)
            self._downloader.middleware._discount_rough_size(request)
            self.wake()
            if isinstance(result, Request):
                engine.crawl(result)
            elif result is not None:
                await self._deliver(result, request)
        except Exception:
            engine_logger.exception("Error while handling %s", request, extra={"spider": engine.spider})
        finally:
            del result  # A failure's traceback holds this frame.
            self._slot.remove_request(request)
            self.wake()

    async def _deliver(self, result: Response | Failure, request: Request) -> None:
        spider = self._engine.spider
        if isinstance(result, Response):
            result.request = result.request or request
            if (entry := self._engine.logformatter.crawled(result.request, result, spider)) is not None:
                engine_logger.log(*logformatter_adapter(entry), extra={"spider": spider})
            self._crawler.signals.send_catch_log(
                signals.response_received, response=result, request=result.request, spider=spider
            )
        self._scraper.slot.active.add(request)
        try:
            await self._scrape(result, request)
        finally:
            self._scraper.slot.active.discard(request)
            self._scraper._check_if_closing()

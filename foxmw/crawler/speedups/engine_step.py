"""Takes each request from the queue to its callback in one task, where Scrapy has three and six Deferreds.

The steps, the signals and the bookkeeping are the engine's own.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, cast

from scrapy import Request, signals
from scrapy.core.downloader import Downloader
from scrapy.crawler import Crawler
from scrapy.exceptions import DownloadCancelledError, NotConfigured
from scrapy.http import Response
from scrapy.utils.log import logformatter_adapter
from twisted.python.failure import Failure

from foxmw.crawler.seams import wrap
from foxmw.tasks import Tasks

logger = logging.getLogger("scrapy.core.engine")

TESTED = {
    "scrapy.core.engine:ExecutionEngine._start_scheduled_request": "5ccb5585",
    "scrapy.core.engine:ExecutionEngine.download_async": "08514230",
    "scrapy.core.engine:ExecutionEngine._download": "660d96cc",
    "scrapy.core.engine:ExecutionEngine._handle_downloader_output": "864bd8d8",
    "scrapy.core.downloader:Downloader.fetch": "775ccd61",
    "scrapy.core.scraper:Scraper.enqueue_scrape": "72e3b96b",
    "scrapy.core.scraper:Scraper._scrape_next": "054e33b4",
    "scrapy.core.scraper:Scraper._wait_for_processing": "9fb584d0",
    "scrapy.core.scraper:_Slot": "48b1d0a5",
    "scrapy.utils.reactor:CallLaterOnce": "03670894",
}


def apply(runtime: Any) -> None:
    engine = runtime.crawler.engine
    if type(engine.downloader) is not Downloader:
        raise NotConfigured("the project has its own DOWNLOADER")
    step = _Step(runtime.crawler)
    engine._slot.nextcall.schedule = step.wake
    engine.downloader.middleware._on_unscheduled_response_release = step.release_response
    wrap(engine, "_start_scheduled_request", step.start_next)
    wrap(engine, "download_async", step.download)


class _Step:
    def __init__(self, crawler: Crawler) -> None:
        from scrapy.http.request import _active_crawler, _active_crawler_scope  # An untested Scrapy may lack them.

        self._crawler, self._active_crawler, self._as_active = crawler, _active_crawler, _active_crawler_scope
        self._engine = engine = cast(Any, crawler.engine)
        self._slot, self._scraper, self._downloader = engine._slot, engine.scraper, engine.downloader
        self._loop, self._tasks = asyncio.get_event_loop(), Tasks()

    def wake(self, delay: float = 0) -> None:
        """Scrapy's own way costs a timer."""
        nextcall = self._slot.nextcall
        if nextcall._call is None:
            nextcall._call = self._loop.call_later(delay, nextcall) if delay else self._loop.call_soon(nextcall)

    def start_next(self, stock: Callable[[], bool]) -> bool:
        if self._is_fetch_patched():
            return stock()
        request = self._slot.scheduler.next_request()
        if request is None:
            self._crawler.signals.send_catch_log(signals.scheduler_empty)
            return False
        # It counts as active at once, so that the engine stops at CONCURRENT_REQUESTS.
        self._activate(request)
        self._tasks.spawn(self._run(request))
        return True

    async def download(self, stock: Callable[[Request], Awaitable[Response]], request: Request) -> Response:
        """A request that skips the scheduler, and its follow-ups."""
        with self._as_active(self._crawler):
            while self._engine.spider and not (self._engine._drained() or self._is_fetch_patched()):
                self._downloader._add_unscheduled_request(request)
                self._activate(request)
                try:
                    # A task keeps the middlewares' context variables, and a forced stop's cancel, from the caller.
                    result = await self._loop.create_task(self._fetch(request))
                finally:
                    self._deactivate(request)  # A task that is cancelled at once never starts.
                    self._slot.remove_request(request)
                if isinstance(result, Response):
                    return result
                request = result
        return await stock(request)  # It also has the error for a crawl that has closed.

    def release_response(self, size: int) -> None:
        """The garbage collector calls this in any thread. Waking the event loop from its own costs two system calls."""
        call = self._loop.call_soon if asyncio._get_running_loop() is self._loop else self._loop.call_soon_threadsafe
        call(self._downloader._on_unscheduled_response_release, size)

    def _is_fetch_patched(self) -> bool:
        """Extensions reach the downloader only once the spider opens, which is after the speed-ups are applied."""
        return "fetch" in vars(self._downloader)

    def _activate(self, request: Request) -> None:
        self._slot.add_request(request)
        self._downloader.active.add(request)
        self._downloader.middleware._count_rough_size(request)

    def _deactivate(self, request: Request) -> None:
        self._downloader.active.discard(request)
        self._downloader.middleware._discount_rough_size(request)
        self._slot.nextcall.schedule()

    async def _run(self, request: Request) -> None:
        engine, scraper = self._engine, self._scraper
        result: Response | Request | Failure | None = None
        self._active_crawler.set(self._crawler)
        try:
            try:
                result = await self._fetch(request)
            except (Exception, asyncio.CancelledError) as error:
                cancelled = isinstance(error, DownloadCancelledError | asyncio.CancelledError)
                if not (cancelled and engine._stop_mode == "fast"):
                    result = Failure()  # type: ignore[no-untyped-call]
            if isinstance(result, Request):
                engine.crawl(result)
            elif result is not None:
                scraper.slot.active.add(request)
                try:
                    await scraper._scrape(result, request)
                finally:
                    scraper.slot.active.discard(request)
                    scraper._check_if_closing()
        except Exception:
            logger.exception("Error while handling %s", request, extra={"spider": engine.spider})
        finally:
            del result  # A failure's traceback holds this frame.
            self._slot.remove_request(request)
            self._slot.nextcall.schedule()

    async def _fetch(self, request: Request) -> Response | Request:
        downloader, spider = self._downloader, self._engine.spider
        try:
            result: Response | Request = await downloader.middleware.download_async(
                downloader._enqueue_request, request
            )
        finally:
            self._deactivate(request)
        if isinstance(result, Response):
            result.request = result.request or request
            if (entry := self._engine.logformatter.crawled(result.request, result, spider)) is not None:
                logger.log(*logformatter_adapter(entry), extra={"spider": spider})
            self._crawler.signals.send_catch_log(
                signals.response_received, response=result, request=result.request, spider=spider
            )
        return result

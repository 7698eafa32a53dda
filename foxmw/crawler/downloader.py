"""Does the work of Scrapy's downloader: its middlewares with the chain among them, the gate, then the handler."""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any
from weakref import WeakSet

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.httpcache import HttpCacheMiddleware
from scrapy.exceptions import DownloadCancelledError
from scrapy.http import Response

from foxmw.chain import Chain
from foxmw.compat import jitter_of, size_counter, take_delay
from foxmw.crawler.hooks import CrawlJob
from foxmw.crawler.memory import MemoryLimit
from foxmw.crawler.seams import SLOT_STAMP, DeferredCache, chosen_slot, has_receivers, wrap
from foxmw.crawler.stock_handlers import adapt_handler, look_up_and_check, raise_if_stale
from foxmw.driver import Driver
from foxmw.job import CURRENT_JOB, Job
from foxmw.limits import Limits
from foxmw.meta import NOT_BEFORE
from foxmw.transport.errors import StaleConnection

# In the state of a host whose requests get their download slot from a middleware, such as one slot for each proxy.
LATE_SLOTS = "late_slots"

Send = Callable[[Request], Awaitable[Response]]


def adopt_delay(request: Request) -> None:
    """Turns Scrapy's `delay` meta key into a not-before time."""
    meta = request.meta
    if ("delay" in meta or "_delay_deadline" in meta) and (due := take_delay(request)) is not None:
        meta[NOT_BEFORE] = (None, max(due, meta.get(NOT_BEFORE, (None, 0))[1]))


class Downloader:
    def __init__(
        self,
        crawler: Crawler,
        driver: Driver,
        chain: Chain,
        *,
        keeps_slots: bool,
        on_attempt: Callable[[Job, Response | Request | None], None],
    ) -> None:
        """With `keeps_slots`, a request that has passed the gate also waits in Scrapy's download slot."""
        self._crawler, self._driver, self._gate = crawler, driver, driver.gate
        self._on_attempt = on_attempt
        self._stock: Any = crawler.engine.downloader
        self.unscheduled: WeakSet[Request] = WeakSet()
        """Requests that skip the scheduler, such as an item's files."""
        self._memory, self._count_size = MemoryLimit(self._stock), size_counter(self._stock)
        cache = crawler.get_downloader_middleware(HttpCacheMiddleware)
        self._cache = DeferredCache(cache) if cache else None
        self._checks_addresses: dict[str, bool] = {}
        self._sending: set[asyncio.Task[object]] = set()
        self._stopped, self._keeps_slots = False, keeps_slots
        if keeps_slots:
            self._in_slots: dict[Request, Job] = {}
            wrap(self._stock.handlers, "download_request_async", self._leave_slot)
        else:
            self._slots = _Slots(crawler)
            self._gate.terms.append(self._slots.add_limits)
        self._gated = self._gate.wrap(self._enter_slot if keeps_slots else self._send)
        self._fetch = chain.wrap(self._before_gate)
        self._stock.middleware.download_async = self._attempt  # type: ignore[method-assign]
        wrap(crawler.engine, "download_async", self._download_unscheduled)
        if hasattr(self._stock, "stop"):
            wrap(self._stock, "stop", self._stop)

    def _download_unscheduled(self, download: Send, request: Request) -> Awaitable[Response]:
        self.unscheduled.add(request)
        return download(request)

    async def _attempt(self, download_func: object, request: Request) -> Response | Request:
        """Takes the place of Scrapy's middleware manager. The engine sends a follow-up in again."""
        job, result, had_slot, is_final = None, None, "download_slot" in request.meta, False
        try:
            job = self._driver.job(request, scheduled=request not in self.unscheduled, cls=CrawlJob)
            result = await self._driver.attempt(job, self._fetch)
            if isinstance(result, Request) and not job.scheduled:
                self.unscheduled.add(result)
            is_final = not (job.fault or (isinstance(result, Request) and result.url == request.url))
            return result
        finally:
            self._gate.reservations.release(request)
            if job and job.scheduled:
                self._on_attempt(job, result)
            if job and job.lane.slot and not had_slot:
                job.host.state[LATE_SLOTS] = True
            if job and self._cache:
                # The cache cannot delete, so it stores only what is not about to be asked for again.
                self._cache.settle(job.request, store=is_final)

    async def _before_gate(self, job: Job) -> Response:
        request = job.request
        # The middlewares after the chain may have set a delay or a slot.
        adopt_delay(request)
        if NOT_BEFORE in request.meta:
            await self._gate.wait_until_due(job)
        if slot := chosen_slot(request, job.lane.host):
            job.lane = job.lane._replace(slot=slot)
        if not self._handler_checks_addresses(job) or self._keeps_slots:
            await look_up_and_check(job, self._driver.context.clock)
        if job.is_robots:
            if (response := await self._gated(job)).status >= 300:
                # The status decides, so a mislabelled body must not fail in HttpCompressionMiddleware.
                response.headers.pop(b"Content-Encoding", None)
            return response
        if job.scheduled or self._keeps_slots:
            return await self._gated(job)
        return await self._memory.fetch(job, self._gated)

    def _handler_checks_addresses(self, job: Job) -> bool:
        name = job.request.meta.get("download_handler") or job.origin.scheme
        if name not in self._checks_addresses:
            self._checks_addresses[name] = adapt_handler(self._stock.handlers._get_handler(name))
        return self._checks_addresses[name]

    async def _send(self, job: Job) -> Response:
        """What Scrapy's downloader does around a handler."""
        if self._stopped:
            raise DownloadCancelledError("The downloader is shutting down")
        request, task, slot = job.request, asyncio.current_task(), self._slots.assign(job)
        assert task
        self._sending.add(task)
        slot.active.add(request)
        slot.transferring.add(request)
        try:
            self._signal(signals.request_reached_downloader, request)
            response = await _through_handler(self._stock.handlers.download_request_async, job)
            self._count_size(response, request)
            self._signal(signals.response_downloaded, request, response=response)
            return response
        finally:
            self._sending.discard(task)
            slot.active.discard(request)
            slot.transferring.discard(request)
            self._signal(signals.request_left_downloader, request)

    async def _enter_slot(self, job: Job) -> Response:
        self._in_slots[job.request] = job
        try:
            response: Response = await self._stock._enqueue_request(job.request)
            return response
        except StaleConnection:
            await asyncio.sleep(0)  # The slot must be done with the request before the gate sends it again.
            raise
        finally:
            self._in_slots.pop(job.request, None)

    def _leave_slot(self, send: Send, request: Request) -> Awaitable[Response]:
        job = self._in_slots.get(request)
        return _through_handler(send, job) if job else send(request)

    def _signal(self, signal: object, request: Request, **arguments: object) -> None:
        if has_receivers(self._crawler, signal):
            self._crawler.signals.send_catch_log(signal, request=request, spider=self._crawler.spider, **arguments)

    async def _stop(self, stop: Callable[[], Awaitable[int]]) -> int:
        """A second Ctrl-C. Gives the number of downloads that were dropped."""
        self._stopped = True
        self._gate.interrupt()
        return sum(task.cancel() for task in self._sending) + await stop()


async def _through_handler(send: Send, job: Job) -> Response:
    CURRENT_JOB.set(job)
    try:
        return await send(job.request)
    except Exception as error:
        raise_if_stale(job, error)
        raise
    finally:
        CURRENT_JOB.set(None)


class _Slots:
    """Keeps `downloader.slots` up to date, though nothing waits in them. What a project writes there is a limit."""

    def __init__(self, crawler: Crawler) -> None:
        self._downloader: Any = crawler.engine.downloader
        self._slots: dict[str, Any] = self._downloader.slots
        settings = crawler.settings
        cap = settings.getint("CONCURRENT_REQUESTS_PER_IP") or settings.getint("CONCURRENT_REQUESTS_PER_DOMAIN")
        delay = settings.getfloat("DOWNLOAD_DELAY")
        self._usual = cap, delay
        self._configured = {
            name: (slot.get("concurrency", cap), slot.get("delay", delay))
            for name, slot in settings.getdict("DOWNLOAD_SLOTS").items()
        }

    def assign(self, job: Job) -> Any:
        name, meta = job.lane.slot or job.lane.host, job.request.meta
        if not job.lane.slot:
            meta["download_slot"] = meta[SLOT_STAMP] = name
        slot = self._slots.get(name) or self._downloader._get_slot(Request("data:,", meta={"download_slot": name}))[1]
        slot.lastseen = monotonic()
        return slot

    def add_limits(self, limits: Limits) -> None:
        name = limits.lane.slot or limits.lane.host
        if slot := self._slots.get(name):
            # The layers apply the values that came from the settings.
            concurrency, delay = self._configured.get(name, self._usual)
            if slot.concurrency != concurrency:
                limits.slot_overrides += ("concurrency",)
                limits.on_slot().cap(slot.concurrency)
            if slot.delay != delay:
                limits.slot_overrides += ("delay",)
                jitter = jitter_of(slot)
                limits.on_slot().space(slot.delay * (1 - jitter), slot.delay * (1 + jitter))

"""The innermost end of a crawl's chain: the gate, then the download handler."""

import asyncio
import socket
from contextlib import suppress
from ipaddress import ip_address

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import DownloadCancelledError
from scrapy.http import Response

from foxmw.config.components import keeps_scrapy_slots
from foxmw.crawler.internals import Downloads, chosen_slot, has_receivers, stamp_slot, take_delay
from foxmw.crawler.vetting import direct_vet
from foxmw.driver import Driver
from foxmw.job import ON_THE_WIRE, Job
from foxmw.meta import IS_ROBOTS, NOT_BEFORE

# How long an unscheduled download waits for RESPONSE_MAX_ACTIVE_SIZE before it goes anyway, as in Scrapy.
MEMORY_WAIT, MEMORY_POLL = 5.0, 0.05
LOOKUP_TTL = 60.0
# Noted for a host whose requests get their download slot from a middleware, such as one slot for each proxy.
LATE_SLOTS = "late_slots"


def adopt_delay(request: Request) -> None:
    """Turns Scrapy's `delay` meta key into a not-before time."""
    if (due := take_delay(request)) is not None:
        request.meta[NOT_BEFORE] = (None, max(due, request.meta.get(NOT_BEFORE, (None, 0))[1]))


def _needs_lookup(job: Job) -> bool:
    return not job.origin.address and direct_vet(job) is not None


class Wire:
    """Does what Scrapy's downloader does around a handler, without its slots."""

    def __init__(self, crawler: Crawler, downloads: Downloads, driver: Driver) -> None:
        self._crawler, self._downloads, self._clock = crawler, downloads, driver.context.clock
        uses_slots = keeps_scrapy_slots(driver.context.config.use_scrapy)
        self._gate = driver.gate
        self._gated = driver.gate.wrap(self._send_through_slots if uses_slots else self._send)
        self._sending: set[asyncio.Task[object]] = set()
        self._stopped = False
        downloads.on_forced_stop(self._stop)

    async def __call__(self, job: Job) -> Response:
        request = job.request
        # Inner middlewares may have set either.
        adopt_delay(request)
        if NOT_BEFORE in request.meta:
            await self._gate.wait_until_due(job)
        if slot := chosen_slot(request, job.lane.host):
            job.lane = job.lane._replace(slot=slot)
        if not self._downloads.handler_vets(job) and _needs_lookup(job):
            await self._vet_name(job)
        if not (job.scheduled or request.meta.get(IS_ROBOTS)):
            await self._wait_for_memory()
        return await self._gated(job)

    async def _vet_name(self, job: Job) -> None:
        """For a handler that resolves names out of reach, the best check is a look-up of our own."""
        expires, addresses = job.host.state.get("addresses", (0.0, ()))
        if self._clock.now() >= expires:
            with suppress(OSError, UnicodeError):  # The handler will say so, or reaches it by a route of its own.
                found = await asyncio.get_running_loop().getaddrinfo(job.lane.host, None, type=socket.SOCK_STREAM)
                addresses = [ip_address(entry[4][0]) for entry in found]
                job.host.state["addresses"] = self._clock.now() + LOOKUP_TTL, addresses
        for address in addresses:
            assert job.vet
            job.vet(address)

    async def _wait_for_memory(self) -> None:
        deadline = self._clock.now() + MEMORY_WAIT
        while self._downloads.unscheduled_responses_fill_memory() and self._clock.now() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(MEMORY_POLL)

    async def _send(self, job: Job) -> Response:
        if self._stopped:
            raise DownloadCancelledError("The downloader is shutting down")
        request, task = job.request, asyncio.current_task()
        assert task
        stamp_slot(request, job.lane.host)
        self._signal(signals.request_reached_downloader, request)
        self._sending.add(task)
        ON_THE_WIRE.set(job)
        try:
            response = await self._downloads.through_handler(request)
            self._downloads.count_size(response, request)
            self._signal(signals.response_downloaded, request, response=response)
            return response
        finally:
            ON_THE_WIRE.set(None)
            self._sending.discard(task)
            self._signal(signals.request_left_downloader, request)

    async def _send_through_slots(self, job: Job) -> Response:
        # A slot starts a waiting request from another's context, so the handler cannot be told of this job.
        if _needs_lookup(job):
            await self._vet_name(job)
        return await self._downloads.through_slots(job.request)

    def _signal(self, signal: object, request: Request, **arguments: object) -> None:
        if has_receivers(self._crawler, signal):
            self._crawler.signals.send_catch_log(signal, request=request, spider=self._crawler.spider, **arguments)

    def _stop(self) -> int:
        self._stopped = True
        self._gate.interrupt()
        return sum(task.cancel() for task in self._sending)

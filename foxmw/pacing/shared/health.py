"""Whether a shared backend can be reached: timeouts, probes and the events that tell of them."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from math import inf
from typing import TypeVar

from foxmw.clock import Clock
from foxmw.config.schema import LimiterOptions
from foxmw.errors import GenerationRetired
from foxmw.events import Event, Events
from foxmw.urls import redact

logger = logging.getLogger(__name__)
T = TypeVar("T")

# Seconds: between renewals, before the second probe, and allowed for a call that has to connect.
HEARTBEAT = 2.0
FIRST_PROBE = 0.05
CONNECT_TIMEOUT = 2.0
# A timeout runs in slices. A slice that ends late, because the event loop was busy, is repeated.
_SLICES, _MOST_REPEATS = 4, 40
_MEANWHILE = {
    "closed": "Nothing is sent until it is back",
    "local": "This worker keeps to its share of each limit until it is back",
    "open": "The limits are lifted until it is back",
}


class Unreachable(Exception):
    """A call to the backend failed."""


class Health:
    """Calls `renew` regularly while the backend is up, `on_failure` when it fails, then `recover` until that works."""

    def __init__(
        self,
        options: LimiterOptions,
        clock: Clock,
        events: Events,
        renew: Callable[[], Awaitable[None]] | None,
        on_failure: Callable[[], None],
        recover: Callable[[], Awaitable[None]],
    ) -> None:
        self._options, self._now, self._events = options, clock.now, events
        self._renew, self._on_failure, self._recover = renew, on_failure, recover
        self.up, self.gave_up = True, False
        self.mode = options.failure_mode
        """What the worker does in the present outage."""
        self.reachable = True
        """The backend answers. It is `up` only once this worker's state is restored too."""
        self.down_since = self.next_probe = self._probed_at = self._up_since = -inf
        self.interval = 0.0
        """Seconds between the latest probes."""
        self.proven = True
        """Whether an admit has been answered since the last outage."""
        self._connected = False
        self._failures = 0
        self._failed = asyncio.Event()
        self._watcher: asyncio.Task[None] | None = None

    async def call(self, work: Awaitable[T]) -> T:
        """The result of one call to the backend. Raises `Unreachable`."""
        if self._watcher is None:
            self._watcher = asyncio.create_task(self._watch())
        timeout = self._options.timeout_ms / 1000
        if not self._connected:
            timeout = max(timeout, CONNECT_TIMEOUT)
        try:
            result = await _within(timeout, work)
        except GenerationRetired:
            raise
        except Exception as error:
            self._fail(redact(str(error)) or type(error).__name__)
            raise Unreachable from None
        self._connected = True
        return result

    async def close(self, goodbye: Awaitable[None]) -> None:
        if self._watcher:
            self._watcher.cancel()
            await asyncio.wait([self._watcher])
        try:
            await _within(max(self._options.timeout_ms / 1000, CONNECT_TIMEOUT * self.up), goodbye)
        except Exception as error:
            logger.debug("The shared limiter did not close in order: %s", redact(str(error)))

    def _fail(self, cause: str) -> None:
        self._connected = self.reachable = False
        self._failures += 1
        if not self.up:
            return
        now = self._now()
        # A backend that passes probes and fails admits is in one long outage, not many short ones.
        if self.proven or now > self._up_since + self._options.cooldown:
            self.down_since, self.interval, self.gave_up = now, 0.0, False
        self.up = self.proven = False
        self._failed.set()
        self._on_failure()
        logger.warning("The shared limiter failed (%s). %s.", cause, _MEANWHILE[self.mode])
        self._events.emit(Event("degraded", reason=self.mode, detail=cause))

    async def _watch(self) -> None:
        while True:
            with suppress(Unreachable):
                await (self._beat() if self.up else self._probe())

    async def _beat(self) -> None:
        self._failed.clear()
        try:
            async with asyncio.timeout(HEARTBEAT if self._renew else None):
                await self._failed.wait()
        except TimeoutError:
            if self._renew and self.up:
                await self.call(self._renew())

    async def _probe(self) -> None:
        options, pause = self._options, max(self._probed_at + self.interval - self._now(), 0)
        if self.mode == "closed" and not self.gave_up:
            left = self.down_since + options.give_up_after - self._now()
            if left <= 0 < self.interval:
                self._give_up()
            else:
                pause = min(pause, max(left, 0))
        self.next_probe = self._now() + pause
        await asyncio.sleep(pause)
        self.interval = min(max(2 * self.interval, FIRST_PROBE), options.cooldown)
        self._probed_at, failures = self._now(), self._failures
        await self._recover()
        # A call that failed meanwhile may have left something to restore.
        self.reachable = failures == self._failures
        if self.reachable:
            self.up, self._up_since = True, self._now()
            seconds = self._up_since - self.down_since
            logger.info("The shared limiter is back after %.1f s.", seconds)
            self._events.emit(Event("degraded", reason="recovered", seconds=seconds))

    def _give_up(self) -> None:
        self.gave_up, seconds = True, self._now() - self.down_since
        logger.error("The shared limiter has been down for %.0f s, past limiter.give_up_after.", seconds)
        self._events.emit(Event("degraded", reason="gave_up", seconds=seconds))


async def _within(seconds: float, work: Awaitable[T]) -> T:
    """A timeout that does not count time in which this process was too busy to read an answer."""
    loop, step, task = asyncio.get_running_loop(), seconds / _SLICES, asyncio.current_task()
    assert task
    timer: asyncio.TimerHandle | None

    def tick(due: float, slices: int, repeats: int) -> None:
        nonlocal timer
        now = loop.time()
        if repeats and now - due > step / 4 + 0.002:
            repeats -= 1
        else:
            slices -= 1
        timer = loop.call_at(now + step, tick, now + step, slices, repeats) if slices else None
        if timer is None:
            task.cancel()

    due = loop.time() + step
    timer = loop.call_at(due, tick, due, _SLICES, _MOST_REPEATS)
    try:
        return await work
    except asyncio.CancelledError:
        if timer is None and not task.uncancel():
            raise TimeoutError(f"no answer in {seconds * 1000:g} ms") from None
        raise
    finally:
        if timer:
            timer.cancel()

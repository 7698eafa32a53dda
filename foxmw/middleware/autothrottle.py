"""Spaces a host's requests by how fast it answers."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from math import inf
from typing import Any

from pydantic import Field
from scrapy.http import Response
from scrapy.settings import BaseSettings

from foxmw.config.entries import Tree
from foxmw.config.options import OptInOptions, Stock
from foxmw.config.problems import problem
from foxmw.config.scrapy_settings import setting
from foxmw.config.section import Derived
from foxmw.config.values import Duration, Positive
from foxmw.context import Context
from foxmw.job import Cause, Fetcher, Job
from foxmw.layer import Layer
from foxmw.limits import Limits
from foxmw.pacing.pushback import PUSHBACK_STATUSES

logger = logging.getLogger(__name__)

# Timers are no finer than this, so a shorter delay would only make the queue poll.
TIMER_STEP = 0.001
# The weight of the latest response in the average latency.
LATEST_WEIGHT = 0.3
SLOTS_PER_HOST = 1000


class AutoThrottleOptions(OptInOptions):
    target_concurrency: Positive = Field(2.0, description="Sends are spaced by the latency divided by this.")
    initial_delay: Duration = Field(1.0, description="The delay before any latency is known.")
    min_delay: Duration = Field(0.5, description="The shortest delay.")
    max_delay: Duration = Field(30.0, description="The longest delay, and the one after a 429 or 503.")
    from_scrapy: Derived[bool] = False
    """Switched on by AUTOTHROTTLE_ENABLED, so it counts by download slot and does not jump to `max_delay`."""

    settings = {
        "AUTOTHROTTLE_ENABLED": "enabled",
        "AUTOTHROTTLE_TARGET_CONCURRENCY": "target_concurrency",
        "AUTOTHROTTLE_START_DELAY": "initial_delay",
        "AUTOTHROTTLE_MAX_DELAY": "max_delay",
    }
    replaces = Stock("scrapy.extensions.throttle.AutoThrottle", "EXTENSIONS", needed_by=("scrapy_zyte_api",))
    replaces_slots = True

    @classmethod
    def carried(cls, settings: BaseSettings) -> Iterator[tuple[str, str, Any]]:
        if cls.is_on_in_scrapy(settings):
            yield from (cls.carry(settings, name) for name in cls.settings)
            yield "DOWNLOAD_DELAY", "min_delay", setting(settings, "DOWNLOAD_DELAY", float).value
        else:
            yield from super().carried(settings)

    @classmethod
    def implied(cls, given: Tree | None, settings: BaseSettings | None) -> Tree:
        given = given or {}
        low, high, switch = given.get("min_delay"), given.get("max_delay"), given.get("enabled")
        # Scrapy lets its least delay win over its longest.
        if low and high and low.value > high.value and not (low.from_scrapy or high.from_scrapy):
            raise problem(low.where, ("autothrottle", "min_delay"), f"expected at most max_delay ({high.where})")
        return {"from_scrapy": switch} if switch and switch.from_scrapy else super().implied(given, settings)

    def limits(self, host: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("target_concurrency", "initial_delay", "min_delay", "max_delay")}


@dataclass(slots=True)
class Throttle:
    latency: float | None = None
    """The moving average."""
    refused_at: float | None = None
    """The time of the last 429 or 503, until the host has recovered."""
    sent_at: float = -inf

    def delay(self, options: AutoThrottleOptions) -> float:
        if self.refused_at is not None:
            return max(options.max_delay, options.min_delay)
        delay = options.initial_delay if self.latency is None else self.latency / options.target_concurrency
        return max(min(delay, options.max_delay), options.min_delay)

    def record_success(self, latency: float, now: float) -> None:
        self.latency = latency if self.latency is None else self.latency + LATEST_WEIGHT * (latency - self.latency)
        # A request that was sent before the refusal says nothing of whether the host has recovered.
        if self.refused_at is not None and now - latency >= self.refused_at:
            self.refused_at = None


_UNKNOWN = Throttle()


class AutoThrottle(Layer[AutoThrottleOptions]):
    """Spaces sends by the average latency divided by `target_concurrency`.

    A 429 or 503 sets the delay to `max_delay`, and the next good response restores the computed one.
    """

    section = "autothrottle"
    switchable = True

    def open(self, context: Context) -> None:
        super().open(context)
        self._debug = context.settings.getbool("AUTOTHROTTLE_DEBUG")

    def limit(self, limits: Limits, options: AutoThrottleOptions) -> None:
        slot = limits.lane.slot if options.from_scrapy else None
        throttle: Throttle = limits.host.state.get(self.section, {}).get(slot, _UNKNOWN)
        delay = throttle.delay(options)
        if delay < TIMER_STEP and not options.min_delay:
            return
        (limits.on_slot() if slot else limits.own).space(delay)
        # The backend spaced the last send by the delay of that moment, and the delay may have grown since.
        if (left := throttle.sent_at + delay - self.context.clock.now()) > 0:
            limits.wait(left, self.section)

    async def handle(self, job: Job, fetch: Fetcher, options: AutoThrottleOptions) -> Response:
        response = await fetch(job)
        if job.latency is None or job.request.meta.get("autothrottle_dont_adjust_delay") is True:
            return response
        host, now = job.host, self.context.clock.now()
        throttle = self._throttle(job, options)
        throttle.sent_at = max(throttle.sent_at, now - job.latency)
        if response.status in PUSHBACK_STATUSES and not options.from_scrapy:
            if throttle.refused_at is None:
                message = "%s answered %d, so its next request waits %g s (autothrottle.max_delay)."
                logger.info(message, host.name, response.status, options.max_delay)
            throttle.refused_at = now
        elif response.status < 400 and not (job.follow_up and job.follow_up.cause is Cause.BLOCK):
            throttle.record_success(job.latency, now)
        delay = throttle.delay(options)
        host.keep(now + delay)
        if self._debug:
            logger.info("%s | delay: %d ms | latency: %d ms", host.name, delay * 1000, job.latency * 1000)
        return response

    def _throttle(self, job: Job, options: AutoThrottleOptions) -> Throttle:
        """The host's, or under Scrapy's setting that of the download slot that the project chose."""
        throttles: dict[str | None, Throttle] = job.host.state.setdefault(self.section, {})
        slot = job.lane.slot if options.from_scrapy else None
        if slot not in throttles:
            if len(throttles) >= SLOTS_PER_HOST:
                del throttles[next(iter(throttles))]
            throttles[slot] = Throttle()
        return throttles[slot]

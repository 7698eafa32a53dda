"""Spaces a host's requests by how fast it answers."""

import logging
from dataclasses import dataclass
from math import inf
from typing import Any

from scrapy.http import Response

from foxmw.config.schema import DEFAULTS, AutoThrottleOptions
from foxmw.context import Context
from foxmw.job import Cause, Fetcher, Job
from foxmw.limits import Limits
from foxmw.middleware.layer import Layer
from foxmw.pacing.pushback import PUSHBACK_STATUSES

logger = logging.getLogger(__name__)

# Timers are no finer than this, so a shorter delay would only make the queue poll.
TIMER_STEP = 0.001
# The weight of the latest response in the average latency.
LATEST_WEIGHT = 0.3
SLOTS_PER_HOST = 1000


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

    def __init__(
        self,
        target_concurrency: float = DEFAULTS.autothrottle.target_concurrency,
        initial_delay: float | str = DEFAULTS.autothrottle.initial_delay,
        min_delay: float | str = DEFAULTS.autothrottle.min_delay,
        max_delay: float | str = DEFAULTS.autothrottle.max_delay,
        **options: Any,
    ) -> None:
        super().__init__(
            target_concurrency=target_concurrency,
            initial_delay=initial_delay,
            min_delay=min_delay,
            max_delay=max_delay,
            **options,
        )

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

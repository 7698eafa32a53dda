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

# No timer keeps a shorter delay than this, so asking for one would only make the queue poll.
TIMER_STEP = 0.001
ALPHA = 0.3


@dataclass(slots=True)
class Throttle:
    latency: float | None = None
    """The moving average."""
    penalty: float = 0.0
    """The share of `max_delay` that is left of the last 429 or 503."""
    pushed_at: float = -inf
    sent_at: float = -inf

    def delay(self, options: AutoThrottleOptions) -> float:
        delay = options.initial_delay if self.latency is None else self.latency / options.target_concurrency
        return max(min(delay, options.max_delay), options.min_delay, self.penalty * options.max_delay)

    def push_back(self, now: float) -> None:
        self.penalty, self.pushed_at = 1.0, now

    def feed(self, latency: float, now: float) -> None:
        self.latency = latency if self.latency is None else self.latency + ALPHA * (latency - self.latency)
        # A request that was already under way says nothing of whether the host has recovered.
        if now - latency >= self.pushed_at:
            self.penalty /= 2


_UNKNOWN = Throttle()


class AutoThrottle(Layer[AutoThrottleOptions]):
    """Spaces sends by the average latency divided by `target_concurrency`.

    A 429 or 503 sets the delay to `max_delay`, and each good response then halves it.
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
        throttle: Throttle = limits.host.state.get(self.section, _UNKNOWN)
        delay = throttle.delay(options)
        if delay < TIMER_STEP and not options.min_delay:
            return
        limits.own.space(delay)
        # A backend remembers a send only for as long as the delay was then, and it may have grown.
        if (left := throttle.sent_at + delay - self.context.clock.now()) > 0:
            limits.wait(left, self.section)

    async def handle(self, job: Job, fetch: Fetcher, options: AutoThrottleOptions) -> Response:
        response = await fetch(job)
        if job.latency is None or job.request.meta.get("autothrottle_dont_adjust_delay") is True:
            return response
        host, now = job.host, self.context.clock.now()
        throttle = host.state.get(self.section) or host.state.setdefault(self.section, Throttle())
        throttle.sent_at = max(throttle.sent_at, now - job.latency)
        if response.status in PUSHBACK_STATUSES:
            throttle.push_back(now)
        elif response.status < 400 and not (job.follow_up and job.follow_up.cause is Cause.BLOCK):
            throttle.feed(job.latency, now)
        delay = throttle.delay(options)
        host.keep(now + delay)
        if self._debug:
            logger.info("%s | delay: %d ms | latency: %d ms", host.name, delay * 1000, job.latency * 1000)
        return response

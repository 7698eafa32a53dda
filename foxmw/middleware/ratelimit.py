"""A token bucket, a minimum delay and a rolling quota."""

from typing import Any

from foxmw.config.schema import DEFAULTS, Config, RateLimitOptions, Slot
from foxmw.limits import Limits
from foxmw.middleware.layer import Layer


class RateLimit(Layer[RateLimitOptions]):
    """Paces each host, by any mix of the three. With no limit given, it allows one request a second."""

    section = "ratelimit"

    def __init__(
        self,
        requests_per_sec: float | None = None,
        burst_size: int = DEFAULTS.ratelimit.burst_size,
        **options: Any,
    ) -> None:
        if requests_per_sec is None and not options.keys() & {"requests_per_minute", "min_delay", "quota"}:
            requests_per_sec = 1
        super().__init__(requests_per_sec=requests_per_sec, burst_size=burst_size, **options)
        self._slots: dict[str, Slot] = {}

    def configure(self, config: Config) -> None:
        super().configure(config)
        self._slots = {name: slot for name, slot in config.slots.items() if slot.delay is not None}

    def limit(self, limits: Limits, options: RateLimitOptions) -> None:
        lane = limits.lane
        slot = self._slots.get(lane.slot or lane.host)
        if slot is not None:
            _add_scrapy_delay(limits, slot.delay or 0.0, slot.jitter)
        elif options.scrapy_jitter is not None:
            _add_scrapy_delay(limits, options.min_delay, options.scrapy_jitter)
        # A host's entry in DOWNLOAD_SLOTS refines its delay, but a slot of another name never lifts it.
        own_delay = options.scrapy_jitter is None and (slot is None or lane.slot is not None)
        limits.on_domain().pace(options, with_delay=own_delay)
        if limits.max_wait is None:
            limits.max_wait = options.max_wait


def _add_scrapy_delay(limits: Limits, delay: float, jitter: float) -> None:
    limits.on_slot().space(delay * (1 - jitter), delay * (1 + jitter))

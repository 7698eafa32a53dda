"""A token bucket, a minimum delay and a quota."""

from collections.abc import Iterator
from typing import Any

from scrapy.settings import BaseSettings

from foxmw.config.entries import Entry, Tree, leaves
from foxmw.config.options import OptInOptions
from foxmw.config.schema import Pacing
from foxmw.config.scrapy_settings import delay_jitter, download_slots
from foxmw.config.section import Derived
from foxmw.config.values import written_duration
from foxmw.layer import Layer
from foxmw.limits import Limits
from foxmw.middleware.download_slots import BySlot

_LIMITS = {*Pacing.exclusive, "min_delay", "quota"}


class RateLimitOptions(Pacing, BySlot, OptInOptions):
    scrapy_jitter: Derived[float | None] = None
    """Set when `min_delay` is DOWNLOAD_DELAY, which counts by download slot and has a two-sided jitter."""

    settings = {"DOWNLOAD_DELAY": "min_delay"}
    replaces_slots = True

    @classmethod
    def carried(cls, settings: BaseSettings) -> Iterator[tuple[str, str, Any]]:
        yield from super().carried(settings)
        if cls.is_on_in_scrapy(settings):
            yield "DOWNLOAD_DELAY", "enabled", True
        if any(slot.delay for slot in download_slots(settings).values()):
            yield "DOWNLOAD_SLOTS", "enabled", True

    @classmethod
    def implied(cls, given: Tree | None, settings: BaseSettings | None) -> Tree:
        implied, given = super().implied(given, settings), given or {}
        switch, delay = given.get("enabled"), given.get("min_delay")
        limited = any(entry.value for key, entry in leaves(given) if key[0] in _LIMITS)
        if switch and switch.value and not switch.from_scrapy and not limited:
            implied["requests_per_sec"] = Entry(1.0, switch.where)
        if settings is None:
            return implied
        # Asking for foxmw's jitter or spacing makes the delay foxmw's.
        reshaped = any(
            given[name].value != cls.model_fields[name].default for name in given.keys() & {"jitter", "spacing"}
        )
        scrapy_delay = delay.value if delay and delay.from_scrapy and not reshaped else 0.0
        if scrapy_delay:
            implied["scrapy_jitter"] = Entry(delay_jitter(settings), "DOWNLOAD_DELAY_JITTER")
        if delay:
            implied["by_domain"] = delay._replace(value=delay.by_domain)
        slots = {
            name: (scrapy_delay if slot.delay is None else slot.delay, slot.jitter)
            for name, slot in download_slots(settings).items()
            if slot.delay is not None or scrapy_delay
        }
        return implied | {"slots": Entry(slots, "DOWNLOAD_SLOTS")}

    def differences(self, settings: BaseSettings) -> Iterator[str]:
        parts = []
        if self.rate:
            unit = "second" if self.requests_per_sec else "minute"
            burst = f" (burst {self.burst_size})" if self.burst_size > 1 else ""
            parts.append(f"{self.requests_per_sec or self.requests_per_minute:g} a {unit}{burst}")
        if self.min_delay and self.scrapy_jitter is None:
            parts.append(f"{written_duration(self.min_delay)} apart")
        if quota := self.quota:
            period = (
                f"in any {written_duration(quota.window)}" if quota.window else f"per {quota.per} ({quota.timezone})"
            )
            parts.append(f"{quota.requests} {period}")
        if parts:
            yield f"{', '.join(parts)}, for each host"
        if 0 < (delay := settings.getfloat("DOWNLOAD_DELAY")) != self.min_delay:
            yield f"DOWNLOAD_DELAY ({written_duration(delay)}) is overridden"

    def limits(self, host: str) -> dict[str, Any]:
        names = [
            name
            for name in Pacing.model_fields
            if name in self.model_fields_set or (name == "burst_size" and self.rate)
        ]
        limits = {name: getattr(self, name) for name in names}
        if slot := self.of_slot(host):
            return limits | {"slots": slot[0]}
        return limits | {"scrapy_jitter": self.scrapy_jitter} if self.scrapy_jitter else limits


class RateLimit(Layer[RateLimitOptions]):
    """Paces each host, by any mix of the three. With no limit given, it allows one request a second."""

    section = "ratelimit"
    switchable = True

    def __init__(self, requests_per_sec: float | None = None, *values: Any, **options: Any) -> None:
        super().__init__(requests_per_sec, *values, **options)
        # In code, a limit that is named and empty means no limit.
        if requests_per_sec is None and options.keys() & _LIMITS:
            self.options = self.options.model_copy(update={"requests_per_sec": None})

    def limit(self, limits: Limits, options: RateLimitOptions) -> None:
        lane = limits.lane
        slot = options.of_slot(lane.host, lane.slot) if options.slots else None
        if (slot or options.scrapy_jitter is not None) and "delay" not in limits.slot_overrides:
            delay, jitter = slot or (options.min_delay, options.scrapy_jitter or 0.0)
            limits.on_slot().space(delay * (1 - jitter), delay * (1 + jitter))
        # A host's entry in DOWNLOAD_SLOTS refines its delay, but a slot of another name never lifts it.
        own_delay = options.scrapy_jitter is None and (slot is None or lane.slot is not None)
        limits.on_domain().pace(options, with_delay=own_delay)
        if limits.max_wait is None:
            limits.max_wait = options.max_wait

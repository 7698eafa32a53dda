"""A cap on requests in flight."""

from typing import Any

from foxmw.config.schema import DEFAULTS, ConcurrencyOptions, Config
from foxmw.limits import Limits
from foxmw.middleware.layer import Layer


class Concurrency(Layer[ConcurrencyOptions]):
    """At most `per_domain` requests in flight to each host; 0 is no cap."""

    section = "concurrency"

    def __init__(self, per_domain: int = DEFAULTS.concurrency.per_domain, **options: Any) -> None:
        super().__init__(per_domain=per_domain, **options)
        self._slots: dict[str, int] = {}

    def configure(self, config: Config) -> None:
        super().configure(config)
        self._slots = {name: s.concurrency for name, s in config.slots.items() if s.concurrency is not None}

    def limit(self, limits: Limits, options: ConcurrencyOptions) -> None:
        lane = limits.lane
        slot_cap = self._slots.get(lane.slot or lane.host)
        if slot_cap is not None or options.from_scrapy:
            limits.on_slot().cap(options.per_domain if slot_cap is None else slot_cap)
        # A host's entry in DOWNLOAD_SLOTS refines its cap, but a slot of another name never lifts it.
        if not options.from_scrapy and (slot_cap is None or lane.slot):
            limits.on_domain().cap(options.per_domain)

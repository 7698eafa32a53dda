"""A cap on requests in flight."""

from collections.abc import Iterator
from typing import Any

from pydantic import Field
from scrapy.settings import BaseSettings

from foxmw.config.entries import Entry, Tree
from foxmw.config.options import LayerOptions, Stock
from foxmw.config.scrapy_settings import download_slots, setting
from foxmw.config.section import Derived
from foxmw.config.values import Count
from foxmw.layer import Layer
from foxmw.limits import Limits
from foxmw.middleware.download_slots import BySlot

_PER_DOMAIN, _PER_IP = "CONCURRENT_REQUESTS_PER_DOMAIN", "CONCURRENT_REQUESTS_PER_IP"


class ConcurrencyOptions(BySlot, LayerOptions):
    per_domain: Count = Field(2, description="Requests in flight to one host; 0 is no cap.")
    from_scrapy: Derived[bool] = False
    """The cap is Scrapy's setting, which counts by download slot."""

    settings = {_PER_DOMAIN: "per_domain", _PER_IP: "per_domain"}
    replaces = Stock(overridden_by=("DOWNLOADER",), needed_by=("scrapy_zyte_api",))
    replaces_slots = True

    @classmethod
    def carried(cls, settings: BaseSettings) -> Iterator[tuple[str, str, Any]]:
        return ((name, option, cap) for name, option, cap in super().carried(settings) if cap or name != _PER_IP)

    @classmethod
    def implied(cls, given: Tree | None, settings: BaseSettings | None) -> Tree:
        if settings is None:
            return {}
        # With no section at all, even Scrapy's default cap stays.
        implied = {"per_domain": setting(settings, _PER_DOMAIN, int)} if given is None else {}
        if cap := (given or implied).get("per_domain"):
            implied |= {
                "from_scrapy": cap._replace(value=cap.from_scrapy),
                "by_domain": cap._replace(value=cap.by_domain),
            }
        caps = {
            name: slot.concurrency for name, slot in download_slots(settings).items() if slot.concurrency is not None
        }
        return implied | {"slots": Entry(caps, "DOWNLOAD_SLOTS")}

    def differences(self, settings: BaseSettings) -> Iterator[str]:
        if not self.from_scrapy and self.per_domain != (stock := settings.getint(_PER_DOMAIN)):
            yield f"{self.per_domain or 'any number'} in flight to each host (Scrapy: {stock})"

    def limits(self, host: str) -> dict[str, Any]:
        cap = self.of_slot(host)
        return {"per_domain": self.per_domain} if cap is None else {"slots": cap}


class Concurrency(Layer[ConcurrencyOptions]):
    """At most `per_domain` requests in flight to each host; 0 is no cap."""

    section = "concurrency"
    switchable = True

    def limit(self, limits: Limits, options: ConcurrencyOptions) -> None:
        lane = limits.lane
        slot_cap = options.of_slot(lane.host, lane.slot) if options.slots else None
        if (slot_cap is not None or options.from_scrapy) and "concurrency" not in limits.slot_overrides:
            limits.on_slot().cap(options.per_domain if slot_cap is None else slot_cap)
        # A host's entry in DOWNLOAD_SLOTS refines its cap, but a slot of another name never lifts it.
        if not options.from_scrapy and (slot_cap is None or lane.slot):
            limits.on_domain().cap(options.per_domain)

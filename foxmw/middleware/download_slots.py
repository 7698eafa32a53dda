"""The options that layers have in common if Scrapy's DOWNLOAD_SLOTS refines them."""

from typing import Any

from foxmw.config.section import Derived, Section


class BySlot(Section):
    slots: Derived[dict[str, Any]] = {}
    """The limit of each entry in DOWNLOAD_SLOTS that has its own."""
    by_domain: Derived[bool] = False
    """The layer's limit is from `domains`, which wins over a host's entry in DOWNLOAD_SLOTS."""

    def of_slot(self, host: str, slot: str | None = None) -> Any:
        """The limit of the request's entry in DOWNLOAD_SLOTS, if it has one."""
        return self.slots.get(slot or host) if slot or not self.by_domain else None

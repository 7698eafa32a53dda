"""A map that forgets idle entries, so that memory stays flat over any number of hosts."""

from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from foxmw.clock import Clock


class Forgettable(Protocol):
    def binds(self, now: float) -> bool:
        """Whether forgetting this would change a decision."""


V = TypeVar("V", bound=Forgettable)


class IdleMap(Generic[V]):
    """Creates entries on demand. Keeps all that still bind, and at least the `keep` most recently used."""

    def __init__(self, create: Callable[[str], V], clock: Clock, keep: int = 10_000) -> None:
        self._create, self._clock, self._keep = create, clock, keep
        self._sweep_at = 2 * keep
        self.entries: dict[str, V] = {}

    def __getitem__(self, key: str) -> V:
        # Taking the entry out and putting it back keeps the dict in order of use.
        entry = self.entries.pop(key, None)
        if entry is None:
            if len(self.entries) >= self._sweep_at:
                self._sweep()
            entry = self._create(key)
        self.entries[key] = entry
        return entry

    def _sweep(self) -> None:
        now = self._clock.now()
        for key in list(self.entries)[: -self._keep]:
            if not self.entries[key].binds(now):
                del self.entries[key]
        self._sweep_at = max(2 * self._keep, len(self.entries) * 3 // 2)

"""Marks that last no longer than the process."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from foxmw.middleware.deltafetch.stores.store import Summary


class Memory:
    """What memory stores share, as SQLite stores share a file."""

    def __init__(self) -> None:
        self.marks: defaultdict[str, dict[bytes, bytes]] = defaultdict(dict)
        self.listings: defaultdict[str, set[str]] = defaultdict(set)


class MemoryStore:
    def __init__(self, memory: Memory) -> None:
        self._marks, self._listings = memory.marks, memory.listings
        self._pending: defaultdict[str, dict[bytes, bytes]] = defaultdict(dict)

    async def summary(self, spider: str) -> Summary:
        return Summary(bool(self._marks[spider]), frozenset(self._listings[spider]))

    async def get(self, spider: str, keys: Collection[bytes]) -> dict[bytes, bytes]:
        marks = self._marks[spider]
        return {key: marks[key] for key in keys if key in marks}

    async def put(self, spider: str, marks: Mapping[bytes, bytes]) -> None:
        self._marks[spider].update(marks)

    async def stage(self, spider: str, marks: Mapping[bytes, bytes]) -> None:
        self._pending[spider].update(marks)

    async def commit(self, spider: str) -> None:
        self._marks[spider].update(self._pending.pop(spider, {}))

    async def add_listings(self, spider: str, callbacks: Collection[str]) -> None:
        self._listings[spider].update(callbacks)

    async def counts(self) -> dict[str, int]:
        return {spider: len(marks) for spider, marks in self._marks.items() if marks}

    async def forget(self, spider: str, prefix: bytes) -> list[bytes]:
        marks = self._marks[spider]
        return [marks.pop(key) for key in list(marks) if key.startswith(prefix)]

    async def clear(self, spider: str) -> None:
        self._marks.pop(spider, None)
        self._listings.pop(spider, None)

    async def close(self) -> None:
        self._pending.clear()

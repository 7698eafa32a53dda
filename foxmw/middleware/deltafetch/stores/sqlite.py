"""Marks in one SQLite file, which any number of processes may share."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

from foxmw.middleware.deltafetch.stores.database import Database
from foxmw.middleware.deltafetch.stores.store import Summary

T = TypeVar("T")

FILE_NAME = "marks.sqlite3"
# Many rows go in one statement, since the thread waits for the GIL after each. Old SQLites take 999 values.
ROWS_A_STATEMENT = 450
# Other processes wait for the write lock no longer than this many rows take.
ROWS_A_COMMIT = 10_000
_SPIDER = "(SELECT id FROM spiders WHERE name = ?1)"
_NEXT_PENDING = f"FROM pending WHERE spider = ?1 ORDER BY key LIMIT {ROWS_A_COMMIT}"


class SqliteStore:
    def __init__(self, folder: Path) -> None:
        self._database = Database(folder / FILE_NAME)
        self._run = self._database.run
        self._registered: set[str] = set()

    async def summary(self, spider: str) -> Summary:
        marks = await self._run(f"SELECT 1 FROM marks WHERE spider = {_SPIDER} LIMIT 1", spider)
        listings = await self._run(f"SELECT callback FROM listings WHERE spider = {_SPIDER}", spider)
        return Summary(bool(marks), frozenset(callback for (callback,) in listings))

    async def get(self, spider: str, keys: Collection[bytes]) -> dict[bytes, bytes]:
        found: dict[bytes, bytes] = {}
        for some in _batches(keys):
            query = f"SELECT key, mark FROM marks WHERE spider = {_SPIDER} AND key IN ({_times('?', some)})"
            found.update(await self._run(query, spider, *some))
        return found

    async def put(self, spider: str, marks: Mapping[bytes, bytes]) -> None:
        await self._register(spider)
        await self._insert(f"REPLACE INTO marks SELECT {_SPIDER}", spider, marks)

    async def stage(self, spider: str, marks: Mapping[bytes, bytes]) -> None:
        await self._insert("REPLACE INTO pending SELECT ?1", spider, marks)

    async def commit(self, spider: str) -> None:
        # In steps: every pending mark is safe by now, so it does no harm if only some become final.
        while last := (await self._run(f"SELECT max(key) FROM (SELECT key {_NEXT_PENDING})", spider))[0][0]:
            await self._register(spider)
            await self._run(f"REPLACE INTO marks SELECT {_SPIDER}, key, mark {_NEXT_PENDING}", spider)
            await self._run("DELETE FROM pending WHERE spider = ? AND key <= ?", spider, last)

    async def add_listings(self, spider: str, callbacks: Collection[str]) -> None:
        await self._register(spider)
        for callback in callbacks:
            await self._run(f"REPLACE INTO listings VALUES ({_SPIDER}, ?)", spider, callback)

    async def counts(self) -> dict[str, int]:
        rows = await self._run("SELECT name, (SELECT count(*) FROM marks WHERE spider = id) FROM spiders")
        return {spider: count for spider, count in rows if count}

    async def forget(self, spider: str, prefix: bytes) -> list[bytes]:
        matches = f"FROM marks WHERE spider = {_SPIDER} AND key BETWEEN ? AND ?"
        values = spider, prefix, prefix + b"\xff" * 64
        rows = await self._run(f"SELECT mark {matches}", *values)
        await self._run(f"DELETE {matches}", *values)
        return [mark for (mark,) in rows]

    async def clear(self, spider: str) -> None:
        # Marks first: without its listings, the last page of one would be skipped.
        for table in ("marks", "listings"):
            await self._run(f"DELETE FROM {table} WHERE spider = {_SPIDER}", spider)

    async def close(self) -> None:
        await self._database.close()

    async def _insert(self, start: str, spider: str, marks: Mapping[bytes, bytes]) -> None:
        for some in _batches(marks.items()):
            await self._run(f"{start}, * FROM (VALUES {_times('(?, ?)', some)})", spider, *chain.from_iterable(some))

    async def _register(self, spider: str) -> None:
        if spider not in self._registered:
            await self._run("INSERT OR IGNORE INTO spiders (name) VALUES (?)", spider)
            self._registered.add(spider)


def _batches(rows: Iterable[T]) -> Iterator[list[T]]:
    remaining = iter(rows)
    while some := list(islice(remaining, ROWS_A_STATEMENT)):
        yield some


def _times(placeholder: str, rows: Collection[object]) -> str:
    return ", ".join([placeholder] * len(rows))

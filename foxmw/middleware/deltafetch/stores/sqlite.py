"""Marks in one SQLite file, which any number of processes may share."""

import asyncio
import sqlite3
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from foxmw.errors import StateError
from foxmw.middleware.deltafetch.stores.store import Summary
from foxmw.state.database import DAMAGE, code_of, connect, in_batches

FILE_NAME, TAG, VERSION = "marks.sqlite3", b"fxmw", 1
LOCK_WAIT = 30.0
# Other processes wait for the write lock no longer than this many rows take.
ROWS_A_COMMIT = 10_000
_SPIDER = "(SELECT id FROM spiders WHERE name = ?1)"
_NEXT_PENDING = f"FROM pending WHERE spider = ?1 ORDER BY key LIMIT {ROWS_A_COMMIT}"
_TABLES = (
    "TABLE spiders (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE)",
    "TABLE listings (spider INTEGER, callback TEXT, PRIMARY KEY (spider, callback))",
    "TABLE marks (spider INTEGER, key BLOB, mark BLOB, PRIMARY KEY (spider, key)) WITHOUT ROWID",
)
_SETUP = f"""
    -- A power cut may cost the last marks, which only means that their pages are fetched again.
    PRAGMA synchronous = NORMAL;
    -- 8 MB holds the inner pages of ten million marks, so that a look-up reads only one page.
    PRAGMA cache_size = -8000;
    -- Pending marks are in a private file without a name, so a killed run leaves nothing behind.
    PRAGMA temp_store = FILE;
    CREATE TEMP TABLE pending (spider TEXT, key BLOB, mark BLOB, PRIMARY KEY (spider, key)) WITHOUT ROWID;
    -- A write, so that a full disk or a read-only file is known before the first request.
    PRAGMA user_version = {VERSION};
"""


class SqliteStore:
    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE_NAME
        try:
            self._connection = connect(self._path, TAG, VERSION, _TABLES, lock_wait=LOCK_WAIT, wal=True, setup=_SETUP)
        except (sqlite3.Error, OSError) as error:
            raise self._error(error) from error
        self._thread = ThreadPoolExecutor(1, "foxmw-marks")
        self._damage: sqlite3.Error | None = None
        self._registered: set[str] = set()

    async def summary(self, spider: str) -> Summary:
        marks = await self._run(f"SELECT 1 FROM marks WHERE spider = {_SPIDER} LIMIT 1", spider)
        listings = await self._run(f"SELECT callback FROM listings WHERE spider = {_SPIDER}", spider)
        return Summary(bool(marks), frozenset(callback for (callback,) in listings))

    async def get(self, spider: str, keys: Collection[bytes]) -> dict[bytes, bytes]:
        found: dict[bytes, bytes] = {}
        for listed, values in in_batches([*zip(keys)]):
            query = f"SELECT key, mark FROM marks WHERE spider = {_SPIDER} AND key IN ({listed})"
            found.update(await self._run(query, spider, *values))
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
        # Marks go first: with marks but no listings, the last page of a listing would be skipped.
        for table in ("marks", "listings"):
            await self._run(f"DELETE FROM {table} WHERE spider = {_SPIDER}", spider)

    async def close(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._connection.close)
        self._thread.shutdown(wait=False)

    async def _run(self, statement: str, *values: object) -> list[Any]:
        """Runs one statement in the store's thread, as its own transaction, and returns its rows."""
        if self._damage:
            raise self._error(self._damage)
        try:
            return await asyncio.get_running_loop().run_in_executor(
                self._thread, lambda: self._connection.execute(statement, values).fetchall()
            )
        except sqlite3.Error as error:
            if code_of(error) in DAMAGE:
                self._damage = error
            raise self._error(error) from error

    def _error(self, cause: Exception) -> StateError:
        return StateError(f"Cannot use the marks in {self._path}: {cause}")

    async def _insert(self, start: str, spider: str, marks: Mapping[bytes, bytes]) -> None:
        for rows, values in in_batches([*marks.items()]):
            await self._run(f"{start}, * FROM (VALUES {rows})", spider, *values)

    async def _register(self, spider: str) -> None:
        if spider not in self._registered:
            await self._run("INSERT OR IGNORE INTO spiders (name) VALUES (?)", spider)
            self._registered.add(spider)

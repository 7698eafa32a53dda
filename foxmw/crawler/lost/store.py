"""The list of a spider's lost requests: a SQLite file that its runs share, used from one thread."""

import asyncio
import logging
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from uuid import uuid4

from foxmw.errors import StateError
from foxmw.state.autosave import Autosave
from foxmw.state.database import connect, in_batches
from foxmw.state.files import file_name

logger = logging.getLogger(__name__)

T = TypeVar("T")

VERSION = 1
KEPT_FOR = 30 * 86400
PAUSE = 0.1
"""Seconds between two writes."""
_TABLES = (
    "TABLE lost (time REAL, key BLOB UNIQUE, method TEXT, url TEXT, reason TEXT, detail TEXT, job TEXT, request BLOB, "
    "recovered_by TEXT)",
    "INDEX by_time ON lost (time, key)",
    "INDEX recovered ON lost (recovered_by) WHERE recovered_by IS NOT NULL",
)

Position = tuple[float, bytes]
"""The time and the key of an entry."""
START: Position = (0.0, b"")


class LostEntry(NamedTuple):
    time: float
    key: bytes
    method: str
    url: str
    reason: str
    detail: str
    job: str | None
    """The id of the job that lost it."""
    request: bytes | None
    """None if it cannot be stored."""


def list_path(state_dir: Path, spider: str) -> Path:
    return state_dir / "lost" / file_name(spider, ".sqlite3")


class LostFile:
    """Every method blocks, and raises StateError. The file is created by the first entry."""

    def __init__(self, path: Path, now: float) -> None:
        self.path, self._oldest = path, now - KEPT_FOR
        self._connection: sqlite3.Connection | None = None

    def read(self, after: Position, limit: int, job: str | None = None) -> list[LostEntry]:
        """The oldest entries after a position: those of one job, or all."""
        query = (
            f"SELECT {', '.join(LostEntry._fields)} FROM lost WHERE (time, key) > (?, ?) AND (?3 IS NULL OR job = ?3) "
            "ORDER BY time, key LIMIT ?"
        )
        return [LostEntry(*row) for row in self._run(query, *max(after, (self._oldest, b"")), job, limit)]

    def __iter__(self) -> Iterator[LostEntry]:
        # In parts, since a crawl cannot write while a query is open.
        position = START
        while entries := self.read(position, 1000):
            yield from entries
            position = entries[-1][:2]

    def write(self, lost: Sequence[LostEntry], recovered: Sequence[bytes], run: str) -> None:
        """Adds entries, and notes those that `run` has recovered."""
        if not (lost or recovered):
            return
        self._run("BEGIN IMMEDIATE", creates=bool(lost))
        for rows, values in in_batches(lost):
            self._run(f"REPLACE INTO lost SELECT *, NULL FROM (VALUES {rows})", *values)
        for keys, values in in_batches([*zip(recovered)]):
            self._run(f"UPDATE lost SET recovered_by = ? WHERE key IN ({keys})", run, *values)
        self._run("COMMIT")

    def remove_recovered(self, run: str) -> None:
        self._run("DELETE FROM lost WHERE recovered_by = ?", run)

    def remove_old(self) -> None:
        self._run("DELETE FROM lost WHERE time < ?", self._oldest)

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _run(self, statement: str, *values: object, creates: bool = False) -> list[Any]:
        try:
            if self._connection is None:
                if statement == "COMMIT" or not (creates or self.path.exists()):
                    return []
                self._connection = connect(self.path, b"fxls", VERSION, _TABLES, lock_wait=30)
            return self._connection.execute(statement, values).fetchall()
        except (sqlite3.Error, OSError) as error:
            self.close()
            raise StateError(f"Cannot use the list of lost requests in {self.path}: {error}") from error


class LostRequests:
    """A crawl's use of the file. The constructor blocks. An error costs one warning, and never the crawl."""

    def __init__(self, path: Path, now: float) -> None:
        self._file, self._run = LostFile(path, now), uuid4().hex
        self._thread = ThreadPoolExecutor(1, "foxmw-lost")
        self._changes: dict[bytes, LostEntry | None] = {}
        self._autosave = Autosave(self.flush, PAUSE)
        self.has_failed = False
        self._guarded(self._file.remove_old)
        self.has_entries = bool(self._guarded(self._file.read, START, 1))

    def add(self, entry: LostEntry) -> None:
        self.has_entries = True
        self._change(entry.key, entry)

    def recover(self, key: bytes) -> None:
        """The entry, if there is one, leaves the list at the next `commit`."""
        self._change(key, None)

    async def read(self, after: Position, limit: int, job: str | None) -> list[LostEntry]:
        return await self._call(self._file.read, after, limit, job) or []

    async def flush(self) -> bool:
        """Says whether every change so far is in the file."""
        changes, self._changes = self._changes, {}
        lost, recovered = list(filter(None, changes.values())), [key for key, entry in changes.items() if not entry]
        # Even with no changes, this waits for those that the thread is writing.
        await self._call(self._file.write, lost, recovered, self._run)
        return not self.has_failed

    async def commit(self) -> None:
        if self.has_entries:
            await self.flush()
            await self._call(self._file.remove_recovered, self._run)

    async def close(self) -> None:
        await self._autosave.close()
        await self._call(self._file.close)
        self._thread.shutdown(wait=False)

    def _change(self, key: bytes, entry: LostEntry | None) -> None:
        self._changes[key] = entry
        self._autosave.changed()

    async def _call(self, method: Callable[..., T], *arguments: object) -> T | None:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._guarded, method, *arguments)

    def _guarded(self, method: Callable[..., T], *arguments: object) -> T | None:
        try:
            return method(*arguments)
        except StateError as error:
            if not self.has_failed:
                logger.warning("%s. Lost requests are still counted.", error)
            self.has_failed = True
            return None

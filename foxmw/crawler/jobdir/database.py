"""The job's SQLite file.

One transaction is always open, so whatever changed between two commits is saved together or not at all. Statements
run on the event loop, since Scrapy's queue and dupefilter must answer at once, and they only touch SQLite's cache or
the system's. Waiting for the disk is left to a thread, but for a few pages each time that the log starts over.
"""

import asyncio
import json
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any
from uuid import uuid4

from foxmw.errors import StateError
from foxmw.state.database import code_of, connect
from foxmw.state.keyset import KeySet

FILE_NAME = "job.sqlite3"
VERSION = 1
RECENT_KEYS = 20_000
"""A site repeats its menu on every page, so this many keys of a set are also kept in memory."""
LOG_PAGES = 8000
"""The size at which SQLite's log of commits starts over."""
_TABLES = (
    "TABLE requests (id INTEGER PRIMARY KEY, state INTEGER, lane TEXT, priority INTEGER, turn INTEGER, request BLOB)",
    "INDEX queue ON requests (state, lane, priority, turn)",
    "TABLE keys (name TEXT, key BLOB, PRIMARY KEY (name, key)) WITHOUT ROWID",
    "TABLE notes (name TEXT PRIMARY KEY, value TEXT)",
)
_SETUP = "PRAGMA synchronous = NORMAL; PRAGMA cache_size = -8000; PRAGMA wal_autocheckpoint = 0"
_COPY_LOG = "PRAGMA wal_checkpoint(PASSIVE)"


class JobDatabase:
    """The constructor blocks. After an error it stays as last committed, and statements do nothing."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME
        self.error: StateError | None = None
        self.on_error: Callable[[StateError], None] = _raise
        self.new_keys: list[tuple[StoredKeys, bytes]] = []
        """Those added since the last commit or queued request, each with its set."""
        try:
            self._connection = connect(self.path, b"fxjb", VERSION, _TABLES, lock_wait=0.5, wal=True, setup=_SETUP)
        except (sqlite3.Error, OSError) as error:
            raise self._named(error) from error
        self._cursor = self._connection.cursor()
        self.run("BEGIN IMMEDIATE")
        self.resumed = self.value("id") is not None
        self.was_killed = bool(self.value("running"))
        """Whether the last run ended without a close."""
        self.id: str = self.value("id") or uuid4().hex
        self.set_value("id", self.id)

    def run(self, statement: str, *values: object) -> list[Any]:
        if self.error is None:
            try:
                return self._cursor.execute(statement, values).fetchall()
            except sqlite3.Error as error:
                self._fail(error)
        return []

    def run_for_each(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        if self.error is None:
            try:
                self._cursor.executemany(statement, rows)
            except sqlite3.Error as error:
                self._fail(error)

    def value(self, name: str) -> Any:
        """A small piece of the job's state, stored as JSON under a name. None if there is none."""
        rows = self.run("SELECT value FROM notes WHERE name = ?", name)
        return json.loads(rows[0][0]) if rows else None

    def values(self, prefix: str) -> dict[str, Any]:
        rows = self.run("SELECT name, value FROM notes WHERE instr(name, ?) = 1", prefix)
        return {name.removeprefix(prefix): json.loads(value) for name, value in rows}

    def set_value(self, name: str, value: object) -> None:
        self.run("REPLACE INTO notes VALUES (?, ?)", name, json.dumps(value))

    def key_set(self, name: str, *, at_once: bool = False) -> "StoredKeys":
        return StoredKeys(self, name, at_once)

    def changed(self) -> bool:
        """Whether the last statement changed a row."""
        return self._cursor.rowcount > 0

    def commit(self) -> None:
        self._begin_again("COMMIT")

    def roll_back(self) -> None:
        self._begin_again("ROLLBACK")

    def _begin_again(self, *statements: str) -> None:
        self.new_keys.clear()
        # At once, since the lock keeps a second crawl out of the job.
        for statement in (*statements, "BEGIN IMMEDIATE"):
            self.run(statement)

    async def sync(self) -> None:
        """Copies the commits from the log into the file."""

        def copy() -> int:
            with closing(sqlite3.connect(self.path)) as connection:
                return int(connection.execute(_COPY_LOG).fetchone()[1])

        try:
            pages = await asyncio.to_thread(copy)
        except sqlite3.Error as error:
            self._fail(error)
            return
        if pages > LOG_PAGES:
            # The log starts over only if all is copied between two transactions, and the crawl has gone on meanwhile.
            self._begin_again("COMMIT", _COPY_LOG)

    async def close(self) -> None:
        self.run("COMMIT")
        self.error = self.error or self._named("it is closed")
        await asyncio.to_thread(self._connection.close)

    def _fail(self, cause: sqlite3.Error) -> None:
        if self.error is None:
            self.error = self._named(cause)
            self._connection.close()
            self.on_error(self.error)

    def _named(self, cause: object) -> StateError:
        is_busy = code_of(cause) == sqlite3.SQLITE_BUSY
        return StateError(f"Cannot use the job in {self.path}: {'another crawl is running it' if is_busy else cause}")


class StoredKeys:
    """A set of 16-byte keys in the job. It takes no more memory as it grows, and no time to open."""

    def __init__(self, database: JobDatabase, name: str, at_once: bool) -> None:
        self._database, self._name, self._at_once = database, name, at_once
        self._recent: set[bytes] = set()
        self._unsaved = KeySet()

    def __contains__(self, key: bytes) -> bool:
        if key in self._recent:
            return True
        found = key in self._unsaved or bool(
            self._database.run("SELECT 1 FROM keys WHERE name = ? AND key = ?", self._name, key)
        )
        if found:
            self._remember(key)
        return found

    def add(self, key: bytes) -> bool:
        if key in self._recent or key in self._unsaved:
            return False
        self._remember(key)
        self._database.run("INSERT OR IGNORE INTO keys VALUES (?, ?)", self._name, key)
        if self._database.error:
            return self._unsaved.add(key)
        if is_new := self._database.changed():
            self._database.new_keys.append((self, key))
            if self._at_once:
                self._database.commit()
        return is_new

    def keep_for_this_run(self, key: bytes) -> None:
        self._database.run("DELETE FROM keys WHERE name = ? AND key = ?", self._name, key)
        self._unsaved.add(key)

    def clear(self) -> None:
        self._database.run("DELETE FROM keys WHERE name = ?", self._name)
        self._recent.clear()

    def _remember(self, key: bytes) -> None:
        if len(self._recent) >= RECENT_KEYS:
            self._recent.clear()
        self._recent.add(key)


def _raise(error: StateError) -> None:
    raise error

"""The SQLite file of marks: its format, its checks, and the thread that uses it."""

import asyncio
import sqlite3
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from foxmw.errors import StateError

VERSION = 1
APPLICATION_ID = int.from_bytes(b"fxmw")
LOCK_WAIT = 30.0
_SMALLEST_FILE = 512
_MARK_COLUMNS = "key BLOB, mark BLOB, PRIMARY KEY (spider, key)"
_TABLES = (
    "TABLE IF NOT EXISTS spiders (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE)",
    "TABLE IF NOT EXISTS listings (spider INTEGER, callback TEXT, PRIMARY KEY (spider, callback))",
    f"TABLE IF NOT EXISTS marks (spider INTEGER, {_MARK_COLUMNS}) WITHOUT ROWID",
    # A temporary table is in a private file without a name, so a killed run leaves nothing behind.
    f"TEMP TABLE pending (spider TEXT, {_MARK_COLUMNS}) WITHOUT ROWID",
)


class Database:
    """Building one blocks. It creates the file, or checks it before anything is written."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._damage: sqlite3.Error | None = None
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(path, timeout=LOCK_WAIT, isolation_level=None, check_same_thread=False)
            try:
                self._check()
                self._prepare()
            except BaseException:
                self._connection.close()
                raise
        except (sqlite3.Error, OSError) as error:
            raise self._error(error) from error
        self._thread = ThreadPoolExecutor(1, "foxmw-marks")

    async def run(self, statement: str, *values: object) -> list[Any]:
        """Runs one statement, as its own transaction, and returns its rows."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._run, statement, values)

    async def close(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._connection.close)
        self._thread.shutdown(wait=False)

    def _run(self, statement: str, values: Sequence[object]) -> list[Any]:
        if self._damage:
            raise self._error(self._damage)
        try:
            return self._connection.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            if _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                self._damage = error  # Writing on could destroy what can still be recovered.
            raise self._error(error) from error

    def _check(self) -> None:
        application, version, tables = self._connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        # SQLite takes a file of one byte for an empty one.
        is_new = not (application or version or tables or 0 < self.path.stat().st_size < _SMALLEST_FILE)
        if application != APPLICATION_ID and not is_new:
            raise self._error("it is not a file of foxmw's marks")
        if version > VERSION:
            raise self._error(f"a newer foxmw wrote it (format {version}; this one reads {VERSION})")

    def _prepare(self) -> None:
        execute = self._connection.execute
        self._use_wal()
        # A power cut may cost the last marks, which only means that their pages are fetched again.
        execute("PRAGMA synchronous = NORMAL")
        execute("PRAGMA temp_store = FILE")
        # 8 MB holds the inner pages of ten million marks, so that a look-up reads only one page.
        execute("PRAGMA cache_size = -8000")
        # This writes at every start, so a full disk or a read-only file is known before the first request.
        execute("BEGIN IMMEDIATE")
        for table in _TABLES:
            execute(f"CREATE {table}")
        execute(f"PRAGMA application_id = {APPLICATION_ID}")
        execute(f"PRAGMA user_version = {VERSION}")
        execute("COMMIT")

    def _use_wal(self) -> None:
        """Lets readers go on beside a writer. SQLite does not wait for this lock as it does for others."""
        deadline = time.monotonic() + LOCK_WAIT
        while True:
            try:
                self._connection.execute("PRAGMA journal_mode = WAL")
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
            else:
                return

    def _error(self, cause: object) -> StateError:
        return StateError(f"Cannot use the marks in {self.path}: {cause}")


def _code(error: sqlite3.Error) -> int:
    """The primary result code; 0 for errors that Python raises itself."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF

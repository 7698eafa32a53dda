"""Connections to the SQLite files under `state_dir`."""

import sqlite3
import time
from collections.abc import Iterable
from pathlib import Path

LOCK_WAIT = 30.0
_SMALLEST_FILE = 512


def connect(
    path: Path, application_id: int, version: int, statements: Iterable[str], *, verify: bool = False
) -> sqlite3.Connection:
    """Creates the file, or checks it before anything is written, and runs `statements` in one transaction.

    `verify` reads the whole file for damage. It blocks, and raises `sqlite3.Error` or `OSError`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    connection = sqlite3.connect(path, timeout=LOCK_WAIT, isolation_level=None, check_same_thread=False)
    try:
        _check(connection, path, application_id, version)
        if verify and (verdict := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(f"it is damaged ({' '.join(verdict.split())})")
        _use_wal(connection)
        # This writes at every start, so a full disk or a read-only file is known before the first request.
        marks = f"PRAGMA application_id = {application_id}", f"PRAGMA user_version = {version}"
        for statement in ("PRAGMA synchronous = NORMAL", "BEGIN IMMEDIATE", *statements, *marks, "COMMIT"):
            connection.execute(statement)
    except BaseException:
        connection.close()
        raise
    return connection


def code_of(error: sqlite3.Error) -> int:
    """The primary result code; 0 for errors that Python raises itself."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _check(connection: sqlite3.Connection, path: Path, application_id: int, version: int) -> None:
    found_id, found_version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    # SQLite takes a file of one byte for an empty one.
    is_new = not (found_id or found_version or tables or 0 < path.stat().st_size < _SMALLEST_FILE)
    if found_id != application_id and not is_new:
        raise sqlite3.DatabaseError("it is not a file of foxmw's")
    if found_version > version:
        raise sqlite3.DatabaseError(f"a newer foxmw wrote it (format {found_version}; this one reads {version})")


def _use_wal(connection: sqlite3.Connection) -> None:
    """Lets readers go on beside a writer. SQLite does not wait for this lock as it does for others."""
    deadline = time.monotonic() + LOCK_WAIT
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if code_of(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
        else:
            return

"""Opens foxmw's SQLite files."""

import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
"""After one of these result codes, writing on could destroy what can still be recovered."""
# Old SQLites take 999 values in a statement. This leaves room for a few besides those of the rows.
_MAX_VALUES = 990


def connect(
    path: Path, tag: bytes, version: int, tables: Iterable[str], *, lock_wait: float, wal: bool = False, setup: str = ""
) -> sqlite3.Connection:
    """Creates a file that only its owner can read, or checks one. The four bytes of `tag` name its format.

    `wal` lets readers go on beside a writer. The script `setup` runs last, once the file has passed the check.
    It blocks, and raises OSError or sqlite3.Error. Each statement is its own transaction, unless one was begun.
    """
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
    connection = sqlite3.connect(path, timeout=lock_wait, isolation_level=None, check_same_thread=False)
    try:
        connection.execute("BEGIN IMMEDIATE")
        found_tag, found_version, has_tables = connection.execute(
            "SELECT *, EXISTS (SELECT 1 FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        # SQLite takes a file of one byte for an empty one.
        if not (found_tag or found_version or has_tables or path.stat().st_size == 1):
            for table in tables:
                connection.execute(f"CREATE {table}")
            connection.execute(f"PRAGMA application_id = {int.from_bytes(tag)}")
            connection.execute(f"PRAGMA user_version = {version}")
        elif found_tag != int.from_bytes(tag) or found_version < version:
            raise sqlite3.DatabaseError("it is damaged, or holds other data")
        elif found_version > version:
            raise sqlite3.DatabaseError(f"a newer foxmw wrote it (format {found_version}; this one reads {version})")
        connection.execute("COMMIT")
        if wal:
            _use_wal(connection, lock_wait)
        connection.executescript(setup)
    except BaseException:
        connection.close()
        raise
    return connection


def _use_wal(connection: sqlite3.Connection, lock_wait: float) -> None:
    """SQLite does not wait for this lock as it does for others."""
    deadline = time.monotonic() + lock_wait
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if code_of(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
        else:
            return


def in_batches(rows: Sequence[Sequence[object]]) -> Iterator[tuple[str, list[object]]]:
    """Placeholders such as `(?, ?), (?, ?)` with their values, for as few statements as can take the rows.

    That is much faster than `executemany` in a thread, which waits for the GIL after each row.
    """
    width = len(rows[0]) if rows else 1
    for start in range(0, len(rows), size := _MAX_VALUES // width):
        batch = rows[start : start + size]
        yield ", ".join([f"({', '.join('?' * width)})"] * len(batch)), [value for row in batch for value in row]


def code_of(error: object) -> int:
    """The primary result code; 0 for an error that SQLite did not raise."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF

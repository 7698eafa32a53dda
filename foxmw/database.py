"""Opens foxmw's SQLite files."""

import sqlite3
import time
from collections.abc import Iterable
from pathlib import Path


def connect(path: Path, tag: bytes, version: int, tables: Iterable[str], *, lock_wait: float) -> sqlite3.Connection:
    """Creates a file that only its owner can read, or checks one. The four bytes of `tag` name its format.

    It blocks, and raises OSError or sqlite3.Error. Each statement is its own transaction, unless one was begun.
    """
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
    connection = sqlite3.connect(path, timeout=lock_wait, isolation_level=None, check_same_thread=False)
    try:
        connection.execute("BEGIN IMMEDIATE")
        found = connection.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone()
        if found == (0, 0) and not connection.execute("SELECT 1 FROM sqlite_master").fetchall():
            for table in tables:
                connection.execute(f"CREATE {table}")
            connection.execute(f"PRAGMA application_id = {int.from_bytes(tag)}")
            connection.execute(f"PRAGMA user_version = {version}")
        elif found != (int.from_bytes(tag), version):
            raise sqlite3.DatabaseError("it is damaged, or was written by a newer foxmw")
        connection.execute("COMMIT")
    except BaseException:
        connection.close()
        raise
    return connection


def use_wal(connection: sqlite3.Connection, lock_wait: float) -> None:
    """Lets readers go on beside a writer. SQLite does not wait for this lock as it does for others."""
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


def code_of(error: sqlite3.Error) -> int:
    """The primary result code; 0 for errors that Python raises itself."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF

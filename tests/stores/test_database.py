"""The SQLite file when things go wrong, and when processes share it."""

import asyncio
import os
import re
import signal
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from random import Random

import pytest

from foxmw.errors import StateError
from foxmw.middleware.deltafetch.stores.sqlite import FILE_NAME, VERSION, SqliteStore

PRELUDE = """
import asyncio, os, resource, sys
from pathlib import Path
from foxmw.middleware.deltafetch.stores.sqlite import SqliteStore
folder = Path(sys.argv[1])
def put(store, keys):
    asyncio.run(store.stage("s", dict.fromkeys(keys, b"mark")))
    asyncio.run(store.commit("s"))
"""


def in_a_process(code, folder):
    command = [sys.executable, "-c", PRELUDE + code, str(folder)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


def fill(folder, count=3000):
    random, store = Random(1), SqliteStore(folder)
    keys = [random.randbytes(24) for _ in range(count)]
    asyncio.run(store.stage("s", dict.fromkeys(keys, b"mark")))
    asyncio.run(store.commit("s"))
    asyncio.run(store.close())
    return keys


def counts(folder):
    store = SqliteStore(folder)
    try:
        return asyncio.run(store.counts())
    finally:
        asyncio.run(store.close())


def execute(file, statement):
    with closing(sqlite3.connect(file, isolation_level=None)) as connection:
        connection.execute(statement)


def newer(file):
    fill(file.parent)
    execute(file, f"PRAGMA user_version = {VERSION + 1}")


def cut_short(file):
    fill(file.parent)
    os.truncate(file, 20_000)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda file: file.write_text("my notes\n" * 500), "not a database"),
        (lambda file: file.write_text("x"), "holds other data"),
        (lambda file: execute(file, "CREATE TABLE marks (pupil, grade)"), "holds other data"),
        (newer, "a newer foxmw wrote it"),
        (cut_short, "malformed"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_and_kept(tmp_path, spoil, reason):
    file = tmp_path / FILE_NAME
    spoil(file)
    before = file.read_bytes()
    with pytest.raises(StateError, match=f"{re.escape(str(file))}.*{reason}"):
        SqliteStore(tmp_path)
    assert file.read_bytes() == before and list(tmp_path.iterdir()) == [file]


def test_nothing_is_written_once_damage_is_found(tmp_path):
    keys, file = fill(tmp_path), tmp_path / FILE_NAME
    with file.open("r+b") as damaged:
        damaged.seek(40_960)
        damaged.write(b"\xa5" * 4096)
    before, store = file.read_bytes(), SqliteStore(tmp_path)
    for call in (store.get("s", keys), store.add_listings("s", ["parse"]), store.commit("s")):
        with pytest.raises(StateError, match=f"{FILE_NAME}.*malformed"):
            asyncio.run(call)
    asyncio.run(store.close())
    # The first 100 bytes are SQLite's header, in which it counts changes.
    assert file.read_bytes()[100:] == before[100:]


def test_a_run_does_the_same_work_however_many_marks_there_are(tmp_path):
    def steps(count):
        keys, taken = fill(tmp_path / str(count), count), []
        store = SqliteStore(tmp_path / str(count))
        store._connection.set_progress_handler(lambda: taken.append(1), 1)
        for call in (store.summary("s"), store.get("s", keys[:9]), store.stage("s", {b"k": b"m"}), store.commit("s")):
            asyncio.run(call)
        asyncio.run(store.close())
        return len(taken)

    assert steps(5000) < 1.1 * steps(50)


def test_a_state_dir_that_is_a_file_is_named(tmp_path):
    (tmp_path / "state").touch()
    with pytest.raises(StateError, match=f"state/{FILE_NAME}"):
        SqliteStore(tmp_path / "state")


@pytest.mark.parametrize("has_marks", [False, True])
def test_a_read_only_folder_is_known_at_the_start(has_marks):
    # Root may write anywhere, so the process gives that up. It could not even enter pytest's folders then.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if has_marks:
            fill(folder)
        folder.chmod(0o555)
        result = in_a_process("if os.getuid() == 0: os.setuid(65534)\nSqliteStore(folder)", folder)
        folder.chmod(0o700)
    assert f"StateError: Cannot use the marks in {folder / FILE_NAME}" in result.stderr


# Past this limit the kernel refuses a write, as it does on a full disk.
FULL = "resource.setrlimit(resource.RLIMIT_FSIZE, (%d, -1))\n"


@pytest.mark.parametrize(
    "code",
    [
        FULL % 0 + "SqliteStore(folder)",
        "store = SqliteStore(folder)\n" + FULL % 50_000 + "put(store, [os.urandom(24) for _ in range(5000)])",
    ],
    ids=["at the start", "at the commit"],
)
def test_a_full_disk_is_named_and_spoils_nothing(tmp_path, code):
    keys = fill(tmp_path)
    error = f"StateError: Cannot use the marks in {tmp_path / FILE_NAME}"
    assert error in in_a_process(code, tmp_path).stderr
    assert counts(tmp_path) == {"s": len(keys)}


def test_a_killed_process_leaves_nothing_behind_and_harms_no_other(tmp_path):
    living = SqliteStore(tmp_path)
    asyncio.run(living.stage("living", {b"key": b"mark"}))
    code = """
store = SqliteStore(folder)
asyncio.run(store.stage("s", {os.urandom(24): b"mark" for _ in range(100_000)}))
os.kill(os.getpid(), 9)
"""
    assert in_a_process(code, tmp_path).returncode == -signal.SIGKILL
    asyncio.run(living.commit("living"))
    asyncio.run(living.close())
    assert counts(tmp_path) == {"living": 1}
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 100_000


def test_processes_create_and_fill_one_file_at_once(tmp_path):
    code = """
import multiprocessing
def work(together):
    for round in range(15):
        together.wait(60)
        store = SqliteStore(folder / str(round))
        put(store, [os.urandom(24) for _ in range(50)])
        asyncio.run(store.close())
fork = multiprocessing.get_context("fork")
together = fork.Barrier(4)
for _ in range(4):
    fork.Process(target=work, args=[together]).start()
"""
    assert in_a_process(code, tmp_path).stderr == ""
    assert [counts(folder) for folder in tmp_path.iterdir()] == [{"s": 200}] * 15

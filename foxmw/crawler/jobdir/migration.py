"""Moves a job that Scrapy or an earlier foxmw began into the database. A kill at any point loses nothing."""

import json
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from scrapy import Request
from scrapy.pqueues import ScrapyPriorityQueue

from foxmw.crawler.jobdir.database import JobDatabase
from foxmw.crawler.jobdir.requests import StoredRequests
from foxmw.errors import StateError
from foxmw.state.files import failing_as_state_error, write_atomically
from foxmw.state.keyset import KEY_SIZE

MOVED = ["The queue is in foxmw/job.sqlite3, so only foxmw can resume this job"]
"""In place of Scrapy's index of its queues. It refuses to start on this, rather than take the job for finished."""
_KEY_FILES = ("seen", "named")
_KEYS_HEADER = b"foxmw keys v1  \n"


def import_keys(database: JobDatabase) -> None:
    for name in _KEY_FILES:
        if not (path := database.path.with_name(name)).exists():
            continue
        with failing_as_state_error("read", path), path.open("rb") as file:
            if file.read(KEY_SIZE) not in (b"", _KEYS_HEADER):
                raise StateError(f"{path} is damaged, or was written by a newer foxmw")
            # A crash can leave half a key at the end.
            keys = (key for key in iter(partial(file.read, KEY_SIZE), b"") if len(key) == KEY_SIZE)
            database.run_for_each("INSERT OR IGNORE INTO keys VALUES (?, ?)", ((name, key) for key in keys))
            database.commit()
        path.unlink()


def import_queues(
    folder: Path,
    requests: StoredRequests,
    open_queues: Callable[[str, dict[str, list[int]]], list[ScrapyPriorityQueue]],
    push: Callable[[Request], None],
) -> None:
    """`open_queues(folder, index)` opens the lanes of Scrapy's disk queue."""
    database, index_file = requests.database, folder / "active.json"
    copy = database.path.with_name("importing")
    try:
        index = json.loads(index_file.read_bytes()) if index_file.exists() else None
        if not index or index == MOVED:
            return
        if not isinstance(index, dict):
            raise ValueError("it was written with another SCHEDULER_PRIORITY_QUEUE")
        # A run that is killed after the commit leaves the old files, which must not be read twice.
        if database.value("imported") != (stamp := index_file.stat().st_mtime_ns):
            shutil.rmtree(copy, ignore_errors=True)
            # Reading Scrapy's queues empties them.
            shutil.copytree(folder, copy)
            requests.keeps_order = True
            for queue in open_queues(str(copy), index):
                for request in iter(queue.pop, None):
                    push(request)
                queue.close()
            requests.keeps_order, requests.had_requests = False, True
            database.set_value("imported", stamp)
            database.commit()
        write_atomically(index_file, json.dumps(MOVED).encode())
        for lane in filter(Path.is_dir, folder.iterdir()):
            shutil.rmtree(lane)
    except (OSError, ValueError) as error:
        database.roll_back()
        raise StateError(f"Cannot resume the queue in {folder}: {error}") from error
    finally:
        shutil.rmtree(copy, ignore_errors=True)

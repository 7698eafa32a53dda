"""The job's queue. A request that is handed out keeps its row, so the next run has it if this one is killed."""

import logging
from collections.abc import Iterable
from enum import IntEnum

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.utils.misc import load_object

from foxmw.crawler.jobdir.database import JobDatabase
from foxmw.crawler.serialization import dump_request, load_request
from foxmw.monitor.text import safe_line

logger = logging.getLogger(__name__)

# A row's `turn` is its place among the requests of its priority.
# This is added to the turn of a start request, since Scrapy sends those after the others.
_START_TURN = 2**62
# SQLite's integers have 64 bits.
_TOP_PRIORITY = 2**63 - 1
_NEXT = "SELECT id, priority, request FROM requests WHERE state = 0 AND lane = ? ORDER BY priority, turn LIMIT 2"


class State(IntEnum):
    """The next run queues every row again, whatever its state."""

    QUEUED = 0
    TAKEN = 1
    ITEMS_UNSTORED = 2
    """Its callback is done, but a feed or a pipeline holds its items until the close."""
    LINKS_UNSTORED = 3
    """It led to a request that is queued only in memory."""


class StoredRequests:
    """The constructor blocks."""

    def __init__(self, database: JobDatabase, crawler: Crawler, *, commits_each: bool = False) -> None:
        """`commits_each` is for a dupefilter with a file of its own, which may never be ahead of the queue."""
        self.database, self._crawler, self._commits_each = database, crawler, commits_each
        self.taken: dict[Request, int] = {}
        """The rows of the requests that have left the queue and not yet ended."""
        self.unstorable = self.unreadable = 0
        self.keeps_order = False
        """Set while requests are pushed in the order in which they are to go."""
        queue, start_queue = (crawler.settings[f"SCHEDULER_{kind}_QUEUE"] for kind in ("DISK", "START_DISK"))
        self._step, self._start_step = _step_of(queue), start_queue and _step_of(start_queue)
        database.run("UPDATE requests SET state = 0 WHERE state > 0")
        self._last_id: int = database.run("SELECT max(id) FROM requests")[0][0] or 0
        self.had_requests = bool(self._last_id)

    def lanes(self) -> list["StoredLane"]:
        query = "SELECT lane, count(*), min(priority) FROM requests WHERE state = 0 GROUP BY lane"
        return [StoredLane(self, *row) for row in self.database.run(query)]

    def insert(self, lane: str, request: Request) -> int:
        """Gives the priority, of which the least goes first. Raises ValueError if the request cannot be stored."""
        database = self.database
        new_keys, database.new_keys = database.new_keys, []
        try:
            data = dump_request(request, self._crawler.spider)
        except ValueError as error:
            # The request has just been noted as seen, and the next run must let it pass.
            for keys, key in new_keys:
                keys.keep_for_this_run(key)
            self._note_unstorable(request, error)
            raise
        self._last_id = row = self._last_id + 1
        if self.keeps_order:
            turn = row
        elif self._start_step and request.meta.get("is_start_request"):
            turn = _START_TURN + row * self._start_step
        else:
            turn = row * self._step
        priority = max(-_TOP_PRIORITY, min(-request.priority, _TOP_PRIORITY))
        database.run("INSERT INTO requests VALUES (?, 0, ?, ?, ?, ?)", row, lane, priority, turn, data)
        if earlier := self.taken.pop(request, None):
            self.remove([earlier])
        if self._commits_each and not self.keeps_order:
            database.commit()
        return priority

    def take(self, row: int, data: bytes) -> Request | None:
        """None if the request cannot be read. Its row then waits for a run that can."""
        self.database.run("UPDATE requests SET state = 1 WHERE id = ?", row)
        try:
            request = self.load(data)
        except ValueError as error:
            if not self.unreadable:
                logger.error(
                    "A request stays in the job, since it cannot be read (logged once): %s", safe_line(str(error))
                )
            self.unreadable += 1
            return None
        self.taken[request] = row
        return request

    def load(self, data: bytes) -> Request:
        return load_request(data, self._crawler.spider)

    def remove(self, rows: Iterable[int]) -> None:
        self.database.run_for_each("DELETE FROM requests WHERE id = ?", zip(rows))

    def keep(self, rows: Iterable[int], state: State) -> None:
        self.database.run_for_each(f"UPDATE requests SET state = {state:d} WHERE id = ?", zip(rows))

    def remove_all(self, state: State) -> None:
        self.database.run(f"DELETE FROM requests WHERE state = {state:d}")

    def _note_unstorable(self, request: Request, error: ValueError) -> None:
        if not self.unstorable:
            logger.warning(
                "JOBDIR cannot store the request for %s (logged once): %s. Such requests wait in memory, and if the "
                "crawl stops before their turn, the next run reads the pages that led to them again.",
                safe_line(request.url),
                safe_line(str(error)),
            )
        self.unstorable += 1


class StoredLane:
    """One lane's requests, with the methods of Scrapy's priority queue."""

    __slots__ = ("_priority", "_requests", "_size", "name")

    def __init__(self, requests: StoredRequests, name: str, size: int = 0, priority: int | None = None) -> None:
        self._requests, self.name, self._size, self._priority = requests, name, size, priority

    def __len__(self) -> int:
        return self._size

    def next_priority(self) -> int | None:
        return self._priority

    def push(self, request: Request) -> None:
        priority = self._requests.insert(self.name, request)
        self._size += 1
        self._priority = priority if self._priority is None else min(priority, self._priority)

    def pop(self) -> Request | None:
        """None if the next request cannot be read."""
        rows = self._requests.database.run(_NEXT, self.name)
        self._size -= 1
        self._priority = rows[1][1] if len(rows) > 1 else None
        return self._requests.take(rows[0][0], rows[0][2]) if rows else None

    def peek(self) -> Request | None:
        rows = self._requests.database.run(_NEXT, self.name)
        return self._requests.load(rows[0][2]) if rows else None


def _step_of(queue: str | type) -> int:
    """How the turn grows from one request to the next, in one of Scrapy's disk queues."""
    return -1 if any("Lifo" in base.__name__ for base in getattr(load_object(queue), "__mro__", ())) else 1

"""Batches a run's reads and writes of marks. If the store fails, pages are fetched rather than skipped."""

import asyncio
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from foxmw.errors import StateError
from foxmw.middleware.deltafetch.mark import Mark
from foxmw.middleware.deltafetch.stores.store import Store
from foxmw.monitor.occurrences import Occurrences
from foxmw.tasks import Tasks

logger = logging.getLogger(__name__)

_NO_PAGE = b""  # A look-up of this key only waits for the next batch to be written.
TICK = 1.0
"""Seconds between a crawl's writes, and between its looks at what other processes stored."""


class MarkBuffer:
    """A crawl adds marks, which are pending until `commit` or a checkpoint. A Client's are final `at_once`."""

    def __init__(
        self, store: Store, spider: str, *, at_once: bool, checkpoint: float | None = None, reset: bool = False
    ) -> None:
        self._store, self._spider, self._at_once, self._checkpoint = store, spider, at_once, checkpoint
        self.listings: set[str] = set()
        """The callbacks that read listings. It is complete once `find` has answered."""
        self.has_marks = True
        """False while the store is known to be empty or down, so that `find` need not be called."""
        self._marks: dict[bytes, bytes] = {}
        self._unsaved_listings: set[str] = set()
        self._lookups: list[tuple[bytes, asyncio.Future[Mark | None]]] = []
        self._lock = asyncio.Lock()
        self._tasks = Tasks()
        self._ticker: asyncio.Task[None] | None = None
        self._has_summary, self._must_reset = at_once, reset
        self._errors = Occurrences()

    def find(self, key: bytes) -> "asyncio.Future[Mark | None]":
        """A page's final mark. Look-ups that come while the store is busy go in one batch."""
        if not self._lookups:
            self._tasks.spawn(self._look_up())
        answer: asyncio.Future[Mark | None] = asyncio.get_running_loop().create_future()
        self._lookups.append((key, answer))
        return answer

    def add(self, key: bytes, mark: Mark) -> None:
        self._marks[key] = mark.pack()
        self._start_ticker()

    def add_listing(self, callback: str) -> None:
        if callback not in self.listings:
            self.listings.add(callback)
            self._unsaved_listings.add(callback)
            self._start_ticker()

    async def save(self, marks: Mapping[bytes, Mark]) -> None:
        """Adds marks, and if they are final at once, waits for that."""
        for key, mark in marks.items():
            self.add(key, mark)
        try:
            if self._at_once:
                await self.find(_NO_PAGE)
        except asyncio.CancelledError:
            # The caller never gets the page, so the next batch erases its marks.
            self._marks.update(dict.fromkeys(marks, b""))
            self.find(_NO_PAGE)
            raise

    async def commit(self) -> None:
        async with self._lock:
            await self._write(final=True)

    async def close(self) -> None:
        async with self._lock:
            for task in self._tasks:
                task.cancel()
            for _, answer in self._lookups:
                answer.cancel()
            self._marks.clear()
            with self._logging_errors():
                await self._write(final=False)
            await self._store.close()

    async def _look_up(self) -> None:
        async with self._lock:
            lookups, self._lookups = self._lookups, []
            found: dict[bytes, bytes] = {}
            try:
                with self._logging_errors():
                    if not self._has_summary:
                        await self._read_summary()
                    if self._at_once:
                        await self._write(final=True)
                    if self.has_marks and (keys := [key for key, _ in lookups if key != _NO_PAGE]):
                        found = await self._store.get(self._spider, keys)
            finally:
                for key, answer in lookups:
                    if not answer.done():
                        answer.set_result(Mark.unpack(found.get(key, b"")))
        self._start_ticker()

    def _start_ticker(self) -> None:
        if self._ticker is None and not self._at_once:
            self._ticker = self._tasks.spawn(self._tick())

    async def _tick(self) -> None:
        now, period = asyncio.get_running_loop().time, self._checkpoint or float("inf")
        due = now() + period
        while True:
            await asyncio.sleep(min(TICK, due - now()))
            if final := now() >= due:
                due = now() + period
            async with self._lock:
                with self._logging_errors():
                    await self._write(final=final)
                # A store that is full can still be read.
                with self._logging_errors():
                    await self._read_summary()

    async def _reset_once(self) -> None:
        if self._must_reset:
            await self._store.clear(self._spider)
            self._must_reset = False

    async def _read_summary(self) -> None:
        await self._reset_once()
        self.has_marks, listings = await self._store.summary(self._spider)
        self.listings |= listings
        self._has_summary = True

    async def _write(self, *, final: bool) -> None:
        # Marks that cannot be written are dropped: memory stays bounded, and their pages are fetched again.
        marks, self._marks = self._marks, {}
        await self._reset_once()
        # Listings go first, so that no mark is ever final without them.
        if listings := set(self._unsaved_listings):
            await self._store.add_listings(self._spider, listings)
            self._unsaved_listings -= listings
        if marks:
            await (self._store.put if self._at_once else self._store.stage)(self._spider, marks)
        if final and not self._at_once:
            await self._store.commit(self._spider)

    @contextmanager
    def _logging_errors(self) -> Iterator[None]:
        try:
            yield
        except StateError as error:
            # A crawl does not wait for a dead store page by page; its next tick tries again.
            self.has_marks = self._at_once
            if self._errors.is_first(str(error)):
                logger.error("%s. No page is lost, but some will be scraped again.", str(error).rstrip("."))

"""One run's use of a store: few trips, and no page lost when the store fails."""

import asyncio
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from foxmw.errors import StateError
from foxmw.middleware.deltafetch.mark import Mark
from foxmw.middleware.deltafetch.stores.store import Store
from foxmw.tasks import Tasks

logger = logging.getLogger(__name__)

_NO_PAGE = b""  # Asking for it only waits for a trip.
TICK = 1.0
"""Seconds between a crawl's writes, and between its looks at what other processes stored."""


class MarkBuffer:
    """A crawl adds marks, which are pending until `commit` or a checkpoint. A client keeps them `at_once`."""

    def __init__(self, store: Store, spider: str, *, at_once: bool, checkpoint: float | None = None) -> None:
        self._store, self._spider, self._at_once, self._checkpoint = store, spider, at_once, checkpoint
        self.listings: set[str] = set()
        """The callbacks that read listings. It is complete once `find` has answered."""
        self.worth_asking = True
        """False while the store is known to be empty or down, so that `find` need not be called."""
        self._marks: dict[bytes, bytes] = {}
        self._unsaved_listings: set[str] = set()
        self._questions: list[tuple[bytes, asyncio.Future[Mark | None]]] = []
        self._turn = asyncio.Lock()
        self._tasks = Tasks()
        self._ticker: asyncio.Task[None] | None = None
        self._surveyed = at_once
        self._logged: set[str] = set()

    def find(self, key: bytes) -> "asyncio.Future[Mark | None]":
        """A page's final mark. All that are asked for before the store is free share one trip."""
        if not self._questions:
            self._tasks.spawn(self._answer())
        answer: asyncio.Future[Mark | None] = asyncio.get_running_loop().create_future()
        self._questions.append((key, answer))
        return answer

    def add(self, key: bytes, mark: Mark) -> None:
        self._marks[key] = mark.pack()
        self._keep_ticking()

    def add_listing(self, callback: str) -> None:
        self.listings.add(callback)
        self._unsaved_listings.add(callback)
        self._keep_ticking()

    async def keep(self, marks: Mapping[bytes, Mark]) -> None:
        """Adds marks, and waits for the trip that makes them final."""
        self._marks.update((key, mark.pack()) for key, mark in marks.items())
        try:
            await self.find(_NO_PAGE)
        except asyncio.CancelledError:
            # The caller never gets the page, so the next trip blanks its marks.
            self._marks.update(dict.fromkeys(marks, b""))
            self.find(_NO_PAGE)
            raise

    async def commit(self) -> None:
        async with self._turn:
            await self._write(final=True)

    async def close(self) -> None:
        async with self._turn:
            for task in self._tasks:
                task.cancel()
            for _, answer in self._questions:
                answer.cancel()
            self._marks.clear()
            with self._surviving():
                await self._write(final=False)
            await self._store.close()

    async def _answer(self) -> None:
        async with self._turn:
            questions, self._questions = self._questions, []
            found: dict[bytes, bytes] = {}
            try:
                with self._surviving():
                    if not self._surveyed:
                        await self._survey()
                    if self._at_once:
                        await self._write(final=True)
                    if self.worth_asking and (keys := [key for key, _ in questions if key != _NO_PAGE]):
                        found = await self._store.get(self._spider, keys)
            finally:
                for key, answer in questions:
                    if not answer.done():
                        answer.set_result(Mark.unpack(found.get(key, b"")))
        self._keep_ticking()

    def _keep_ticking(self) -> None:
        if self._ticker is None and not self._at_once:
            self._ticker = self._tasks.spawn(self._tick())

    async def _tick(self) -> None:
        now, period = asyncio.get_running_loop().time, self._checkpoint or float("inf")
        due = now() + period
        while True:
            await asyncio.sleep(min(TICK, due - now()))
            if final := now() >= due:
                due = now() + period
            async with self._turn:
                with self._surviving():
                    await self._write(final=final)
                # A store that is full can still be read.
                with self._surviving():
                    await self._survey()

    async def _survey(self) -> None:
        self.worth_asking, listings = await self._store.survey(self._spider)
        self.listings |= listings
        self._surveyed = True

    async def _write(self, *, final: bool) -> None:
        # Marks that cannot be written are dropped: memory stays bounded, and their pages are fetched again.
        marks, self._marks = self._marks, {}
        # Listings go first, so that no mark is ever final without them.
        if listings := set(self._unsaved_listings):
            await self._store.add_listings(self._spider, listings)
            self._unsaved_listings -= listings
        if marks:
            await (self._store.put if self._at_once else self._store.stage)(self._spider, marks)
        if final and not self._at_once:
            await self._store.commit(self._spider)

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except StateError as error:
            # A crawl does not wait for a dead store page by page; its next tick tries again.
            self.worth_asking = self._at_once
            if str(error) not in self._logged:
                self._logged.add(str(error))
                logger.error("%s. No page is lost, but some will be scraped again.", str(error).rstrip("."))

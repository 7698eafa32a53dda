"""Decides when a page's work is safe, and then lets the job, the list of lost requests and the layers forget it."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from scrapy import Request

from foxmw.chain import Chain, Middleware
from foxmw.crawler.accounts.lost import LostRequests
from foxmw.crawler.jobdir.feeds import JobFeeds
from foxmw.crawler.jobdir.requests import State, StoredRequests
from foxmw.crawler.seams import Engine
from foxmw.crawler.storage import FLUSH, Storage
from foxmw.errors import StateError

logger = logging.getLogger(__name__)

INTERVAL = 1.0
"""Seconds between checkpoints: about the work that a kill repeats."""


class Checkpoints:
    """With JOBDIR there is one every second. Without, only the close counts, since no run continues another's feed."""

    def __init__(
        self,
        engine: Engine,
        chain: Chain,
        storage: Storage,
        lost: LostRequests,
        job: StoredRequests | None,
        give_up: Callable[[str], None],
    ) -> None:
        self._engine, self._chain, self._storage, self._lost, self._job = engine, chain, storage, lost, job
        self._give_up = give_up
        self.idle = asyncio.Event()
        """Clear during a checkpoint. No visit may end then, since it would count as safe though it was not flushed."""
        self.idle.set()
        self._with_items: list[int] = []
        self._listed: list[int] = []
        self._holds_items = False
        self._closing, self._last_error = asyncio.Event(), ""
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        if not self._job:
            return
        if holders := self._storage.holders():
            self._holds_items = True
            logger.info(
                "Items may be stored only at the close, by %s. So after a kill, the job fetches every page again that "
                "gave items in this run. To avoid that, use a local JSON Lines or CSV feed, and give such pipelines a "
                "%s() method.",
                ", ".join(holders),
                FLUSH,
            )
        self._task = asyncio.create_task(self._repeat(self._job))

    def ended(self, request: Request, *, items: bool = False, links_unstored: bool = False, lost: bool = False) -> None:
        """Takes a request out of the job as soon as its work is safe. `lost` says that it is on the list."""
        if not (self._job and (row := self._job.taken.pop(request, None))):
            return
        if links_unstored:
            self._job.keep([row], State.LINKS_UNSTORED)
        elif lost or items:
            (self._listed if lost else self._with_items).append(row)
        else:
            # Its links are in the same transaction.
            self._job.remove([row])

    async def stop(self) -> None:
        self._closing.set()
        if self._task:
            await self._task

    async def close(self, feeds: JobFeeds | None, *, safe: bool, memory_is_empty: bool) -> bool:
        """The last checkpoint. `safe` is whether the feeds and pipelines closed well. Says whether all still is."""
        if not safe and any(type(each).commit is not Middleware.commit for each in self._chain):
            logger.warning("A pipeline or a feed failed, so this run's pages do not count as scraped.")
        if job := self._job:
            await self._settle(job, items_are_safe=safe)
            if safe:
                job.remove_all(State.ITEMS_UNSTORED)
            if safe and feeds:
                feeds.stored()
            if safe and memory_is_empty:
                job.remove_all(State.LINKS_UNSTORED)
            job.database.commit()
            safe &= not job.database.error
        if safe:
            await self._lost.commit()
        return safe

    async def _repeat(self, job: StoredRequests) -> None:
        while not job.database.error:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), INTERVAL)
                return
            self.idle.clear()
            try:
                await self._checkpoint(job)
            finally:
                self.idle.set()
            await job.database.sync()

    async def _checkpoint(self, job: StoredRequests) -> None:
        try:
            safe = await self._storage.flush() and not self._holds_items
        except Exception as error:
            safe = False
            self._give_up(f"Cannot store items: {type(error).__name__}: {error}")
        await self._settle(job, items_are_safe=safe)
        job.database.commit()
        if job.database.error:
            return
        if job.in_use:
            self._engine.flush_dupefilter()
        if safe and job.in_use and not job.unstorable:
            await self._lost.commit()
            try:
                await self._chain.commit()
            except Exception as error:  # The next checkpoint tries again.
                if str(error) != self._last_error:
                    logger.error("%s", error, exc_info=not isinstance(error, StateError))
                self._last_error = str(error)

    async def _settle(self, job: StoredRequests, *, items_are_safe: bool) -> None:
        with_items, listed, self._with_items, self._listed = self._with_items, self._listed, [], []
        if items_are_safe:
            job.remove(with_items)
        else:
            job.keep(with_items, State.ITEMS_UNSTORED)
        if listed and await self._lost.flush():
            job.remove(listed)

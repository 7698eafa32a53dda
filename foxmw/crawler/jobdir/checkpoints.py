"""Opens a job, and takes a request out of it once that page's work is safe."""

import asyncio
import logging
import pickle
from collections.abc import Callable
from pathlib import Path

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.extensions.feedexport import FeedExporter

from foxmw.crawler.item_storage import FLUSH, ItemStorage
from foxmw.crawler.jobdir.database import JobDatabase
from foxmw.crawler.jobdir.feeds import JobFeeds
from foxmw.crawler.jobdir.holds import keep_holds
from foxmw.crawler.jobdir.migration import import_keys
from foxmw.crawler.jobdir.requests import State, StoredRequests
from foxmw.crawler.lost.store import LostRequests
from foxmw.crawler.seams import Engine
from foxmw.driver import Driver
from foxmw.errors import StateError
from foxmw.monitor.occurrences import Occurrences
from foxmw.state.files import read_if_present, write_atomically
from foxmw.tasks import is_set_within

logger = logging.getLogger(__name__)

INTERVAL = 1.0
"""Seconds between checkpoints: about the work that a kill repeats."""


class JobDir:
    """The constructor blocks. A checkpoint flushes the items, and commits the job, the lost requests and the layers."""

    def __init__(
        self,
        folder: Path,
        crawler: Crawler,
        driver: Driver,
        lost: LostRequests,
        *,
        own_queue: bool,
        own_dupefilter: bool,
    ) -> None:
        self._chain, self._lost, self._holds = driver.chain, lost, keep_holds(folder / "holds.json", driver)
        self.database = database = JobDatabase(folder)
        driver.context.key_set = database.key_set
        self.has_queue = own_queue
        """False if the project has its own scheduler or queue."""
        self.is_inherited = not database.resumed and (folder.parent / "requests.queue" / "active.json").exists()
        """Whether Scrapy or an earlier foxmw ran it last."""
        import_keys(database)
        _protect_spider_state(folder)
        self.requests = StoredRequests(database, crawler, commits_each=not own_dupefilter)
        if self.requests.had_requests and not own_queue:
            raise StateError(f"The job in {folder.parent} was begun with Scrapy's default scheduler and queues")
        if database.was_killed and not own_queue:
            logger.warning("The job was killed, and the project's own queue may have lost pages: none counts as seen.")
            database.run("DELETE FROM keys")
        exporter = crawler.get_extension(FeedExporter)
        self._feeds = JobFeeds(database, exporter) if exporter else None
        self.idle = asyncio.Event()
        """Clear during a checkpoint. No visit may end then, since it would count as safe though it was not flushed."""
        self.idle.set()
        self._rows_with_items: list[int] = []
        self._lost_rows: list[int] = []
        self._closing, self._errors = asyncio.Event(), Occurrences()
        self._task: asyncio.Task[None] | None = None

    def start(self, engine: Engine, storage: ItemStorage, give_up: Callable[[str], None]) -> None:
        self._engine, self._storage, self._unflushable = engine, storage, storage.unflushable()
        self.database.on_error = lambda error: give_up(str(error))
        self.database.set_value("running", True)
        self.database.commit()
        if self._unflushable:
            logger.info(
                "Items may be stored only at the close, by %s. So after a kill, the job fetches every page again that "
                "gave items in this run. To avoid that, use a local JSON Lines or CSV feed, and give such pipelines a "
                "%s() method.",
                ", ".join(self._unflushable),
                FLUSH,
            )
        self._task = asyncio.create_task(self._repeat())

    def ended(self, request: Request, *, items: bool, links_unstored: bool, lost: bool) -> None:
        """Takes a request out of the job as soon as its work is safe. `lost` says that it is on the list."""
        if not (row := self.requests.taken.pop(request, None)):
            return
        if links_unstored:
            self.requests.keep([row], State.LINKS_UNSTORED)
        elif lost or items:
            (self._lost_rows if lost else self._rows_with_items).append(row)
        else:
            # Its links are in the same transaction.
            self.requests.remove([row])

    async def stop(self) -> None:
        self._closing.set()
        if self._task:
            await self._task

    async def settle(self, *, items_are_safe: bool, links_are_safe: bool) -> bool:
        """The last checkpoint, after the feeds and pipelines have closed. Says whether it was saved."""
        await self._remove_ended(items_are_safe=items_are_safe)
        if items_are_safe:
            self.requests.remove_all(State.ITEMS_UNSTORED)
            if links_are_safe:
                self.requests.remove_all(State.LINKS_UNSTORED)
            if self._feeds:
                self._feeds.stored()
        self.database.commit()
        return not self.database.error

    async def close(self) -> None:
        await self._holds.close()
        self.database.set_value("running", False)
        await self.database.close()

    async def _repeat(self) -> None:
        while not (self.database.error or await is_set_within(self._closing, INTERVAL)):
            self.idle.clear()
            try:
                await self._checkpoint()
            finally:
                self.idle.set()
            await self.database.sync()

    async def _checkpoint(self) -> None:
        safe = await self._storage.flush() and not self._unflushable
        await self._remove_ended(items_are_safe=safe)
        self.database.commit()
        if self.database.error or not self.has_queue:
            return
        self._engine.flush_dupefilter()
        if safe and not self.requests.unstorable:
            await self._lost.commit()
            try:
                await self._chain.commit()
            except Exception as error:  # The next checkpoint tries again.
                if self._errors.is_first(str(error)):
                    logger.error("%s", error, exc_info=not isinstance(error, StateError))

    async def _remove_ended(self, *, items_are_safe: bool) -> None:
        with_items, lost, self._rows_with_items, self._lost_rows = self._rows_with_items, self._lost_rows, [], []
        if items_are_safe:
            self.requests.remove(with_items)
        else:
            self.requests.keep(with_items, State.ITEMS_UNSTORED)
        if lost and await self._lost.flush():
            self.requests.remove(lost)


def _protect_spider_state(folder: Path) -> None:
    """Scrapy writes `spider.state` in place, so a kill or a full disk can cut it short. This goes back to a copy."""
    path, copy = folder.with_name("spider.state"), folder / "spider.state"
    if (state := read_if_present(path)) is None:
        return
    if state.endswith(pickle.STOP):
        write_atomically(copy, state)
    else:
        logger.warning("%s was cut short, so spider.state is as it was before the last run.", path)
        write_atomically(path, read_if_present(copy) or pickle.dumps({}))

"""Joins the parts that account for a crawl's requests, from its start to its verdict."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path

from scrapy.crawler import Crawler
from scrapy.extensions.feedexport import FeedExporter

from foxmw.compat import close_as_failed, fail_command
from foxmw.crawler.accounts.ledger import Ledger
from foxmw.crawler.accounts.lost import LostRequests, list_path
from foxmw.crawler.accounts.start import Start
from foxmw.crawler.callbacks import OutputFilter
from foxmw.crawler.checkpoints import Checkpoints
from foxmw.crawler.jobdir.database import JobDatabase
from foxmw.crawler.jobdir.feeds import JobFeeds
from foxmw.crawler.jobdir.files import write_files_atomically
from foxmw.crawler.jobdir.migration import import_keys
from foxmw.crawler.jobdir.requests import StoredRequests
from foxmw.crawler.jobdir.spider_state import protect_spider_state
from foxmw.crawler.seams import Engine, receivers, wrap
from foxmw.crawler.storage import Storage
from foxmw.crawler.visits import Visits
from foxmw.driver import Driver
from foxmw.errors import LimiterUnavailable, StateError
from foxmw.events import Event
from foxmw.monitor.verdict import Verdict
from foxmw.urls import origin_of

logger = logging.getLogger("foxmw")

STORAGE_FAILED = "storage_failed"


class Accounting:
    """Building one blocks, and must come before the layers open."""

    def __init__(self, crawler: Crawler, driver: Driver, *, own_queue: bool, own_dupefilter: bool) -> None:
        """`own_queue` and `own_dupefilter` say whether they are foxmw's."""
        self._crawler, self._driver, context = crawler, driver, driver.context
        self.job: StoredRequests | None = None
        self._feeds: JobFeeds | None = None
        if context.jobdir:
            self.job = job = self._open_job(context.jobdir, own_queue)
            job.in_use, job.commits_each = own_queue, not own_dupefilter
            context.key_set = job.database.key_set
        self._lost = LostRequests(list_path(context.config.state_dir, context.name), context.clock.wall())
        self.counts: Counter[str] = Counter()
        """The requests that have ended, by outcome."""
        self._problems: list[str] = []
        self._gave_up, self._left, self._left_in_memory = "", 0, 0
        context.events.on("degraded", self._degraded)

    def _open_job(self, folder: Path, own_queue: bool) -> StoredRequests:
        database = JobDatabase(folder)
        import_keys(database)
        protect_spider_state(folder)
        job = StoredRequests(database, self._crawler)
        if job.had_requests and not own_queue:
            raise StateError(f"The job in {folder.parent} was begun with Scrapy's default scheduler and queues")
        if database.was_killed and not own_queue:
            logger.warning("The job was killed, and the project's own queue may have lost pages: none counts as seen.")
            database.run("DELETE FROM keys")
        if exporter := self._crawler.get_extension(FeedExporter):
            self._feeds = JobFeeds(database, exporter)
        return job

    def install(
        self, engine: Engine, output_filters: list[OutputFilter], on_closed: Callable[[str, bool], Awaitable[None]]
    ) -> None:
        """`on_closed(reason, stored)` is called after every receiver of `spider_closed`."""
        crawler, chain, context = self._crawler, self._driver.chain, self._driver.context
        self._engine, self._storage = engine, Storage(crawler, on_closed)
        self._checkpoints = Checkpoints(engine, chain, self._storage, self._lost, self.job, self._items_failed)
        self.ledger = Ledger(crawler, context, self.counts, self._lost, self.job, self._checkpoints)
        visits = Visits(crawler, chain, output_filters, self.ledger, self._checkpoints.idle, self._items_failed)
        if self.job:
            write_files_atomically(self._storage.pipelines, self._items_failed)
        engine.before_closing(visits.note_closing)
        self._start = Start(context, self._lost, self.job, engine.queued)
        engine.replace_start(self._start.outputs)
        wrap(crawler.engine.scraper, "close_spider_async", self._close_pipelines)

    def start(self) -> None:
        if job := self.job:
            job.database.on_error = lambda error: self._storage_failed(str(error))
            job.database.set_note("running", True)
            job.database.commit()
        self._checkpoints.start()

    def _degraded(self, event: Event) -> None:
        if event.reason == "gave_up":
            self._give_up(LimiterUnavailable.kind, "The shared limiter did not come back")

    def _storage_failed(self, problem: str) -> None:
        if self._gave_up != STORAGE_FAILED:
            advice = " What the job had stored can be resumed." if self.job else ""
            logger.error("%s. The crawl stops.%s", problem.rstrip("."), advice)
            self._give_up(STORAGE_FAILED, problem)

    def _items_failed(self, problem: str) -> None:
        self._storage.abandon(close_files=self.job is not None)
        self._storage_failed(problem)

    def _give_up(self, reason: str, problem: str) -> None:
        self._gave_up = reason
        self._problems.append(problem[:1].lower() + problem[1:].rstrip("."))
        self._driver.gate.interrupt()
        self._closing = asyncio.get_event_loop().create_task(close_as_failed(self._crawler.engine, reason))

    async def _close_pipelines(self, close: Callable[[], Awaitable[None]]) -> None:
        if self._gave_up == LimiterUnavailable.kind:
            # No later run has the requests that are queued only in memory, so their errbacks run.
            for request in self._engine.abandon_queue():
                error = LimiterUnavailable("The shared limiter did not come back, so the request was not sent")
                host = origin_of(request.url).host
                self._driver.events.emit(Event("failed", host, request.url, reason=error.kind, detail=str(error)))
                await self._engine.fail(request, error)
        await self._checkpoints.stop()
        # Now, since a closed scheduler is empty.
        self._left, self._left_in_memory = self._engine.left(), self._engine.queued_in_memory()
        await close()

    async def settle(self, stored: bool) -> bool:
        """Says whether the work of every visit is safe."""
        is_empty = not (self._left_in_memory or self.ledger.under_way)
        return await self._checkpoints.close(self._feeds, safe=stored, memory_is_empty=is_empty)

    async def close(self) -> Verdict:
        counts, crawler = self.counts, self._crawler
        left = self._left + len(self.ledger.under_way) + self._start.unsent + (self.job.unreadable if self.job else 0)
        if self._gave_up and left:
            counts["lost"] += left
            self._driver.events.emit(Event("lost", reason=self._gave_up, detail="Left in the queue", count=left))
        else:
            counts["unfetched"] += left
        await self._lost.close()
        if job := self.job:
            job.database.set_note("running", False)
            await job.database.close()
        fail_above = self._driver.context.config.monitor.fail_above
        problems = self._problems + self._storage.problems
        verdict = Verdict.of(
            counts, problems, fail_above, is_listed=self._lost.has_entries and not self._lost.has_failed
        )
        for name, count in verdict.requests.items():
            crawler.stats.set_value(f"foxmw/{name}", count)
        if verdict.problems:
            fail_command(crawler, receivers)
        return verdict

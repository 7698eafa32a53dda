"""Joins the parts that account for a crawl's requests, from its start to its verdict."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from scrapy import signals
from scrapy.crawler import Crawler

from foxmw.chain import Middleware, overrides
from foxmw.compat import close_as_failed, fail_command
from foxmw.crawler.callbacks import CallbackHooks, OutputFilter
from foxmw.crawler.item_storage import ItemStorage
from foxmw.crawler.jobdir.checkpoints import JobDir
from foxmw.crawler.lost.store import LostRequests, list_path
from foxmw.crawler.outcomes import Outcomes
from foxmw.crawler.seams import Engine, receivers, wrap
from foxmw.crawler.start import Start
from foxmw.driver import Driver
from foxmw.errors import LimiterUnavailable, StateError
from foxmw.events import Event
from foxmw.monitor.verdict import OUTCOMES, Verdict

logger = logging.getLogger("foxmw")

STORAGE_FAILED = "storage_failed"


class Accounting:
    """The constructor blocks, and must run before the layers open."""

    def __init__(self, crawler: Crawler, driver: Driver, *, own_queue: bool, own_dupefilter: bool) -> None:
        """`own_queue` and `own_dupefilter` say whether they are foxmw's."""
        self._crawler, self._driver, context = crawler, driver, driver.context
        self._lost = lost = LostRequests(list_path(context.config.state_dir, context.name), context.clock.wall())
        self.job: JobDir | None = None
        if context.jobdir:
            self.job = JobDir(context.jobdir, crawler, driver, lost, own_queue=own_queue, own_dupefilter=own_dupefilter)
        self.counts: Counter[str] = Counter()
        """The requests that have ended, by outcome."""
        self._problems: list[str] = []
        self._gave_up, self._all_queued_on_disk = "", False
        context.events.on("degraded", self._degraded)

    def install(
        self, engine: Engine, output_filters: list[OutputFilter], on_closed: Callable[[str, Verdict], Awaitable[None]]
    ) -> None:
        """After every receiver of `spider_closed`, it closes the driver and calls `on_closed(reason, verdict)`."""
        crawler, context = self._crawler, self._driver.context
        self._engine, self._on_closed = engine, on_closed
        self._storage = ItemStorage(crawler, self._storage_failed, in_job=bool(self.job))
        self._start = Start(crawler, engine, context, self._lost, self.job)
        self.outcomes = outcomes = Outcomes(crawler, context, self.counts, self._lost, self.job, self._start)
        hooks = CallbackHooks(
            crawler, self._driver.chain, output_filters, outcomes.skipped, outcomes.visited, self._storage.check
        )
        engine.before_closing(hooks.note_closing)
        wrap(crawler.engine.scraper, "close_spider_async", self._close_pipelines)

    def start(self) -> None:
        if self.job:
            self.job.start(self._engine, self._storage, self._storage_failed)

    def _degraded(self, event: Event) -> None:
        if event.reason == "gave_up":
            self._give_up(LimiterUnavailable.kind, "The shared limiter did not come back")

    def _storage_failed(self, problem: str) -> None:
        if self._gave_up != STORAGE_FAILED:
            advice = " What the job had stored can be resumed." if self.job else ""
            logger.error("%s. The crawl stops.%s", problem.rstrip("."), advice)
            self._give_up(STORAGE_FAILED, problem)

    def _give_up(self, reason: str, problem: str) -> None:
        self._gave_up = reason
        self._problems.append(problem[:1].lower() + problem[1:].rstrip("."))
        self._driver.gate.interrupt()
        self._closing = asyncio.get_event_loop().create_task(close_as_failed(self._crawler.engine, reason))

    async def _close_pipelines(self, close: Callable[[], Awaitable[None]]) -> None:
        """Scrapy closes the pipelines, then the scheduler, and then sends `spider_closed`."""
        wrap(self._crawler.signals, "send_catch_log_async", self._send)
        if self._gave_up == LimiterUnavailable.kind:
            await self._fail_queue()
        if self.job:
            await self.job.stop()
        try:
            await close()
        except BaseException:
            self._storage.has_failed = True
            self._problems.append("a pipeline failed to close")
            raise
        finally:
            self._count_the_rest()

    async def _fail_queue(self) -> None:
        """No later run has the requests that are queued only in memory, so their errbacks run."""
        for request in self._engine.abandon_queue():
            error = LimiterUnavailable("The shared limiter did not come back, so the request was not sent")
            self._driver.events.about_request(request, "failed", reason=error.kind, detail=str(error))
            await self._engine.fail(request, error)

    def _count_the_rest(self) -> None:
        """Completes the stats, in time for the receivers of `spider_closed`."""
        under_way, unreadable = len(self.outcomes.under_way), self.job.requests.unreadable if self.job else 0
        self._all_queued_on_disk = not (self._engine.queued_in_memory() or under_way)
        left = self._engine.left_in_queue() + under_way + self._start.unsent + unreadable
        self.counts["lost" if self._gave_up else "unfetched"] += left
        if self._gave_up and left:
            self._driver.events.emit(Event("lost", reason=self._gave_up, detail="Left in the queue", count=left))
        for name in OUTCOMES:
            self._crawler.stats.set_value(f"foxmw/{name}", self.counts[name])

    async def _send(self, send: Callable[..., Awaitable[list[Any]]], signal: object, **arguments: Any) -> list[Any]:
        """Scrapy only logs a failure to store a feed, or one of another receiver of `spider_closed`."""
        results = await send(signal, **arguments)
        if signal is signals.spider_closed:
            if not self._storage.feeds_are_stored():
                self._storage.has_failed = True
                self._problems.append("a feed was not stored")
            failed = any(isinstance(result, BaseException) for _, result in results)
            try:
                await self._driver.close(commit=await self._settle(stored=not (failed or self._storage.has_failed)))
            except StateError as error:
                logger.error("%s", error)
            finally:
                await self._on_closed(arguments["reason"], await self._close())
        return results

    async def _settle(self, *, stored: bool) -> bool:
        """Says whether the work of every visit is safe. `stored` is whether the feeds and pipelines closed well."""
        if not stored and any(overrides(each, Middleware.commit) for each in self._driver.chain):
            logger.warning("A pipeline or a feed failed, so this run's pages do not count as scraped.")
        if self.job:
            stored &= await self.job.settle(items_are_safe=stored, links_are_safe=self._all_queued_on_disk)
        if stored:
            await self._lost.commit()
        return stored

    async def _close(self) -> Verdict:
        await self._lost.close()
        if self.job:
            await self.job.close()
        fail_above = self._driver.context.config.monitor.fail_above
        is_listed = self._lost.has_entries and not self._lost.has_failed
        verdict = Verdict.of(self.counts, self._problems, fail_above, is_listed=is_listed)
        if verdict.problems:
            fail_command(self._crawler, receivers)
        return verdict

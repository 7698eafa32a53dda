"""What a run begins with: lost requests that are sent again, and the start requests that its job does not have yet."""

import asyncio
import logging
from collections.abc import AsyncIterator
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from xxhash import xxh3_128_digest

from foxmw.compat import SKIP_DUPEFILTER
from foxmw.context import Context
from foxmw.crawler.jobdir.checkpoints import JobDir
from foxmw.crawler.lost.originals import list_key
from foxmw.crawler.lost.store import START, LostEntry, LostRequests
from foxmw.crawler.seams import Engine
from foxmw.crawler.serialization import load_request
from foxmw.errors import Duplicate
from foxmw.monitor.text import plural, safe_line
from foxmw.state.keyset import KeySet

logger = logging.getLogger(__name__)

BATCH = 200
ENOUGH_QUEUED = 5000
"""While this many requests wait in memory, no more are read from the list."""
POLL = 0.1
ALWAYS_SENT = 5
"""A resumed job sends this many start requests again, as Scrapy does with all: they may sign the spider in."""
START_WAIT = 5.0
"""The most seconds for which a job that Scrapy began waits for its start requests."""


class Start:
    """Takes the place of the spider's start requests."""

    def __init__(
        self, crawler: Crawler, engine: Engine, context: Context, lost: LostRequests, job: JobDir | None
    ) -> None:
        self._crawler, self._engine, self._context, self._lost, self._job = crawler, engine, context, lost, job
        self._retries_all, self._began = context.settings.getbool("FOXMW_RETRY_FAILED"), context.clock.wall()
        self._resent_starts = KeySet()
        self.unsent = 0
        """Lost requests that cannot be sent again."""
        self.may_name_hosts = self._retries_all
        """Whether start requests that this run has not read may name the private hosts of its pages."""
        engine.replace_start(self._outputs)

    def _outputs(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        if self._retries_all:
            return self._lost_requests(None)
        if self._job and self._job.is_inherited:
            start = self._before_the_queue(start)
        return self._of_job(start, self._job) if self._job else start

    async def _before_the_queue(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """Scrapy kept no record of the hosts that the user named, so the guard must learn them from the start again."""

        def go_on() -> None:
            self._crawler.engine.unpause()
            self._engine.wake()

        self.may_name_hosts = True
        self._crawler.engine.pause()
        # A spider may hold its start requests back until the queue is empty.
        timer = asyncio.get_running_loop().call_later(START_WAIT, go_on)
        try:
            async for output in start:
                yield output
            self.may_name_hosts = False
        finally:
            timer.cancel()
            go_on()

    async def _of_job(self, start: AsyncIterator[Any], job: JobDir) -> AsyncIterator[Any]:
        if job.database.resumed:
            async for request in self._lost_requests(job.database.id):
                yield request
        queued, number = job.database.key_set("start"), 0
        if not (job.has_queue and (job.requests.had_requests or job.database.was_killed)):
            queued.clear()
        async for output in start:
            if (number := number + 1) % BATCH == 0:
                await asyncio.sleep(0)  # Scrapy may not, and then no checkpoint could run.
            # The dupefilter knows the others.
            if isinstance(output, Request) and output.dont_filter:
                key = list_key(output, self._context)
                is_queued = number > ALWAYS_SENT and not queued.add(xxh3_128_digest(b"%d %b" % (number, key)))
                if is_queued or key in self._resent_starts:
                    self._context.events.about_request(output, "skip", reason=Duplicate.kind)
                    continue
            yield output
            if number <= ALWAYS_SENT:
                job.database.commit()  # The job exists from its first request on, not from its first checkpoint.

    async def _lost_requests(self, job_id: str | None) -> AsyncIterator[Request]:
        database, sent = self._job.database if self._job and self._job.has_queue else None, 0
        # A job names how far it has queued the list, or each resume would queue the same requests once more.
        names = ["own lost"] if job_id else ["all lost", "own lost"]
        saved = database and database.value(names[0])
        position = (saved[0], bytes.fromhex(saved[1])) if saved else START
        while entries := [each for each in await self._lost.read(position, BATCH, job_id) if each.time < self._began]:
            for entry in entries:
                if request := self._request_of(entry):
                    sent += 1
                    yield request
                position = entry[:2]
                if database:
                    for name in names:
                        database.set_value(name, (entry.time, entry.key.hex()))
            while not database and self._engine.queued() > ENOUGH_QUEUED:  # noqa: ASYNC110
                await asyncio.sleep(POLL)
        if sent or self._retries_all:
            logger.info("Queued %s again.", plural(sent, "lost request"))

    def _request_of(self, entry: LostEntry) -> Request | None:
        try:
            if entry.request is None:
                raise ValueError("it could not be stored")
            request = load_request(entry.request, self._context.spider)
        except ValueError as error:
            if not self.unsent:
                logger.warning("Cannot send %s again (logged once): %s", safe_line(entry.url), safe_line(str(error)))
            self.unsent += 1
            return None
        if request.dont_filter and request.meta.get("is_start_request"):
            self._resent_starts.add(entry.key)
        self._context.seen.admit(request)  # So that no link fetches it a second time.
        request.meta[SKIP_DUPEFILTER] = True
        return request

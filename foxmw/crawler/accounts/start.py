"""What a run begins with: lost requests that are sent again, and the start requests that its job does not have yet."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from typing import Any

from scrapy import Request
from xxhash import xxh3_128_digest

from foxmw.compat import SKIP_DUPEFILTER
from foxmw.context import Context
from foxmw.crawler.accounts.lost import START, Entry, LostRequests
from foxmw.crawler.accounts.originals import list_key
from foxmw.crawler.jobdir.requests import StoredRequests
from foxmw.crawler.serialization import load_request
from foxmw.errors import Duplicate
from foxmw.events import Event
from foxmw.monitor.text import plural, shown
from foxmw.state.keyset import KeySet
from foxmw.urls import origin_of

logger = logging.getLogger(__name__)

BATCH = 200
ENOUGH_QUEUED = 5000
"""While this many requests wait in memory, no more are read from the list."""
POLL = 0.1
ALWAYS_SENT = 5
"""A resumed job sends this many start requests again, as Scrapy does with all: they may sign the spider in."""


class Start:
    def __init__(
        self, context: Context, lost: LostRequests, job: StoredRequests | None, queued: Callable[[], int]
    ) -> None:
        self._context, self._lost, self._job, self._queued = context, lost, job, queued
        self._retries_all, self._began = context.settings.getbool("FOXMW_RETRY_FAILED"), context.clock.wall()
        self._resent_starts = KeySet()
        self.unsent = 0
        """Lost requests that cannot be sent again."""

    def outputs(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """In place of the spider's start requests."""
        if self._retries_all:
            return self._lost_requests(None)
        return self._of_job(start, self._job) if self._job else start

    async def _of_job(self, start: AsyncIterator[Any], job: StoredRequests) -> AsyncIterator[Any]:
        if job.database.resumed:
            async for request in self._lost_requests(job.database.id):
                yield request
        queued, number = job.database.key_set("start"), 0
        if not (job.in_use and (job.had_requests or job.database.was_killed)):
            queued.clear()
        async for output in start:
            if (number := number + 1) % BATCH == 0:
                await asyncio.sleep(0)  # Scrapy may not, and then no checkpoint could run.
            # The dupefilter knows the others.
            if isinstance(output, Request) and output.dont_filter:
                key = list_key(output, self._context)
                is_queued = number > ALWAYS_SENT and not queued.add(xxh3_128_digest(b"%d %b" % (number, key)))
                if is_queued or key in self._resent_starts:
                    host = origin_of(output.url).host
                    self._context.events.emit(Event("skip", host, output.url, reason=Duplicate.kind))
                    continue
            yield output
            if number <= ALWAYS_SENT:
                job.database.commit()  # The job exists from its first request on, not from its first checkpoint.

    async def _lost_requests(self, job_id: str | None) -> AsyncIterator[Request]:
        database, sent = self._job.database if self._job and self._job.in_use else None, 0
        # A job notes how far it has queued the list, or each resume would queue the same requests once more.
        notes = ["own lost"] if job_id else ["all lost", "own lost"]
        saved = database and database.note(notes[0])
        position = (saved[0], bytes.fromhex(saved[1])) if saved else START
        while entries := [each for each in await self._lost.read(position, BATCH, job_id) if each.time < self._began]:
            for entry in entries:
                if request := self._request_of(entry):
                    sent += 1
                    yield request
                position = entry[:2]
                for name in notes if database else ():
                    database.set_note(name, (entry.time, entry.key.hex()))  # type: ignore[union-attr]
            while not database and self._queued() > ENOUGH_QUEUED:  # noqa: ASYNC110
                await asyncio.sleep(POLL)
        if sent or self._retries_all:
            logger.info("Queued %s again.", plural(sent, "lost request"))

    def _request_of(self, entry: Entry) -> Request | None:
        try:
            if entry.request is None:
                raise ValueError("it could not be stored")
            request = load_request(entry.request, self._context.spider)
        except ValueError as error:
            if not self.unsent:
                logger.warning("Cannot send %s again (logged once): %s", shown(entry.url), shown(str(error)))
            self.unsent += 1
            return None
        if request.dont_filter and request.meta.get("is_start_request"):
            self._resent_starts.add(entry.key)
        if self._context.seen:
            self._context.seen.admit(request)  # So that no link fetches it a second time.
        request.meta[SKIP_DUPEFILTER] = True
        return request

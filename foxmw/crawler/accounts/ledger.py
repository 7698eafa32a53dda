"""Follows each scheduled request to its end, and counts it exactly once."""

import logging
from collections import Counter
from collections.abc import Callable

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from twisted.python.failure import Failure

from foxmw.compat import SKIP_DUPEFILTER
from foxmw.context import Context
from foxmw.crawler.accounts.lost import Entry, LostRequests
from foxmw.crawler.accounts.originals import hops_of, list_key, note_redirect, original_of
from foxmw.crawler.accounts.outcomes import (
    REFUSED,
    SKIPPED,
    Outcome,
    outcome_of_error,
    outcome_of_response,
    sent_to_sign_in,
)
from foxmw.crawler.accounts.sign_in import SignInPages
from foxmw.crawler.callbacks import PARENT, Parent
from foxmw.crawler.checkpoints import Checkpoints
from foxmw.crawler.jobdir.requests import StoredRequests
from foxmw.crawler.seams import wrap
from foxmw.crawler.serialization import dump_request
from foxmw.events import Event
from foxmw.job import Job
from foxmw.meta import RESENT, SOURCE, lenient_options_of, source_of
from foxmw.monitor.text import shown
from foxmw.urls import origin_of

logger = logging.getLogger(__name__)

Crawl = Callable[[Request], None]
# What became of a request that was offered to the engine, besides an `Outcome`.
_QUEUED, _IN_MEMORY, _SKIP_COUNTED = Outcome("queued"), Outcome("in memory"), Outcome("counted")


class Ledger:
    """A retry or a redirect is the same request still. Downloads that skip the scheduler are not counted."""

    def __init__(
        self,
        crawler: Crawler,
        context: Context,
        counts: Counter[str],
        lost: LostRequests,
        job: StoredRequests | None,
        checkpoints: Checkpoints,
    ) -> None:
        self._context, self._lost, self._job, self._checkpoints = context, lost, job, checkpoints
        self._counts = counts
        self.under_way: dict[Request, Job | None] = {}
        """Requests whose download has ended and whose callback has not."""
        self._follow_ups: dict[Request, Job] = {}
        self._fate = _QUEUED
        self._sign_in, self._named_unstorable = SignInPages(), False
        context.events.on("skip", self._skipped)
        wrap(crawler.engine, "crawl", self._crawl)
        wrap(crawler.engine._slot.scheduler, "enqueue_request", self._enqueue)  # type: ignore[union-attr]

    def attempted(self, job: Job, result: Response | Request | None) -> None:
        """Called as each attempt of a scheduled request ends. The result of one that raised is None."""
        if isinstance(result, Request):
            self._follow_ups[result] = job
        else:
            self.under_way[job.original] = job

    def skipped(self, request: Request) -> None:
        self.under_way.pop(request, None)
        self._end(request, None, _SKIP_COUNTED)

    def scraped(self, result: Response | Failure, parent: Parent) -> None:
        """Called when the callback or the errback, and the items, are done."""
        request = parent.visit.request
        job = self.under_way.pop(request, None)
        if isinstance(result, Failure):
            outcome = outcome_of_error(result.value, parent, self._sign_in)  # type: ignore[arg-type]
        else:
            outcome = outcome_of_response(result, parent, job, self._context, self._sign_in)
        parent.visit.failed |= outcome.name == "lost"
        status = 0 if job and job.fault else getattr(result, "status", 0)
        self._end(request, job, _QUEUED if parent.is_retried else outcome, parent, status)

    def _crawl(self, crawl: Crawl, request: Request) -> None:
        if job := self._follow_ups.pop(request, None):
            self._follow(crawl, request, job)
        elif (fate := self._offer(crawl, request)) in (SKIPPED, REFUSED):
            self._counts[fate.name] += 1
        elif fate is not _SKIP_COUNTED and (parent := PARENT.get()):
            parent.note_queued(request, is_stored=fate is _QUEUED)

    def _follow(self, crawl: Crawl, request: Request, job: Job) -> None:
        fate, seen = None, self._context.seen
        if is_hop := len(hops_of(request)) > len(hops_of(job.original)):
            note_redirect(job, request)
        to_sign_in = is_hop and self._sign_in.is_address(request)
        if is_hop and not to_sign_in and request.url in request.meta.get(RESENT, {}).get("hops", ()):
            # The job saw this hop when it lost the request.
            request.meta[SKIP_DUPEFILTER] = True
        try:
            # A hop that is lost must not count as a duplicate too.
            fate = REFUSED if to_sign_in and seen and seen.was_seen(request) else self._offer(crawl, request)
        finally:
            if fate is None:
                self._end(job.original, job, Outcome("lost", "error", "Its next attempt could not be queued"))
        if to_sign_in and fate in (SKIPPED, REFUSED):
            self._end(job.original, job, sent_to_sign_in(request.url), hop=request)
        else:
            self._end(job.original, job, fate)

    def _offer(self, crawl: Crawl, request: Request) -> Outcome:
        # Only a receiver of request_scheduled, such as the offsite filter, drops one with no sign of it.
        self._fate = REFUSED
        crawl(request)
        return self._fate

    def _enqueue(self, enqueue: Callable[[Request], bool], request: Request) -> bool:
        unstorable = self._job and self._job.unstorable
        if is_queued := enqueue(request):
            self._fate = _IN_MEMORY if self._job and self._job.unstorable != unstorable else _QUEUED
        elif self._fate is REFUSED:
            self._fate = SKIPPED
        return is_queued

    def _skipped(self, event: Event) -> None:
        self._counts[SKIPPED.name] += event.count
        self._fate = _SKIP_COUNTED

    def _end(
        self,
        request: Request,
        job: Job | None,
        outcome: Outcome,
        parent: Parent | None = None,
        status: int = 0,
        hop: Request | None = None,
    ) -> None:
        """Ends an attempt. Unless another is queued, that ends the request."""
        goes_on, is_lost = outcome is _QUEUED or outcome is _IN_MEMORY, outcome.name == "lost"
        if not goes_on and outcome is not _SKIP_COUNTED:
            self._counts[outcome.name] += 1
        if is_lost:
            # The job's copy has none of the headers that layers added for one attempt, such as credentials.
            last = hop or (job.copy() if job else request)
            last.meta.setdefault(SOURCE, source_of(request))
            if not self._list(last, outcome, status):
                if self._job:
                    self._job.taken.pop(request, None)  # Its row stays, so the job can send it again.
                return
        elif not goes_on and self._lost.has_entries and not _is_a_commands(request):
            self._lost.recover(list_key(request, self._context))
        in_memory = outcome is _IN_MEMORY or bool(parent and parent.links_unstored)
        self._checkpoints.ended(
            request, items=bool(parent and parent.has_items), links_unstored=in_memory, lost=is_lost
        )

    def _list(self, last: Request, outcome: Outcome, status: int) -> bool:
        """Says whether the list has the request whole."""
        context, request, data = self._context, original_of(last), None
        url, reason, detail = request.url, outcome.reason, shown(outcome.detail)
        host, label = origin_of(last.url).host, lenient_options_of(request).label
        context.events.emit(Event("lost", host, url, label, status, reason=reason, detail=detail))
        if _is_a_commands(request):
            return False
        key, hops = list_key(last, context), hops_of(last)
        request.meta[RESENT] = {"key": key.hex(), "hops": [*hops[1:], last.url] if hops else []}
        try:
            data = dump_request(request, context.spider)
        except ValueError as error:
            if not self._named_unstorable:
                self._named_unstorable = True
                message = "The lost request for %s is listed, but cannot be stored to be sent again (logged once): %s"
                logger.warning(message, shown(request.url), shown(str(error)))
        job = self._job.database.id if self._job else None
        self._lost.add(Entry(context.clock.wall(), key, request.method, url, reason, detail, job, data))
        return data is not None


def _is_a_commands(request: Request) -> bool:
    """Whether `scrapy parse`, `fetch` or `shell` made it. Looking at a page must not change the list."""
    if "_depth" in request.meta and "_callback" in request.meta:
        return True
    return str(getattr(request.callback, "__module__", "")).startswith(("scrapy.commands.", "scrapy.http.", "twisted."))

"""Follows each scheduled request to its end, decides whether it is lost, and counts it exactly once."""

import logging
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider, DownloadCancelledError, IgnoreRequest, NotSupported, StopDownload
from scrapy.http import Response
from twisted.python.failure import Failure

from foxmw import errors
from foxmw.compat import SKIP_DUPEFILTER
from foxmw.context import Context
from foxmw.crawler.callbacks import VISIT, CrawlVisit
from foxmw.crawler.jobdir.checkpoints import JobDir
from foxmw.crawler.lost.originals import list_key, note_redirect, original_of
from foxmw.crawler.lost.sign_in import SignInPages
from foxmw.crawler.lost.store import LostEntry, LostRequests
from foxmw.crawler.seams import wrap
from foxmw.crawler.serialization import dump_request
from foxmw.crawler.start import Start
from foxmw.events import Event
from foxmw.job import Job
from foxmw.meta import RESENT, SOURCE, hops_of, lenient_options_of, source_of
from foxmw.monitor.text import safe_error, safe_line
from foxmw.urls import origin_of, redact

logger = logging.getLogger(__name__)

MAX_WAITING = 10_000
"""Bounds the redirect targets that are watched, and the duplicates that wait for them."""
# A later try would meet the same rule. Scrapy cancels a download that is over DOWNLOAD_MAXSIZE.
_PERMANENT_ERRORS = (
    errors.HostRefused, errors.PrivateAddress, errors.RobotsDisallowed, errors.InvalidRedirect, errors.TooManyRedirects,
    NotSupported, StopDownload, DownloadCancelledError,
)  # fmt: skip

Crawl = Callable[[Request], None]


class RequestOutcome(NamedTuple):
    name: str
    """For a request that has ended, one of `foxmw.monitor.verdict.OUTCOMES`."""
    reason: str = ""
    detail: str = ""


SCRAPED, ANSWERED, SKIPPED, REFUSED, UNFETCHED = map(
    RequestOutcome, ("scraped", "answered", "skipped", "refused", "unfetched")
)
# These are not counted: the request goes on, or a "skip" event has counted it.
_QUEUED, _QUEUED_IN_MEMORY, _SKIP_COUNTED = _UNCOUNTED = (
    RequestOutcome("queued"),
    RequestOutcome("in memory"),
    RequestOutcome("counted"),
)
_UNANSWERED = _QUEUED, _QUEUED_IN_MEMORY, UNFETCHED


class Outcomes:
    """A retry or a redirect is the same request still. Downloads that skip the scheduler are not counted."""

    def __init__(
        self,
        crawler: Crawler,
        context: Context,
        counts: Counter[str],
        lost: LostRequests,
        job: JobDir | None,
        start: Start,
    ) -> None:
        self._context, self._counts, self._lost, self._jobdir, self._start = context, counts, lost, job, start
        self.under_way: dict[Request, Job | None] = {}
        """Requests whose download has ended, and that have no outcome yet."""
        self._follow_ups: dict[Request, Job] = {}
        self._targets: dict[str, list[Callable[[], None]]] = {}
        """The URLs of queued redirects, each with what is to be done for its duplicates once it has been fetched."""
        self._queue_result = _QUEUED
        """What became of the request that the engine was given last."""
        self._sign_in, self._logged_unstorable = SignInPages(), False
        context.events.on("skip", self._count_skip)
        wrap(crawler.engine, "crawl", self._crawl)
        wrap(crawler.engine._slot.scheduler, "enqueue_request", self._enqueue)  # type: ignore[union-attr]

    def attempted(self, job: Job, result: Response | Request | None) -> None:
        """Called as each attempt of a scheduled request ends. The result of one that raised is None."""
        if isinstance(result, Request):
            self._follow_ups[result] = job
        else:
            self.under_way[job.original] = job

    def skipped(self, request: Request) -> None:
        self._end(request, _SKIP_COUNTED)
        self._release_duplicates(request)

    async def visited(self, result: Response | Failure, visit: CrawlVisit) -> None:
        """Called when the callback or the errback, and the items, are done."""
        while self._jobdir and not self._jobdir.idle.is_set():
            await self._jobdir.idle.wait()
        request = visit.request
        job = self.under_way.get(request)
        fault = job.fault if job else None
        if isinstance(result, Failure):
            outcome = self._of_error(result.value, visit)  # type: ignore[arg-type]
        else:
            outcome = self._of_response(result, visit, fault)
        visit.failed |= outcome.name == "lost"
        status = 0 if fault else getattr(result, "status", 0)
        self._end(request, _QUEUED if visit.is_retried else outcome, job, visit, status)
        self._release_duplicates(request)

    def _of_error(self, error: BaseException, visit: CrawlVisit) -> RequestOutcome:
        is_ignored = isinstance(error, IgnoreRequest) and not isinstance(error, errors.FoxmwError)
        may_be_named = isinstance(error, errors.PrivateAddress) and self._start.may_name_hosts
        if (is_ignored or isinstance(error, _PERMANENT_ERRORS)) and not may_be_named:
            # A site's robots.txt often forbids its sign-in page.
            to_sign_in = self._sign_in.is_address(visit.request) and not visit.led_to_request
            return _sent_to_sign_in(visit.request) if to_sign_in else REFUSED
        if visit.led_to_request and not visit.loss:
            return ANSWERED
        if isinstance(error, CloseSpider):
            is_block = error.reason.startswith(errors.BLOCKED)
            return RequestOutcome("lost", errors.Blocked.kind, error.reason) if is_block else UNFETCHED
        return RequestOutcome("lost", errors.classify(error), str(error) or type(error).__name__)

    def _of_response(self, response: Response, visit: CrawlVisit, fault: Exception | None) -> RequestOutcome:
        request, status = visit.request, response.status
        if "redirect_urls" in request.meta and self._sign_in.is_page(request, response) and not visit.has_queued:
            return _sent_to_sign_in(request)
        if visit.loss:
            return RequestOutcome("lost", *visit.loss)
        if visit.called_back:
            return SCRAPED
        if visit.led_to_request:
            return ANSWERED
        if isinstance(fault, errors.Blocked):
            return RequestOutcome("lost", fault.kind, str(fault))
        retried = self._context.retry_rules(origin_of(request.url).host).statuses
        if isinstance(fault, errors.StatusError) or status in retried:
            return RequestOutcome("lost", f"http_{status}", f"Status {status}")
        return ANSWERED

    def _crawl(self, crawl: Crawl, request: Request) -> None:
        if job := self._follow_ups.pop(request, None):
            self._follow(crawl, request, job)
        elif (outcome := self._try_to_queue(crawl, request)) not in _UNCOUNTED:
            self._counts[outcome.name] += 1
        elif outcome is not _SKIP_COUNTED and (visit := VISIT.get()):
            visit.note_queued(request, is_stored=outcome is _QUEUED)

    def _follow(self, crawl: Crawl, request: Request, job: Job) -> None:
        """Ends an attempt that has a follow-up."""
        original, was_seen = job.original, self._context.seen.was_seen
        is_hop = len(hops_of(request)) > len(hops_of(original))
        to_sign_in = is_hop and self._sign_in.is_address(request)
        if is_hop:
            note_redirect(job, request)
        if to_sign_in and hops_of(original):
            self._sign_in.remember(original.url)
        elif is_hop and not to_sign_in and request.url in request.meta.get(RESENT, {}).get("hops", ()):
            request.meta[SKIP_DUPEFILTER] = True  # The job saw this hop when it lost the request.
        self._release_duplicates(original)
        is_duplicate = (to_sign_in or (is_hop and request.url in self._targets)) and was_seen(request)
        if is_duplicate and not to_sign_in and len(self.under_way) < MAX_WAITING:
            # Its target may yet turn out to be a sign-in page.
            self.under_way[original] = job
            self._targets[request.url].append(partial(self._follow, crawl, request, job))
            return
        try:
            # A hop that is lost must not count as a duplicate too.
            outcome = REFUSED if to_sign_in and is_duplicate else self._try_to_queue(crawl, request)
        except BaseException:
            self._end(original, RequestOutcome("lost", "error", "Its next attempt could not be queued"), job)
            raise
        if to_sign_in and outcome in (SKIPPED, REFUSED):
            self._end(original, _sent_to_sign_in(request), hop=request)
            return
        if is_hop and outcome in (_QUEUED, _QUEUED_IN_MEMORY) and len(self._targets) < MAX_WAITING:
            self._targets.setdefault(request.url, [])
        self._end(original, outcome)

    def _release_duplicates(self, request: Request) -> None:
        for follow in self._targets.pop(request.url, ()):
            follow()

    def _try_to_queue(self, crawl: Crawl, request: Request) -> RequestOutcome:
        # If neither a screen nor the scheduler sees it, a receiver of request_scheduled dropped it, as offsite does.
        self._queue_result = REFUSED
        crawl(request)
        return self._queue_result

    def _enqueue(self, enqueue: Callable[[Request], bool], request: Request) -> bool:
        stored = self._jobdir.requests if self._jobdir else None
        unstorable = stored and stored.unstorable
        if is_queued := enqueue(request):
            self._queue_result = _QUEUED_IN_MEMORY if stored and stored.unstorable != unstorable else _QUEUED
        elif self._queue_result is REFUSED:
            self._queue_result = SKIPPED
        return is_queued

    def _count_skip(self, event: Event) -> None:
        self._counts[SKIPPED.name] += event.count
        self._queue_result = _SKIP_COUNTED

    def _end(
        self,
        request: Request,
        outcome: RequestOutcome,
        job: Job | None = None,
        visit: CrawlVisit | None = None,
        status: int = 0,
        hop: Request | None = None,
    ) -> None:
        """Ends an attempt. Unless another is queued, that ends the request."""
        self.under_way.pop(request, None)
        if outcome not in _UNCOUNTED:
            self._counts[outcome.name] += 1
        stays_in_job = outcome is UNFETCHED
        if is_lost := outcome.name == "lost":
            # The job's copy has none of the headers that layers added for one attempt, such as credentials.
            last = hop or (job.copy() if job else request)
            last.meta.setdefault(SOURCE, source_of(request))
            stays_in_job = not self._record_loss(last, outcome, status)
        elif self._lost.has_entries and outcome not in _UNANSWERED and not _is_from_command(request):
            self._lost.recover(list_key(request, self._context))
        if self._jobdir and stays_in_job:
            self._jobdir.requests.taken.pop(request, None)  # Its row is not removed, so a resume sends it again.
        elif self._jobdir:
            in_memory = outcome is _QUEUED_IN_MEMORY or bool(visit and visit.links_unstored)
            self._jobdir.ended(request, items=bool(visit and visit.has_items), links_unstored=in_memory, lost=is_lost)

    def _record_loss(self, last: Request, outcome: RequestOutcome, status: int) -> bool:
        """Adds the request to the list of lost ones. Returns whether it can be sent again from there."""
        context, request, data = self._context, original_of(last), None
        url, reason, detail = request.url, outcome.reason, safe_error(outcome.detail)
        host, label = origin_of(last.url).host, lenient_options_of(request).label
        context.events.emit(Event("lost", host, url, label, status, reason=reason, detail=detail))
        if _is_from_command(request):
            return False
        key, hops = list_key(last, context), hops_of(last)
        request.meta[RESENT] = {"key": key.hex(), "hops": [*hops[1:], last.url] if hops else []}
        try:
            data = dump_request(request, context.spider)
        except ValueError as error:
            if not self._logged_unstorable:
                self._logged_unstorable = True
                message = "The lost request for %s is listed, but cannot be stored to be sent again (logged once): %s"
                logger.warning(message, safe_line(request.url), safe_line(str(error)))
        job_id = self._jobdir.database.id if self._jobdir else None
        self._lost.add(LostEntry(context.clock.wall(), key, request.method, url, reason, detail, job_id, data))
        return data is not None


def _sent_to_sign_in(hop: Request) -> RequestOutcome:
    return RequestOutcome("lost", "sign_in", f"Redirected to {redact(hop.url)}")


def _is_from_command(request: Request) -> bool:
    """Whether `scrapy parse`, `fetch` or `shell` made it. Looking at a page must not change the list."""
    if "_depth" in request.meta and "_callback" in request.meta:
        return True
    return str(getattr(request.callback, "__module__", "")).startswith(("scrapy.commands.", "scrapy.http.", "twisted."))

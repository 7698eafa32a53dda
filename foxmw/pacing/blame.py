"""Weighs a failure or a published budget: what is to blame, what must wait, and whether the retry is free."""

from math import inf

from scrapy.exceptions import IgnoreRequest, StopDownload
from scrapy.http import Response

from foxmw.clock import Clock
from foxmw.errors import classify
from foxmw.job import Blame, Diagnosis, Job
from foxmw.limits import Host, Limits
from foxmw.meta import FAILURES
from foxmw.pacing.backend import Allowance, Outcome
from foxmw.pacing.pushback import published_budget, retry_after
from foxmw.transport.errors import StaleConnection

# A page's retries stop being free after this many failures, so that every crawl ends.
FREE_WHILE_LIMITED, FREE_IF_URL_BLAMED = 10, 4
# Seconds by which a time may change on its way through the wall clock.
ROUNDING = 1e-4


def is_network_failure(error: BaseException) -> bool:
    return not isinstance(error, IgnoreRequest | StopDownload | StaleConnection) and classify(error) != "canceled"


def weigh(job: Job, limits: Limits, result: Response | BaseException, max_reset: float, clock: Clock) -> Outcome:
    """What to tell the backend. After a failure it also sets `job.diagnosis`."""
    if not isinstance(result, Response):
        if is_network_failure(result):
            note_failure(job, clock).error = type(result)
        return Outcome(late=job.connect_time)
    status, wall = result.status, clock.wall()
    is_pushback = status in (403, 429, 503)
    asked = retry_after(result, wall) if is_pushback else 0.0
    allowance = None
    # A max_retry_after of 0 switches off every wait that a site asks for.
    if max_reset and limits.max_hold and (budget := published_budget(result, wall)):
        allowance = _believed(limits.sender, *budget, refused=is_pushback)
        reset = asked if asked and not allowance.remaining else allowance.reset
        allowance = allowance._replace(reset=min(reset, max_reset))
    used_up = is_pushback and allowance is not None and not allowance.remaining
    refused = status == 429 or used_up or (status == 403 and asked > 0)
    if status < 500 and not refused:
        return Outcome(served=True, late=job.connect_time, allowance=allowance)
    diagnosis = note_failure(job, clock, is_pushback=refused or asked > 0)
    diagnosis.refused = refused
    if used_up:
        diagnosis.blame, diagnosis.free = Blame.HOST, diagnosis.failures <= FREE_WHILE_LIMITED
    if diagnosis.blame is Blame.URL:
        job.host.bad_url_streak += refused and job.host.bad_url_streak > 0
        return Outcome(late=job.connect_time, allowance=allowance)
    return Outcome(False, refused and not used_up, min(asked, limits.max_hold), job.connect_time, allowance)


def note_failure(job: Job, clock: Clock, *, is_pushback: bool = False) -> Diagnosis:
    """Counts a failed attempt in the page's meta, and sets `job.diagnosis`."""
    now, wall, host = clock.now(), clock.wall(), job.host
    count, first, last, had_pushback = job.original.meta.get(FAILURES, (0, wall, wall, False))
    job.original.meta[FAILURES] = count + 1, first, wall, had_pushback or is_pushback
    if job.follow_up:  # A block is known only after its retry has been made.
        job.follow_up.request.meta[FAILURES] = job.original.meta[FAILURES]
    job.diagnosis = diagnosis = Diagnosis(count + 1, now - max(wall - first, 0), now - max(wall - last, 0))
    neighbours_served = job.sender.last_served > diagnosis.first_at + ROUNDING
    # If the last of those had failed as often as this page, then failures on this host pass.
    failures_pass = 0 < count <= host.served_after and host.last_served > diagnosis.previous_at + ROUNDING
    # A page's first pushback counts against the host, whatever else went wrong with the page before.
    keeps_failing = neighbours_served and not failures_pass and (had_pushback or not is_pushback)
    if keeps_failing or (host.bad_url_streak and not job.is_probe):
        diagnosis.blame = Blame.URL
    elif failures_pass and neighbours_served:
        # Bad URLs gather at the end of a crawl, so each served page clears only one.
        host.served_after = 0
    return diagnosis


def excuse_refusal(job: Job, diagnosis: Diagnosis, now: float) -> None:
    """Under a learned pace, a refusal is the price of finding the limit, so the page does not pay for it."""
    most = FREE_IF_URL_BLAMED if diagnosis.blame is Blame.URL else FREE_WHILE_LIMITED
    host, since = job.host, diagnosis.previous_at if diagnosis.failures > 1 else -inf
    # A limit also refuses other pages, whereas one that is refused alone may be bad.
    has_company = host.last_served > -inf and host.state.get("refused_at", -inf) > since + ROUNDING
    # Requests in flight have had no chance to be served yet.
    may_serve = host.last_served > since - ROUNDING or host.in_flight > 1 or has_company
    diagnosis.free |= diagnosis.refused and may_serve and diagnosis.failures <= most
    if diagnosis.refused and not job.is_probe:
        host.state["refused_at"] = now


def _believed(sender: Host, allowance: Allowance, size: int | None, *, refused: bool) -> Allowance:
    """Corrects a published budget by what the site has been seen to do."""
    state, (remaining, reset) = sender.state, allowance
    if remaining or refused:
        state["empty_budgets"] = -inf
    elif size != 1:
        # A site that keeps serving, and has never had anything left, is sending a constant.
        state["empty_budgets"] = state.get("empty_budgets", 0) + 1
        if state["empty_budgets"] > 1:
            return Allowance(-1, 0.0)
    if refused and not (remaining or reset):
        state["rounds_down"] = True
    return Allowance(remaining, reset + 1 if state.get("rounds_down") or not (remaining or reset) else reset)

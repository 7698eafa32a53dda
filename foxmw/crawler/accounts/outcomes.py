"""The one definition of a lost request."""

from typing import NamedTuple

from scrapy.exceptions import CloseSpider, DownloadCancelledError, IgnoreRequest, NotSupported, StopDownload
from scrapy.http import Response

from foxmw.context import Context
from foxmw.crawler.accounts.sign_in import SignInPages
from foxmw.crawler.callbacks import Parent
from foxmw.errors import (
    BLOCKED,
    Blocked,
    FoxmwError,
    HostRefused,
    InvalidRedirect,
    PrivateAddress,
    RobotsDisallowed,
    StatusError,
    TooManyRedirects,
    classify,
)
from foxmw.job import Job
from foxmw.urls import origin_of, redact

# A later try would meet the same rule. Scrapy cancels a download that is over DOWNLOAD_MAXSIZE.
_RULES = (
    HostRefused,
    PrivateAddress,
    RobotsDisallowed,
    InvalidRedirect,
    TooManyRedirects,
    NotSupported,
    StopDownload,
    DownloadCancelledError,
)


class Outcome(NamedTuple):
    name: str
    """One of `foxmw.monitor.verdict.OUTCOMES`."""
    reason: str = ""
    detail: str = ""


SCRAPED, ANSWERED, SKIPPED, REFUSED = map(Outcome, ("scraped", "answered", "skipped", "refused"))


def sent_to_sign_in(url: str) -> Outcome:
    return Outcome("lost", "sign_in", f"Redirected to {redact(url)}")


def outcome_of_error(error: BaseException, parent: Parent, sign_in: SignInPages) -> Outcome:
    request = parent.visit.request
    if isinstance(error, _RULES) or (isinstance(error, IgnoreRequest) and not isinstance(error, FoxmwError)):
        # A site's robots.txt often forbids its sign-in page.
        return sent_to_sign_in(request.url) if sign_in.is_address(request) and not parent.links else REFUSED
    if parent.links and not parent.loss:
        return ANSWERED
    if isinstance(error, CloseSpider) and error.reason.startswith(BLOCKED):
        return Outcome("lost", Blocked.kind, error.reason)
    return Outcome("lost", classify(error), str(error) or type(error).__name__)


def outcome_of_response(
    response: Response, parent: Parent, job: Job | None, context: Context, sign_in: SignInPages
) -> Outcome:
    request, status = parent.visit.request, response.status
    if not parent.queued and sign_in.is_page(request, response):
        return sent_to_sign_in(request.url)
    if parent.loss:
        return Outcome("lost", *parent.loss)
    if parent.called_back:
        return SCRAPED
    if parent.links:
        return ANSWERED
    fault = job and job.fault
    if isinstance(fault, Blocked):
        return Outcome("lost", fault.kind, str(fault))
    if isinstance(fault, StatusError) or status in context.retry_rules(origin_of(request.url).host).statuses:
        return Outcome("lost", f"http_{status}", f"Status {status}")
    return ANSWERED

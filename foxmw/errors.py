"""One tree of errors, each with a stable `kind`."""

import asyncio
from typing import Any, cast

from scrapy.exceptions import DownloadCancelledError, DownloadTimeoutError, IgnoreRequest
from scrapy.http import Response
from scrapy.spidermiddlewares.httperror import HttpError
from twisted.internet import defer
from twisted.internet import error as twisted_error
from twisted.python.failure import Failure

from foxmw.urls import redact

BODY_EXCERPT = 2048
BLOCKED = "blocked:"
"""With a pattern's name, the flag of a response that matched it."""


class FoxmwError(Exception):
    """The root of every error that foxmw raises. Each can be pickled."""

    kind = "error"

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle and copy would call __init__ with the message, which some subclasses do not take.
        return _restore, (type(self), self.args), vars(self)


def _restore(cls: type[FoxmwError], args: tuple[Any, ...]) -> FoxmwError:
    return cls.__new__(cls, *args)


class ConfigError(FoxmwError, ValueError):
    """A config file, a setting, an argument or `meta["foxmw"]` is wrong."""

    kind = "config"


class StateError(FoxmwError):
    """Stored state cannot be read or written. The message names the file or the server."""

    kind = "state"


class StatusError(FoxmwError):
    """A `Client` has no retry left for this status. `body` is the first 2 KiB."""

    def __init__(self, response: Response) -> None:
        super().__init__(f"{redact(response.url)} answered {response.status}")
        self.url, self.status, self.body = response.url, response.status, response.body[:BODY_EXCERPT]
        self.kind = _status_kind(response.status)


class GenerationRetired(FoxmwError):
    """An admit came with limits that a config edit has replaced."""

    kind = "generation_retired"


class Refusal(FoxmwError, IgnoreRequest):
    """foxmw ended this request. In a crawl, it reaches the errback."""


class HostRefused(Refusal):
    """The guard's host lists or scheme rule exclude the URL."""

    kind = "host_refused"


class PrivateAddress(Refusal):
    """The host is not globally routable, and nobody named it."""

    kind = "private_address"


class RobotsDisallowed(Refusal):
    """robots.txt forbids the URL."""

    kind = "robots_disallowed"


class RobotsUnreachable(Refusal):
    """robots.txt kept failing, so the rules are unknown."""

    kind = "robots_unreachable"


class InvalidRedirect(Refusal):
    """The Location is no http or https URL."""

    kind = "invalid_redirect"


class TooManyRedirects(Refusal):
    """The redirects went past `max_hops`."""

    kind = "too_many_redirects"


class CircuitOpen(Refusal):
    """The host has been failing for longer than `give_up_after`."""

    kind = "circuit_open"


class AuthFailed(Refusal):
    """The host's credentials gave no session, or were not accepted."""

    kind = "auth_failed"


class LimiterUnavailable(Refusal):
    """The shared limiter does not answer."""

    kind = "limiter_unavailable"


class WaitBudgetExceeded(Refusal):
    """The request would have to wait too long: at least `retry_after` seconds more."""

    kind = "quota_exhausted"

    def __init__(self, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Blocked(Refusal, HttpError):
    """The site kept answering with a block page, which `pattern` names."""

    kind = "bot_block"

    def __init__(self, pattern: str, response: Response) -> None:
        HttpError.__init__(self, response, f"{redact(response.url)} is blocked ({pattern})")
        self.pattern = pattern


class Interrupted(Refusal):
    """The crawl or client closed while the request waited. A scheduled one goes back to the queue."""

    kind = "canceled"


NOT_SENT = (Interrupted, LimiterUnavailable)
"""These say nothing of a page, which is still to be fetched."""


class Postponed(Refusal):
    """Ends an attempt that has a follow-up and no response. Only middlewares ever see it."""

    kind = "postponed"


class Skipped(Refusal):
    """A request not worth sending: only counted in a crawl, raised by a `Client`."""


class Duplicate(Skipped):
    """This run has already asked for the page."""

    kind = "duplicate"


class AlreadyScraped(Skipped):
    """An earlier run scraped the page."""

    kind = "already_scraped"


class DepthExceeded(Skipped):
    """The page is deeper than `depth_limit.max`."""

    kind = "depth_exceeded"


class RepeatedSegment(Skipped):
    """The link's path has one segment more than `traps.max_repeats` times."""

    kind = "repeated_segment"


class PageBudgetExceeded(Skipped):
    """The link is past `traps.max_pages`, or one of `traps.budgets`."""

    kind = "page_budget"


_TIMEOUTS = (TimeoutError, DownloadTimeoutError, twisted_error.TimeoutError, defer.TimeoutError)
_CANCELLATIONS = (asyncio.CancelledError, defer.CancelledError, DownloadCancelledError)


def classify(error: BaseException | Failure) -> str:
    """The stable kind of any error, foxmw's or not."""
    if isinstance(error, Failure):
        return classify(cast(BaseException, error.value))
    if isinstance(error, FoxmwError):
        return error.kind
    if isinstance(error, HttpError):
        blocked = any(flag.startswith(BLOCKED) for flag in error.response.flags)
        return Blocked.kind if blocked and error.response.status != 429 else _status_kind(error.response.status)
    if isinstance(error, _TIMEOUTS):
        return "timeout"
    if isinstance(error, _CANCELLATIONS):
        return "canceled"
    return "ignored" if isinstance(error, IgnoreRequest) else "upstream_error"


def _status_kind(status: int) -> str:
    return "http_429" if status == 429 else "upstream_error"

"""Another attempt after a failure that may pass."""

import logging
from collections.abc import Callable
from functools import lru_cache
from socket import gaierror
from typing import Any

from scrapy.core.downloader.handlers.http11 import TunnelError
from scrapy.exceptions import CannotResolveHostError, DownloadConnectionRefusedError
from scrapy.http import Response
from scrapy.utils.misc import load_object
from scrapy.utils.python import global_object_name
from scrapy.utils.response import response_status_message
from twisted.internet.error import ConnectError, DNSLookupError, UserError
from twisted.web.client import RequestNotSent, RequestTransmissionFailed  # type: ignore[attr-defined]

from foxmw.config.schema import DEFAULTS, RetryOptions
from foxmw.context import Context
from foxmw.errors import FoxmwError, StatusError
from foxmw.job import Cause, Fetcher, FollowUp, Job
from foxmw.limits import Limits
from foxmw.meta import FREE_RETRIES
from foxmw.middleware.layer import Layer
from foxmw.pacing.pushback import retry_after
from foxmw.retry_policy import RetryPolicy
from foxmw.transport.errors import NotSent
from foxmw.urls import redact

logger = logging.getLogger(__name__)

# foxmw retries these by default and Scrapy does not, so a spider that handles them expects the first answer.
EXTRA_STATUSES = frozenset({403, 407})
UNKNOWN_NAME = (CannotResolveHostError, DNSLookupError, gaierror)
NOT_CONNECTED = (
    *UNKNOWN_NAME,
    NotSent,
    RequestNotSent,
    TunnelError,
    DownloadConnectionRefusedError,
    ConnectionRefusedError,
    ConnectError,
)
# Under stock Scrapy, Twisted resends after these by itself.
STALE_CONNECTION = (RequestNotSent, RequestTransmissionFailed)
MAX_FREE_RETRIES = 10
# A request's first 429 is free if the host served another request within this many seconds.
RECENTLY = 30.0

_load_when: Callable[[Any], Callable[[Response], bool | None]] = lru_cache(maxsize=64)(load_object)


class Retry(Layer[RetryOptions]):
    """Retries network errors and `statuses`, `max_retries` times, after `base_delay` seconds that double."""

    section = "retry"

    def __init__(
        self,
        max_retries: int = DEFAULTS.retry.max_retries,
        base_delay: float | str = DEFAULTS.retry.base_delay,
        **options: Any,
    ) -> None:
        super().__init__(max_retries=max_retries, base_delay=base_delay, **options)

    def open(self, context: Context) -> None:
        super().open(context)
        listed = map(load_object, context.settings.getlist("RETRY_EXCEPTIONS"))
        self._errors: tuple[type[Exception], ...] = (*listed, *STALE_CONNECTION)
        self._extra_statuses = EXTRA_STATUSES - set(map(int, context.settings.getlist("RETRY_HTTP_CODES")))

    def _policy(self, options: RetryOptions) -> RetryPolicy:
        return RetryPolicy(options, self.context.settings, self.context.spider)

    def limit(self, limits: Limits, options: RetryOptions) -> None:
        limits.max_hold = options.max_retry_after

    async def handle(self, job: Job, fetch: Fetcher, options: RetryOptions) -> Response:
        try:
            response = await fetch(job)
        except Exception as error:
            if self._has_failed(job, error, options) and self._may_resend(job, error, options):
                reason, is_free = global_object_name(type(error)), self._is_free(job, error)
                self.schedule(job, options, reason, is_free=is_free, error=type(error))
            raise
        if response.status in options.hold and job.latency is not None:
            self.context.hold(job.host, options.hold[response.status])
        if (response.status in options.statuses or options.when) and self._has_failed(job, response, options):
            self._retry_response(job, response, options)
        return response

    def will_retry(self, job: Job, outcome: Response | Exception) -> bool:
        """Whether `handle` is going to make a follow-up. It changes nothing."""
        options = self.options_for(job.lane.host, job.lane.skip)
        return (
            options is not None
            and self._has_failed(job, outcome, options)
            and self._may_resend(job, outcome, options)
            and self._has_retries(job, options, self._is_free(job, outcome))
        )

    def _has_failed(self, job: Job, outcome: Response | Exception, options: RetryOptions) -> bool:
        if job.follow_up:
            return False
        if not isinstance(outcome, Response):
            return isinstance(outcome, self._errors) and not isinstance(outcome, FoxmwError)
        if options.when is not None:
            outcome.request = outcome.request or job.request
            if (verdict := _load_when(options.when)(outcome)) is not None:
                return verdict
        if outcome.status not in options.statuses:
            return False
        is_extra = outcome.status in self._extra_statuses
        return not (is_extra and self._policy(options).spider_handles(job.request, outcome.status))

    def _may_resend(self, job: Job, outcome: Response | Exception, options: RetryOptions) -> bool:
        # Twisted's TimeoutError is a ConnectError, but handlers also raise it for a slow answer.
        was_sent = not isinstance(outcome, NOT_CONNECTED) or isinstance(outcome, UserError)
        return self._policy(options).may_repeat(job.request, _status(outcome), was_sent=was_sent)

    def _has_retries(self, job: Job, options: RetryOptions, is_free: bool) -> bool:
        """A free retry is granted even when the others are used up, unless the limit is 0."""
        used: int = 0 if is_free else job.original.meta.get("retry_times", 0)
        return used < self._policy(options).max_retries(job.original)

    def _is_free(self, job: Job, outcome: Response | Exception) -> bool:
        """Whether the retry is not counted, because the host is to blame for the failure and not the request."""
        if job.latency is None:
            return False
        if job.host.down and "circuit_breaker" not in job.lane.skip:
            return True
        clock = self.context.clock
        free, last = job.original.meta.get(FREE_RETRIES, (0, clock.wall() - RECENTLY))
        # Downloads that are still under way have had no chance to succeed since the last 429, so look further back.
        span = max(clock.wall() - last, RECENTLY if job.host.in_flight else 0)
        serves_others = clock.now() - job.host.last_served <= span
        return _status(outcome) == 429 and serves_others and free < MAX_FREE_RETRIES

    def _retry_response(self, job: Job, response: Response, options: RetryOptions) -> None:
        if self._may_resend(job, response, options):
            wall, is_free = self.context.clock.wall(), self._is_free(job, response)
            after = self._policy(options).obeyed(retry_after(response, wall))
            self.schedule(job, options, response_status_message(response.status), after=after, is_free=is_free)
            if job.follow_up and response.status == 429:
                free, _ = job.original.meta.get(FREE_RETRIES, (0, wall))
                job.follow_up.request.meta[FREE_RETRIES] = (free + is_free, wall)
        if job.follow_up is None:
            job.fault = StatusError(response)

    def schedule(
        self,
        job: Job,
        options: RetryOptions,
        reason: str,
        *,
        after: float = 0.0,
        is_free: bool = False,
        error: type[Exception] | None = None,
    ) -> None:
        """Gives the job a follow-up, no sooner than `after` seconds from now, unless its retries are used up."""
        meta, context = job.original.meta, self.context
        used = meta.get("retry_times", 0)
        if not self._has_retries(job, options, is_free):
            self._give_up(job, used + 1, reason)
            return
        request = job.again()
        request.meta["retry_times"] = used + (not is_free)
        request.priority += meta.get("priority_adjust", context.settings.getint("RETRY_PRIORITY_ADJUST"))
        delay = self._policy(options).delay(used, context.random, at_least=after)
        logger.debug("Retrying %s in %.2f s: %s", redact(request.url), delay, reason)
        job.follow(FollowUp(request, Cause.RETRY, delay, reason, error))

    def _give_up(self, job: Job, attempts: int, reason: str) -> None:
        self.context.events.about(job, "gave-up", reason=reason)
        # A Client raises, so its caller needs no log line.
        level: Any = self.context.settings["RETRY_GIVE_UP_LOG_LEVEL"] if self.context.in_crawl else "DEBUG"
        level = job.request.meta.get("give_up_log_level") or level
        logger.log(
            logging.getLevelNamesMapping().get(level, level),
            "Gave up retrying <%s %s> (failed %d times): %s",
            job.request.method,
            redact(job.request.url),
            attempts,
            reason,
        )


def _status(outcome: Response | Exception) -> int:
    return outcome.status if isinstance(outcome, Response) else 0

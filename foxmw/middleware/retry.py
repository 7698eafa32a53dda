"""Another attempt after a failure that may pass."""

import logging
from collections.abc import Callable
from socket import gaierror
from typing import Any

from scrapy import Request
from scrapy.core.downloader.handlers.http11 import TunnelError
from scrapy.exceptions import CannotResolveHostError, DownloadConnectionRefusedError
from scrapy.http import Response
from scrapy.utils.misc import load_object
from scrapy.utils.python import global_object_name
from scrapy.utils.response import response_status_message
from twisted.internet.error import ConnectError, DNSLookupError

from foxmw.config.schema import DEFAULTS, RetryOptions
from foxmw.context import Context
from foxmw.errors import StatusError
from foxmw.job import Cause, Fetcher, FollowUp, Job
from foxmw.limits import Limits
from foxmw.meta import FREE_RETRIES
from foxmw.middleware.backoff import backoff
from foxmw.middleware.layer import Layer
from foxmw.pacing.pushback import retry_after
from foxmw.transport.errors import NotSent
from foxmw.urls import redact

logger = logging.getLogger(__name__)

IDEMPOTENT = frozenset({"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"})
# With these, the server turned the request away without acting on it.
NOT_ACTED_ON = frozenset({403, 407, 408, 429})
UNKNOWN_NAME = (CannotResolveHostError, DNSLookupError, gaierror)
NOT_CONNECTED = (
    *UNKNOWN_NAME,
    NotSent,
    TunnelError,
    DownloadConnectionRefusedError,
    ConnectionRefusedError,
    ConnectError,
)
MAX_FREE_RETRIES = 10
# At a request's first 429, a host counts as serving others if it did so within this many seconds.
RECENTLY = 30.0


def may_repeat(request: Request, status: int, options: RetryOptions, in_crawl: bool) -> bool:
    """Whether sending the request again cannot do its work twice."""
    if options.methods is None:
        return in_crawl or status in NOT_ACTED_ON or request.method in IDEMPOTENT
    return status in NOT_ACTED_ON or request.method in map(str.upper, options.methods)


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
        self._errors: tuple[type[Exception], ...] = tuple(
            map(load_object, context.settings.getlist("RETRY_EXCEPTIONS"))
        )

    def limit(self, limits: Limits, options: RetryOptions) -> None:
        limits.max_hold = options.max_retry_after

    async def handle(self, job: Job, fetch: Fetcher, options: RetryOptions) -> Response:
        try:
            response = await fetch(job)
        except self._errors as error:
            repeatable = isinstance(error, NOT_CONNECTED) or may_repeat(
                job.request, 0, options, self.context.in_crawl
            )
            if repeatable and self._is_open(job):
                self.schedule(job, options, global_object_name(type(error)), error=type(error))
            raise
        if response.status in options.hold and job.latency is not None:
            self.context.hold(job.host, options.hold[response.status])
        if self._has_failed(job, response, options) and self._is_open(job):
            self._retry_response(job, response, options)
        return response

    def _is_open(self, job: Job) -> bool:
        return job.follow_up is None and not job.request.meta.get("dont_retry")

    def _has_failed(self, job: Job, response: Response, options: RetryOptions) -> bool:
        if options.when is not None:
            response.request = response.request or job.request
            when: Callable[[Response], bool | None] = load_object(options.when)
            if (verdict := when(response)) is not None:
                return verdict
        if response.status not in options.statuses:
            return False
        return response.status not in (403, 407) or not self._spider_handles(job.request, response.status)

    def _spider_handles(self, request: Request, status: int) -> bool:
        """Mirrors Scrapy's HttpErrorMiddleware."""
        meta, settings = request.meta, self.context.settings
        if meta.get("handle_httpstatus_all"):
            return True
        if "handle_httpstatus_list" in meta:
            return status in meta["handle_httpstatus_list"]
        listed = getattr(
            self.context.spider, "handle_httpstatus_list", settings.getlist("HTTPERROR_ALLOWED_CODES")
        )
        return settings.getbool("HTTPERROR_ALLOW_ALL") or status in listed

    def _retry_response(self, job: Job, response: Response, options: RetryOptions) -> None:
        if may_repeat(job.request, response.status, options, self.context.in_crawl):
            wall = self.context.clock.wall()
            free, last = job.original.meta.get(FREE_RETRIES, (0, wall - RECENTLY))
            serving = self.context.clock.now() - job.host.last_served <= wall - last
            is_free = response.status == 429 and serving and free < MAX_FREE_RETRIES
            after = min(retry_after(response, wall), options.max_retry_after)
            self.schedule(
                job, options, response_status_message(response.status), after=after, is_free=is_free
            )
            if job.follow_up and response.status == 429:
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
        used, allowed = meta.get("retry_times", 0), meta.get("max_retry_times")
        allowed = options.max_retries if allowed is None else allowed
        is_free = is_free or job.host.down
        if used >= allowed and not (is_free and allowed):
            self._give_up(job, used + 1, reason)
            return
        request = job.again()
        request.meta["retry_times"] = used + (not is_free)
        request.priority += meta.get("priority_adjust", context.settings.getint("RETRY_PRIORITY_ADJUST"))
        delay = max(backoff(options.base_delay, used, options.max_delay, context.random), after)
        logger.debug("Retrying %s in %.2f s: %s", redact(request.url), delay, reason)
        job.follow(FollowUp(request, Cause.RETRY, delay, reason, error))

    def _give_up(self, job: Job, attempts: int, reason: str) -> None:
        self.context.events.about(job, "gave-up", reason=reason)
        # A Client raises, so its caller needs no log line.
        level = self.context.settings["RETRY_GIVE_UP_LOG_LEVEL"] if self.context.in_crawl else "DEBUG"
        level = job.request.meta.get("give_up_log_level") or level
        logger.log(
            logging.getLevelNamesMapping().get(level, level),
            "Gave up retrying <%s %s> (failed %d times): %s",
            *(job.request.method, redact(job.request.url), attempts, reason),
        )

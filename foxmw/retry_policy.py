"""The rules for sending a request again, shared by every layer that retries."""

import logging
from dataclasses import dataclass
from functools import partial
from random import Random
from socket import gaierror
from typing import Any

from pydantic import Field
from scrapy import Request, Spider
from scrapy.exceptions import CannotResolveHostError
from scrapy.settings import BaseSettings
from twisted.internet.error import DNSLookupError

from foxmw.config.options import LayerOptions
from foxmw.config.values import Count, Duration, Method, SetOf, Status
from foxmw.events import Events
from foxmw.job import Blame, Cause, FollowUp, Job
from foxmw.urls import redact

logger = logging.getLogger(__name__)

STATUSES = frozenset({403, 407, 408, 429, 500, 502, 503, 504, 522, 524})
UNKNOWN_NAME = (CannotResolveHostError, DNSLookupError, gaierror)
IDEMPOTENT = frozenset({"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"})
# With these statuses, the server turned the request away without acting on it.
NOT_ACTED_ON = frozenset({403, 407, 408, 429})
JITTER = 0.25
MAX_FREE_DOUBLINGS = 4


def backoff(base: float, attempt: int, longest: float, random: Random) -> float:
    """`base` doubled `attempt` times, give or take a quarter, and at most `longest`."""
    return min(base * 2.0 ** min(attempt, 64) * random.uniform(1 - JITTER, 1 + JITTER), longest)


class RetryRules(LayerOptions):
    """The options of Retry that bind every layer that retries."""

    max_retries: Count = Field(3, description="Retries after the first attempt.")
    base_delay: Duration = Field(0.5, description="The first backoff. It doubles, give or take 25%.")
    max_delay: Duration = Field(30.0, description="The longest backoff.")
    max_retry_after: Duration = Field(
        300.0, description="The longest Retry-After obeyed. 0 ignores published budgets too."
    )
    statuses: SetOf[Status] = Field(STATUSES, description="Statuses to retry.")
    methods: SetOf[Method] | None = Field(
        None, description="Methods to repeat. By default, all in a crawl and idempotent ones in a Client."
    )


@dataclass(frozen=True, slots=True)
class RetryPolicy:
    """The retry options of one host, together with what the project and its spider have asked for."""

    options: RetryRules
    settings: BaseSettings
    spider: Spider | None
    """None in a `Client`."""
    events: Events
    random: Random

    def may_repeat(self, request: Request, status: int = 0, *, was_sent: bool = True) -> bool:
        """Whether the request allows retries, and sending it again cannot make the server act on it twice."""
        if request.meta.get("dont_retry"):
            return False
        if not was_sent or status in NOT_ACTED_ON:
            return True
        if self.options.methods is None:
            # Scrapy retries every method, and spiders rely on it.
            return self.spider is not None or request.method in IDEMPOTENT
        return request.method in map(str.upper, self.options.methods)

    def max_retries(self, request: Request, default: int | None = None) -> int:
        """The request's own limit, else `default`, else the host's."""
        limits = (request.meta.get("max_retry_times"), default, self.options.max_retries)
        return next(limit for limit in limits if limit is not None)

    def spider_handles(self, request: Request, status: int) -> bool:
        """Whether the spider asked for responses with this status, by the rules of Scrapy's HttpErrorMiddleware."""
        meta, settings = request.meta, self.settings
        if meta.get("handle_httpstatus_all"):
            return True
        if "handle_httpstatus_list" in meta:
            return status in meta["handle_httpstatus_list"]
        listed = getattr(self.spider, "handle_httpstatus_list", settings.getlist("HTTPERROR_ALLOWED_CODES"))
        return settings.getbool("HTTPERROR_ALLOW_ALL") or status in listed

    def excludes(self, status: int) -> bool:
        """Whether the project lists its own error statuses to retry, and this one is not among them."""
        statuses = self.options.statuses
        return status >= 400 and status not in statuses and statuses != STATUSES

    def delay(self, attempt: int, *, base: float | None = None, at_least: float = 0.0) -> float:
        """Seconds to wait before a retry. `base` replaces the host's first backoff, even if it is above `max_delay`."""
        longest = max(self.options.max_delay, base or 0.0)
        return max(backoff(self.options.base_delay if base is None else base, attempt, longest, self.random), at_least)

    def obeyed(self, job: Job, retry_after: float) -> float:
        """The part of a Retry-After that the page itself waits for. Under another identity, it may go at once."""
        return (
            0.0
            if job.diagnosis and job.diagnosis.blame is Blame.IDENTITY
            else min(retry_after, self.options.max_retry_after)
        )

    def has_retries(self, job: Job) -> bool:
        """A free retry is granted even when the others are used up, unless the limit is 0."""
        used: int = 0 if _is_free(job) else job.original.meta.get("retry_times", 0)
        return used < self.max_retries(job.original)

    def retry(self, job: Job, reason: str, *, after: float = 0.0, error: type[Exception] | None = None) -> None:
        """Gives the job a follow-up, no sooner than `after` seconds from now, unless its retries are used up."""
        meta = job.original.meta
        used = meta.get("retry_times", 0)
        if not self.has_retries(job):
            if used and job.diagnosis:  # An outage may be to blame, and then the page is not given up.
                job.give_up = partial(self.give_up, job, reason)
            else:
                self.give_up(job, reason)
            return
        request = job.again()
        request.meta["retry_times"] = used + (not _is_free(job))
        request.priority += meta.get("priority_adjust", self.settings.getint("RETRY_PRIORITY_ADJUST"))
        delay = self.delay(max(used, _free_doublings(job)), at_least=after)
        logger.debug("Retrying %s in %.2f s: %s", redact(request.url), delay, reason)
        job.follow(FollowUp(request, Cause.RETRY, delay, reason, error))

    def give_up(self, job: Job, reason: str) -> None:
        self.events.about(job, "gave-up", reason=reason)
        # A Client raises, so its caller needs no log line.
        level: Any = self.settings.get("RETRY_GIVE_UP_LOG_LEVEL", "ERROR") if self.spider else "DEBUG"
        level = job.request.meta.get("give_up_log_level") or level
        logger.log(
            logging.getLevelNamesMapping().get(level, level),
            "Gave up retrying <%s %s> (failed %d times): %s",
            job.request.method,
            redact(job.request.url),
            job.original.meta.get("retry_times", 0) + 1,
            reason,
        )


def _free_doublings(job: Job) -> int:
    """A page that a limit keeps refusing looks like a bad URL, so its free retries back off until the limit passes."""
    diagnosis = job.diagnosis
    if not (diagnosis and diagnosis.refused and diagnosis.blame is Blame.URL):
        return 0
    return min(diagnosis.failures - 1, MAX_FREE_DOUBLINGS)


def _is_free(job: Job) -> bool:
    return job.diagnosis is not None and job.diagnosis.free

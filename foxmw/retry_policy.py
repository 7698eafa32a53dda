"""The rules for sending a request again, shared by every layer that retries."""

from dataclasses import dataclass
from random import Random

from scrapy import Request, Spider
from scrapy.settings import BaseSettings

from foxmw.config.schema import DEFAULTS, RetryOptions

IDEMPOTENT = frozenset({"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"})
# With these statuses, the server turned the request away without acting on it.
NOT_ACTED_ON = frozenset({403, 407, 408, 429})
JITTER = 0.25


def backoff(base: float, attempt: int, longest: float, random: Random) -> float:
    """`base` doubled `attempt` times, give or take a quarter, and at most `longest`."""
    return min(base * 2.0 ** min(attempt, 64) * random.uniform(1 - JITTER, 1 + JITTER), longest)


@dataclass(frozen=True, slots=True)
class RetryPolicy:
    """The retry options of one host, together with what the project and its spider have asked for."""

    options: RetryOptions
    settings: BaseSettings
    spider: Spider | None
    """None in a `Client`."""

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
        return status >= 400 and status not in statuses and statuses != DEFAULTS.retry.statuses

    def delay(self, attempt: int, random: Random, *, base: float | None = None, at_least: float = 0.0) -> float:
        """Seconds to wait before a retry. `base` replaces the host's first backoff, even if it is above `max_delay`."""
        longest = max(self.options.max_delay, base or 0.0)
        return max(backoff(self.options.base_delay if base is None else base, attempt, longest, random), at_least)

    def obeyed(self, retry_after: float) -> float:
        """The part of a site's Retry-After that is waited for."""
        return min(retry_after, self.options.max_retry_after)

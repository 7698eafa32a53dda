"""Another attempt after a failure that may pass."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from pydantic import Field
from scrapy.http import Response
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object
from scrapy.utils.python import global_object_name
from scrapy.utils.response import response_status_message
from twisted.web.client import RequestNotSent, RequestTransmissionFailed  # type: ignore[attr-defined]

from foxmw.config.entries import Tree
from foxmw.config.options import Stock
from foxmw.config.values import Duration, ImportPath, MapOf, Status, written_duration
from foxmw.context import Context, Shared
from foxmw.errors import FoxmwError, StatusError
from foxmw.job import Fetcher, Job
from foxmw.layer import Layer
from foxmw.pacing.pushback import retry_after
from foxmw.retry_policy import RetryPolicy, RetryRules
from foxmw.transport.errors import was_sent

# foxmw retries these by default and Scrapy does not, so a spider that handles them expects the first answer.
EXTRA_STATUSES = frozenset({403, 407})
# Under stock Scrapy, Twisted resends after these by itself.
STALE_CONNECTION = (RequestNotSent, RequestTransmissionFailed)
QUICK_BACKOFF = 2.0

_load_when: Callable[[Any], Callable[[Response], bool | None]] = lru_cache(maxsize=64)(load_object)


class RetryOptions(RetryRules):
    hold: MapOf[Status, Duration] = Field({}, description="Statuses that hold the whole host, and for how long.")
    when: ImportPath | None = Field(
        None,
        description="Import path of `f(response)`: True retries, False vetoes, None leaves it to `statuses`.",
    )

    settings = {"RETRY_ENABLED": "enabled", "RETRY_TIMES": "max_retries", "RETRY_HTTP_CODES": "statuses"}
    replaces = Stock("scrapy.downloadermiddlewares.retry.RetryMiddleware", order_matters=True)

    @classmethod
    def implied(cls, given: Tree | None, settings: BaseSettings | None) -> Tree:
        times = given and not given.keys() & {"base_delay", "max_delay"} and given.get("max_retries")
        # A project that asks Scrapy for many retries expects them to be quick.
        if times and times.from_scrapy and times.value > cls.model_fields["max_retries"].default:
            return {"max_delay": times._replace(value=QUICK_BACKOFF)}
        return {}

    def differences(self, settings: BaseSettings) -> Iterator[str]:
        times, statuses = settings.getint("RETRY_TIMES"), set(map(int, settings.getlist("RETRY_HTTP_CODES")))
        text = f"up to {self.max_retries} times" + (f" (Scrapy: {times})" if times != self.max_retries else "")
        text += f", backing off from {written_duration(self.base_delay)}"
        for word, listed in ("also", self.statuses - statuses), ("not", statuses - self.statuses):
            text += f"; {word} {', '.join(map(str, sorted(listed)))}" if listed else ""
        yield text
        if self.max_retry_after:
            yield f"Retry-After is waited for, up to {written_duration(self.max_retry_after)} (max_retry_after)"
            yield "a used-up budget that a site publishes is waited for (limiter.max_reset)"


class Retry(Layer[RetryOptions]):
    """Retries network errors and `statuses`, `max_retries` times, after `base_delay` seconds that double."""

    section = "retry"
    pages_only = True

    def share(self, shared: Shared) -> None:
        shared.retry_rules = self.options_at

    def open(self, context: Context) -> None:
        super().open(context)
        listed = map(load_object, context.settings.getlist("RETRY_EXCEPTIONS"))
        self._errors: tuple[type[Exception], ...] = (*listed, *STALE_CONNECTION)
        self._extra_statuses = EXTRA_STATUSES - set(map(int, context.settings.getlist("RETRY_HTTP_CODES")))

    async def handle(self, job: Job, fetch: Fetcher, options: RetryOptions) -> Response:
        try:
            response = await fetch(job)
        except Exception as error:
            if self._has_failed(job, error, options) and self._may_resend(job, error, options):
                self._policy(job, options).retry(job, global_object_name(type(error)), error=type(error))
            raise
        if response.status in options.hold and job.latency is not None:
            self.context.hold(job.sender, options.hold[response.status])
        if (response.status in options.statuses or options.when) and self._has_failed(job, response, options):
            self._retry_response(job, response, options)
        return response

    def hides(self, job: Job, outcome: Response | Exception, stock: Any) -> bool:
        # A status that only foxmw retries, such as 403, stays in sight of the middlewares that handle it today.
        if isinstance(outcome, Response) and outcome.status not in stock.retry_http_codes:
            return False
        options = self.options_for(job.lane.host, job.lane.skip)
        return (
            options is not None
            and self._has_failed(job, outcome, options)
            and self._may_resend(job, outcome, options)
            and self._policy(job, options).has_retries(job)
        )

    def _policy(self, job: Job, options: RetryOptions) -> RetryPolicy:
        return self.context.retry_policy(job.lane.host, options)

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
        return not (is_extra and self._policy(job, options).spider_handles(job.request, outcome.status))

    def _may_resend(self, job: Job, outcome: Response | Exception, options: RetryOptions) -> bool:
        return self._policy(job, options).may_repeat(job.request, _status(outcome), was_sent=was_sent(outcome))

    def _retry_response(self, job: Job, response: Response, options: RetryOptions) -> None:
        if self._may_resend(job, response, options):
            policy = self._policy(job, options)
            after = policy.obeyed(job, retry_after(response, self.context.clock.wall()))
            policy.retry(job, response_status_message(response.status), after=after)
        if job.follow_up is None:
            job.fault = StatusError(response)


def _status(outcome: Response | Exception) -> int:
    return outcome.status if isinstance(outcome, Response) else 0

"""Backs off from challenge and denial pages, and keeps them from the spider."""

from typing import Any

from scrapy.exceptions import CloseSpider
from scrapy.http import Response

from foxmw.compat import BodyFileResponse
from foxmw.config.schema import DEFAULTS, BlockDetectorOptions, Config
from foxmw.context import Context
from foxmw.errors import BLOCKED, Blocked
from foxmw.job import Cause, Fetcher, FollowUp, Job
from foxmw.meta import BLOCK_RETRIES
from foxmw.middleware.backoff import backoff
from foxmw.middleware.block_detector.matcher import Matcher
from foxmw.middleware.block_detector.signature import Signature
from foxmw.middleware.layer import Layer
from foxmw.middleware.retry import allowed_retries, may_repeat
from foxmw.pacing.pushback import retry_after
from foxmw.urls import DomainMap


class BlockDetector(Layer[BlockDetectorOptions]):
    """Retries a block `max_retries` times, after `base_delay` seconds and then twice as long each time."""

    section = "block_detector"

    def __init__(
        self,
        max_retries: int = DEFAULTS.block_detector.max_retries,
        base_delay: float | str = DEFAULTS.block_detector.base_delay,
        **options: Any,
    ) -> None:
        super().__init__(max_retries=max_retries, base_delay=base_delay, **options)

    def configure(self, config: Config) -> None:
        super().configure(config)
        self._build_matchers()

    def open(self, context: Context) -> None:
        super().open(context)
        self._build_matchers()

    def _build_matchers(self) -> None:
        self._matcher = Matcher(self.options)
        self._matchers = DomainMap({domain: Matcher(each) for domain, each in self.domains.entries.items()})

    async def handle(self, job: Job, fetch: Fetcher, options: BlockDetectorOptions) -> Response:
        response = await fetch(job)
        matcher = self._matchers.get(job.lane.host, self._matcher)
        if signature := matcher.match(response, _body_of(job, response)):
            self._act(job, response, signature, options)
        return response

    def _act(self, job: Job, response: Response, signature: Signature, options: BlockDetectorOptions) -> None:
        name, action = signature.name, signature.action
        self.context.events.about(job, "block", status=response.status, reason=name, detail=action)
        response.flags.append(BLOCKED + name)
        if action == "flag" or (signature.passive and (job.follow_up or job.fault)):
            return
        job.fault = Blocked(name, response)
        if signature.passive:
            return
        if action == "close":
            raise CloseSpider(BLOCKED + name) if self.context.in_crawl else job.fault
        if job.latency is not None:
            # The request's own wait doubles, but not the host's: one blocked URL may not stall the rest.
            self.context.hold(job.host, options.base_delay)
        if job.follow_up and job.follow_up.cause is Cause.HOOK:
            return
        # This replaces a follow-up of Retry or Redirect even with none, or their attempts would add to ours.
        job.follow_up = self._retry(job, response, name, options)
        if job.follow_up is None and 200 <= response.status < 300:
            response.request = response.request or job.request
            raise job.fault

    def _retry(self, job: Job, response: Response, name: str, options: BlockDetectorOptions) -> FollowUp | None:
        context, meta = self.context, job.request.meta
        retry = context.config.layers_for(job.lane.host).retry
        retries = meta.get(BLOCK_RETRIES, 0)
        if (
            meta.get("dont_retry")
            or retries >= allowed_retries(job.request, options.max_retries)
            or not may_repeat(job.request, response.status, retry, context.in_crawl)
        ):
            return None
        request = job.again()
        request.meta[BLOCK_RETRIES] = retries + 1
        delay = backoff(options.base_delay, retries, max(retry.max_delay, options.base_delay), context.random)
        asked = min(retry_after(response, context.clock.wall()), retry.max_retry_after)
        return FollowUp(request, Cause.BLOCK, max(delay, asked), BLOCKED + name)


def _body_of(job: Job, response: Response) -> bytes | None:
    """None if the response does not hold the whole page."""
    if job.request.method == "HEAD" or response.status == 206 or isinstance(response, BodyFileResponse):
        return None
    return response.body

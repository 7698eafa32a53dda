"""Backs off from challenge and denial pages, and keeps them from the spider."""

import logging
from typing import Any

from scrapy.exceptions import CloseSpider
from scrapy.http import Response

from foxmw.compat import BodyFileResponse
from foxmw.config.schema import DEFAULTS, BlockDetectorOptions, Config
from foxmw.context import Context
from foxmw.errors import BLOCKED, Blocked
from foxmw.job import Cause, Fetcher, FollowUp, Job
from foxmw.meta import BLOCK_RETRIES
from foxmw.middleware.block_detector.matcher import Matcher
from foxmw.middleware.block_detector.signature import Signature
from foxmw.middleware.layer import Layer
from foxmw.pacing.pushback import retry_after
from foxmw.retry_policy import RetryPolicy
from foxmw.urls import DomainMap

logger = logging.getLogger(__name__)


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
        context, name, status = self.context, signature.name, response.status
        policy = RetryPolicy(context.config.layers_for(job.lane.host).retry, context.settings, context.spider)
        action = signature.action
        # Every spider takes a 200, so listing that status says nothing about blocks.
        if action == "retry" and status != 200 and policy.spider_handles(job.request, status):
            action = "flag"
        context.events.about(job, "block", status=status, reason=name, detail=action)
        response.flags.append(BLOCKED + name)
        if action == "flag" or (signature.passive and (job.follow_up or job.fault)):
            return
        job.fault = Blocked(name, response)
        if signature.passive:
            return
        if action == "close":
            raise CloseSpider(BLOCKED + name) if context.in_crawl else job.fault
        if policy.excludes(status):
            return
        self._warn_once(job, name)
        if job.latency is not None:
            # The request's own wait doubles, but not the host's: one blocked URL must not stall the rest.
            context.hold(job.host, options.base_delay)
        if job.follow_up and job.follow_up.cause is Cause.HOOK:
            return
        # A follow-up from Retry or Redirect is discarded, or their attempts would add to those for the block.
        job.follow_up = self._retry(job, response, name, options, policy)
        if job.follow_up is None and 200 <= status < 300:
            response.request = response.request or job.request
            raise job.fault

    def _warn_once(self, job: Job, name: str) -> None:
        warned: set[str] = job.host.state.setdefault(self.section, set())
        if name not in warned:
            warned.add(name)
            logger.warning(
                "%s answered with a block page (%s). Such pages slow the host and are kept from the callback. "
                "If it is an ordinary page, list the pattern in block_detector.disable.",
                job.origin.text,
                name,
            )

    def _retry(
        self, job: Job, response: Response, name: str, options: BlockDetectorOptions, policy: RetryPolicy
    ) -> FollowUp | None:
        used, allowed = job.request.meta.get(BLOCK_RETRIES, 0), policy.max_retries(job.request, options.max_retries)
        if used >= allowed or not policy.may_repeat(job.request, response.status):
            return None
        request = job.again()
        request.meta[BLOCK_RETRIES] = used + 1
        asked = policy.obeyed(retry_after(response, self.context.clock.wall()))
        delay = policy.delay(used, self.context.random, base=options.base_delay, at_least=asked)
        return FollowUp(request, Cause.BLOCK, delay, BLOCKED + name)


def _body_of(job: Job, response: Response) -> bytes | None:
    """None if the response does not hold the whole page."""
    if job.request.method == "HEAD" or response.status == 206 or isinstance(response, BodyFileResponse):
        return None
    return response.body

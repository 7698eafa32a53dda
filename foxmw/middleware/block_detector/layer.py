"""Backs off from challenge and denial pages, and keeps them from the spider."""

import logging
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field
from scrapy.exceptions import CloseSpider
from scrapy.http import Response
from scrapy.settings import BaseSettings

from foxmw.compat import BodyFileResponse
from foxmw.config.options import LayerOptions
from foxmw.config.scrapy_settings import setting
from foxmw.config.section import Section
from foxmw.config.values import Count, Duration, Line, ListOf, Size, Status
from foxmw.context import Context, Shared
from foxmw.errors import BLOCKED, Blocked
from foxmw.job import Cause, Fetcher, FollowUp, Job
from foxmw.layer import Layer
from foxmw.meta import BLOCK_RETRIES
from foxmw.middleware.block_detector.matcher import Matcher
from foxmw.middleware.block_detector.signature import Signature, built_in_names
from foxmw.pacing.pushback import retry_after
from foxmw.retry_policy import RetryPolicy

logger = logging.getLogger(__name__)


class BlockPattern(Section):
    name: Line = Field(description="Names the block in flags, errors and metrics.")
    status: ListOf[Status] = Field((), description="Any of these statuses.")
    body_contains: ListOf[Annotated[str, Field(min_length=1)]] = Field(
        (), description="Any of these texts, in any case."
    )
    headers: dict[str, str] = Field({}, description="All of these headers, each containing its text.")
    min_size: Size = Field(0, description="The smallest body.")
    max_size: Size | None = Field(None, description="The largest body.")
    action: Literal["retry", "flag", "close"] = Field("retry", description="`retry`, `flag` or `close`.")


def _check_pattern(pattern: BlockPattern) -> BlockPattern:
    """One with no condition only sets the action of the built-in pattern of its name."""
    if not Signature(**dict(pattern)).has_condition and pattern.name not in built_in_names():
        raise ValueError(
            f"{pattern.name!r} would match every page. Give it a status, body_contains, headers, min_size or max_size."
        )
    return pattern


def _check_built_in(name: str) -> str:
    if name not in built_in_names():
        raise ValueError(f"{name!r} is none of: {', '.join(built_in_names())}")
    return name


class BlockDetectorOptions(LayerOptions):
    max_retries: Count = Field(3, description="How often a block is retried.")
    base_delay: Duration = Field(1.0, description="The first backoff. It doubles.")
    patterns: ListOf[Annotated[BlockPattern, AfterValidator(_check_pattern)]] = Field(
        (), description="Your own patterns."
    )
    disable: ListOf[Annotated[str, AfterValidator(_check_built_in)]] = Field(
        (), description="Built-in patterns to leave out."
    )

    @classmethod
    def carried(cls, settings: BaseSettings) -> Iterator[tuple[str, str, Any]]:
        # A project that asks Scrapy for many retries expects them to cover block pages too.
        if (times := setting(settings, "RETRY_TIMES", int).value or 0) > cls.model_fields["max_retries"].default:
            yield "RETRY_TIMES", "max_retries", times

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher([Signature(**dict(pattern)) for pattern in self.patterns], self.disable)

    def differences(self, settings: BaseSettings) -> Iterator[str]:
        yield "block pages are retried and slow the host, and never reach a callback as pages"


class BlockDetector(Layer[BlockDetectorOptions]):
    """Retries a block `max_retries` times, after `base_delay` seconds and then twice as long each time."""

    section = "block_detector"
    pages_only = True

    def share(self, shared: Shared) -> None:
        shared.is_block = self._is_block

    def _is_block(self, job: Job, response: Response) -> bool:
        options = self.options_for(job.lane.host, job.lane.skip)
        signature = _match(job, response, options) if options else None
        return signature is not None and signature.action == "retry"

    def open(self, context: Context) -> None:
        super().open(context)
        _ = self.options.matcher  # It reads a file, which would block the event loop later.

    async def handle(self, job: Job, fetch: Fetcher, options: BlockDetectorOptions) -> Response:
        response = await fetch(job)
        if signature := _match(job, response, options):
            self._act(job, response, signature, options)
        return response

    def _act(self, job: Job, response: Response, signature: Signature, options: BlockDetectorOptions) -> None:
        context, name, status = self.context, signature.name, response.status
        policy = context.retry_policy(job.lane.host)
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
            context.hold(job.sender, options.base_delay)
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
        if not policy.may_repeat(job.request, response.status):
            return None
        if used >= allowed:
            if used:
                # Tells outer layers that the retries are used up.
                job.give_up = job.give_up or (lambda: None)
            return None
        request = job.again()
        request.meta[BLOCK_RETRIES] = used + 1
        asked = policy.obeyed(job, retry_after(response, self.context.clock.wall()))
        delay = policy.delay(used, base=options.base_delay, at_least=asked)
        return FollowUp(request, Cause.BLOCK, delay, BLOCKED + name)


def _match(job: Job, response: Response, options: BlockDetectorOptions) -> Signature | None:
    lacks_body = job.request.method == "HEAD" or response.status == 206 or isinstance(response, BodyFileResponse)
    return options.matcher.match(response, None if lacks_body else response.body)

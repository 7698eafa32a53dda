"""Obeys robots.txt."""

import asyncio
from collections.abc import Awaitable, Callable
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from math import inf
from typing import Any

from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response

from foxmw import errors
from foxmw.config.schema import DEFAULTS, RobotsOptions
from foxmw.context import Context
from foxmw.job import Cause, Fetcher, FollowUp, Job
from foxmw.limits import Limits
from foxmw.meta import IS_ROBOTS
from foxmw.middleware.backoff import backoff
from foxmw.middleware.layer import Layer
from foxmw.middleware.retry import UNKNOWN_NAME
from foxmw.middleware.robots_txt.request import next_hop, robots_request
from foxmw.middleware.robots_txt.rules import Rules
from foxmw.tasks import Tasks
from foxmw.urls import WEB_SCHEMES, redact

NO_RULES = Rules(b"")
# Larger files are parsed off the event loop. Smaller ones are often the same on many hosts.
SMALL_FILE = 4096
# In a larger file, one look-up can take milliseconds, so that leaves the event loop too.
LARGE_FILE = 64 * 1024
LONGEST_BACKOFF = 30.0
# A postponed page waits by the wall clock, and may come back a moment early.
SLACK = 0.001
# These say nothing about robots.txt, and would have ended the page's own request as well.
PACING_ERRORS = (errors.Interrupted, errors.WaitBudgetExceeded, errors.LimiterUnavailable)

_parse_small = lru_cache(maxsize=256)(Rules)


@dataclass(slots=True)
class _Site:
    """What is known of one origin's robots.txt."""

    rules: Rules | None = None
    expires: float = -inf
    fetching: "asyncio.Task[Exception | None] | None" = None
    max_wait: float | None = None
    """That of the page which began the fetch."""
    failures: int = 0
    failing_since: float = 0.0
    unreachable: str = ""
    """Once the asking has ended without rules: why."""
    delay: float = 0.0


class RobotsTxt(Layer[RobotsOptions]):
    """Refuses what robots.txt forbids for `user_agent`, and keeps its Crawl-delay."""

    section = "robots_txt"

    def __init__(self, user_agent: str | None = DEFAULTS.robots_txt.user_agent, **options: Any) -> None:
        super().__init__(user_agent=user_agent, **options)
        self.on_parsed: Callable[[Rules, Request, Response], Awaitable[object]] | None = None

    def open(self, context: Context) -> None:
        super().open(context)
        self._tasks = Tasks()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def wrap(self, fetch: Fetcher) -> Fetcher:
        obey = super().wrap(fetch)
        return lambda job: _send_robots(job, fetch, self.context) if job.request.meta.get(IS_ROBOTS) else obey(job)

    def limit(self, limits: Limits, options: RobotsOptions) -> None:
        for site in limits.host.state.get(self.section, {}).values():
            if site.delay and options.crawl_delay != "ignore":
                limits.own.space(site.delay)
            if site.rules is None:
                self._limit_without_rules(limits, site, options)

    def _limit_without_rules(self, limits: Limits, site: _Site, options: RobotsOptions) -> None:
        now = self.context.clock.now()
        if not site.unreachable and (site.fetching or site.failures):
            # The rest of the host's requests are better off waiting in the queue.
            limits.wait(max(site.expires - now, 0), self.section, single=bool(site.fetching))
        elif options.on_unreachable == "refuse" and all(
            each.rules is None and each.unreachable and now < each.expires
            for each in limits.host.state[self.section].values()
        ):
            # The queue lets them out to be refused. Behind a Retry-After, they would outlast each verdict.
            limits.max_wait = 0

    async def handle(self, job: Job, fetch: Fetcher, options: RobotsOptions) -> Response:
        if job.origin.scheme in WEB_SCHEMES and job.origin.host:
            sites: dict[str, _Site] = job.host.state.setdefault(self.section, {})
            site = sites.get(job.origin.text) or sites.setdefault(job.origin.text, _Site())
            if self.context.clock.now() + SLACK >= site.expires:
                await self._refresh(job, site, options)
            if site.rules is None:
                self._go_without_rules(job, site, options)
            elif site.rules is not NO_RULES:
                await self._check(job, site, site.rules, options)
        return await fetch(job)

    def _agent(self, job: Job, options: RobotsOptions) -> str | bytes:
        return options.user_agent or job.request.headers.get(b"User-Agent") or self.context.settings["USER_AGENT"] or ""

    async def _check(self, job: Job, site: _Site, rules: Rules, options: RobotsOptions) -> None:
        url, agent = job.request.url, self._agent(job, options)
        is_large = rules.size > LARGE_FILE
        if not (await asyncio.to_thread(rules.allowed, url, agent) if is_large else rules.allowed(url, agent)):
            raise errors.RobotsDisallowed(
                f"Forbidden by robots.txt: {redact(url)}. robots_txt.enabled switches the check off."
            )
        if asked := rules.crawl_delay(agent):
            if (delay := _delay_to_keep(asked, options)) is None:
                raise errors.WaitBudgetExceeded(
                    f"{job.origin.text} asks for a Crawl-delay of {asked:g} s, more than robots_txt.max_crawl_delay.",
                    asked,
                )
            site.delay = max(site.delay, delay)
            job.host.keep(self.context.clock.now() + 2 * site.delay)

    def _go_without_rules(self, job: Job, site: _Site, options: RobotsOptions) -> None:
        if not site.unreachable:
            wait = max(site.expires - self.context.clock.now(), 0)
            if job.meta.max_wait is not None and wait > job.meta.max_wait:
                message = f"{job.origin.text}/robots.txt is failing, and is asked again in {wait:.3g} s, past max_wait."
                raise errors.WaitBudgetExceeded(message, wait)
            job.follow(FollowUp(job.again(), Cause.WAIT, wait, error=errors.Postponed))
            raise errors.Postponed
        if options.on_unreachable == "refuse":
            raise errors.RobotsUnreachable(
                f"{job.origin.text}/robots.txt is unreachable ({site.unreachable}). "
                "robots_txt.on_unreachable: allow would go on without it."
            )

    async def _refresh(self, job: Job, site: _Site, options: RobotsOptions) -> None:
        if site.fetching is None:
            # Its own task, so that cancelling one page does not fail the others that wait.
            site.fetching, site.max_wait = self._tasks.spawn(self._fetch(job, site, options)), job.meta.max_wait
        task, max_wait = site.fetching, site.max_wait
        await asyncio.wait([task])
        if task.cancelled():
            raise errors.Interrupted(f"Closed while waiting for {job.origin.text}/robots.txt")
        # One page's impatience may not fail another.
        if (error := task.result()) and max_wait == job.meta.max_wait:
            raise copy(error)

    async def _fetch(self, job: Job, site: _Site, options: RobotsOptions) -> Exception | None:
        """Updates the site. Returns an error that the waiting pages must raise."""
        try:
            response = await self.context.send(robots_request(job))
            self.context.events.about(job, "robots", status=response.status)
            if _is_failure(response):
                self._failed(job, site, options, f"status {response.status}")
            else:
                await self._adopt(job, site, options, response)
        except PACING_ERRORS as error:
            return error
        except IgnoreRequest:
            # Too many redirects, or one that may not be followed: RFC 9309 counts that as no file.
            self._succeeded(site, NO_RULES, 0.0, options)
        except Exception as error:
            self.context.events.about(job, "robots", reason=str(type(error)))
            self._failed(job, site, options, type(error).__name__, unknown_name=isinstance(error, UNKNOWN_NAME))
        finally:
            site.fetching = None
        return None

    async def _adopt(self, job: Job, site: _Site, options: RobotsOptions, response: Response) -> None:
        body, agent = response.body if 200 <= response.status < 300 else b"", self._agent(job, options)
        if len(body) <= SMALL_FILE:
            rules = _parse_small(body) if body else NO_RULES
            asked = rules.crawl_delay(agent)
        else:
            rules = await asyncio.to_thread(Rules, body)
            asked = await asyncio.to_thread(rules.crawl_delay, agent)
        if self.on_parsed:
            await self.on_parsed(rules, job.request, response)
        self._succeeded(site, rules, _delay_to_keep(asked, options) or 0.0, options)

    def _succeeded(self, site: _Site, rules: Rules, delay: float, options: RobotsOptions) -> None:
        site.rules, site.expires = rules, self.context.clock.now() + options.ttl
        site.failures, site.unreachable, site.delay = 0, "", delay

    def _failed(self, job: Job, site: _Site, options: RobotsOptions, why: str, *, unknown_name: bool = False) -> None:
        now, retry = self.context.clock.now(), self.context.config.layers_for(job.lane.host).retry
        if not site.failures:
            site.failing_since, site.unreachable = now, ""
        site.failures += 1
        deadline = site.failing_since + options.unreachable_wait
        out_of_retries = unknown_name and site.failures > (retry.max_retries if retry.enabled else 0)
        if site.rules is not None or now + SLACK >= deadline or out_of_retries:
            site.failures, site.unreachable, site.expires = 0, why, now + options.unreachable_wait
        else:
            # A floor, so that a short retry.base_delay does not hammer a failing host for the whole wait.
            base = retry.base_delay if unknown_name else max(retry.base_delay, DEFAULTS.retry.base_delay)
            site.expires = min(now + backoff(base, site.failures - 1, LONGEST_BACKOFF, self.context.random), deadline)
        job.host.keep(site.expires + options.unreachable_wait)


async def _send_robots(job: Job, fetch: Fetcher, context: Context) -> Response:
    """The layer's own request, on its way through the chain."""
    job.limits.append(_keep_delays)
    response = await fetch(job)
    if _is_failure(response):
        job.fault = errors.StatusError(response)  # Or the HTTP cache would repeat it for good.
    elif job.follow_up is None and (hop := next_hop(job, response, context.settings)):
        job.follow(FollowUp(hop, Cause.REDIRECT))
    return response


def _keep_delays(limits: Limits) -> None:
    for site in limits.host.state.get(RobotsTxt.section, {}).values():
        limits.own.space(site.delay)


def _is_failure(response: Response) -> bool:
    return response.status >= 500 or response.status == 429


def _delay_to_keep(asked: float, options: RobotsOptions) -> float | None:
    """None if the site asks for too much."""
    if options.crawl_delay == "ignore":
        return 0.0
    if asked > options.max_crawl_delay and options.crawl_delay == "obey":
        return None
    return min(asked, options.max_crawl_delay)

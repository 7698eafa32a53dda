"""Obeys robots.txt."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import lru_cache
from math import inf
from typing import Any

from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK

from foxmw import errors
from foxmw.config.schema import DEFAULTS, RobotsOptions
from foxmw.context import Context
from foxmw.job import Cause, Fetcher, FollowUp, Job
from foxmw.limits import Limits
from foxmw.meta import SOURCE
from foxmw.middleware.backoff import backoff
from foxmw.middleware.layer import Layer
from foxmw.middleware.retry import UNKNOWN_NAME
from foxmw.robots import Rules
from foxmw.urls import WEB_SCHEMES, redact

NO_RULES = Rules(b"")
# Larger files are parsed off the event loop. Smaller ones are often the same on many hosts.
SMALL_FILE = 4096
MAX_DOWNLOAD = 32 * 1024 * 1024
LONGEST_BACKOFF = 30.0
# robots.txt takes the page's route.
ROUTE_KEYS = ("proxy", "proxy_headers", "bindaddress", "download_handler", "download_timeout", "impersonate")
ROUTE_HEADERS = (b"User-Agent", b"Proxy-Authorization")
SKIPPED_LAYERS = ("dedup", "deltafetch", "circuit_breaker", "referer", "block_detector", "retry")
# These say nothing about robots.txt, and would have ended the page's own request as well.
PACING_ERRORS = (errors.Interrupted, errors.WaitBudgetExceeded, errors.LimiterUnavailable)

_parse_small = lru_cache(maxsize=256)(Rules)


@dataclass(slots=True)
class _Site:
    """What is known of one origin's robots.txt."""

    rules: Rules | None = None
    expires: float = -inf
    fetching: "asyncio.Task[Exception | None] | None" = None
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
        self._tasks: set[asyncio.Task[Exception | None]] = set()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def limit(self, limits: Limits, options: RobotsOptions) -> None:
        for site in limits.host.state.get(self.section, {}).values():
            if site.delay:
                limits.own.space(site.delay)
            if site.rules is None and not site.unreachable and (site.fetching or site.failures):
                # The rest of the host's requests are better off waiting in the queue.
                limits.wait(
                    max(site.expires - self.context.clock.now(), 0), self.section, single=bool(site.fetching)
                )

    async def handle(self, job: Job, fetch: Fetcher, options: RobotsOptions) -> Response:
        if job.origin.scheme in WEB_SCHEMES:
            sites: dict[str, _Site] = job.host.state.setdefault(self.section, {})
            site = sites.get(job.origin.text) or sites.setdefault(job.origin.text, _Site())
            if self.context.clock.now() >= site.expires:
                await self._refresh(job, site, options)
            if site.rules is None:
                self._go_without_rules(job, site, options)
            elif site.rules is not NO_RULES:
                self._check(job, site, site.rules, options)
        return await fetch(job)

    def _check(self, job: Job, site: _Site, rules: Rules, options: RobotsOptions) -> None:
        agent = (
            options.user_agent
            or job.request.headers.get(b"User-Agent")
            or self.context.settings["USER_AGENT"]
        )
        if not rules.allowed(job.request.url, agent or ""):
            raise errors.RobotsDisallowed(
                f"Forbidden by robots.txt: {redact(job.request.url)}. robots_txt.enabled switches the check off."
            )
        if options.crawl_delay == "ignore" or not (delay := rules.crawl_delay(agent or "")):
            return
        if delay > options.max_crawl_delay and options.crawl_delay == "obey":
            raise errors.WaitBudgetExceeded(
                f"{job.origin.text} asks for a Crawl-delay of {delay:g} s, more than robots_txt.max_crawl_delay.",
                delay,
            )
        site.delay = max(site.delay, min(delay, options.max_crawl_delay))
        job.host.keep(self.context.clock.now() + 2 * site.delay)

    def _go_without_rules(self, job: Job, site: _Site, options: RobotsOptions) -> None:
        if not site.unreachable:
            wait = max(site.expires - self.context.clock.now(), 0)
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
            site.fetching = asyncio.create_task(self._fetch(job, site, options))
            self._tasks.add(site.fetching)
            site.fetching.add_done_callback(self._tasks.discard)
        if error := await asyncio.shield(site.fetching):
            raise error

    async def _fetch(self, job: Job, site: _Site, options: RobotsOptions) -> Exception | None:
        """Updates the site. Returns an error that the waiting pages must raise."""
        try:
            response = await self.context.send(_robots_request(job))
            self.context.events.about(job, "robots", status=response.status)
            if response.status >= 500 or response.status == 429:
                self._failed(job, site, options, f"status {response.status}")
            else:
                self._succeeded(site, await self._parse(job.request, response), options)
        except PACING_ERRORS as error:
            return error
        except IgnoreRequest:
            # Too many redirects, or one that may not be followed: RFC 9309 counts that as no file.
            self._succeeded(site, NO_RULES, options)
        except Exception as error:
            self.context.events.about(job, "robots", reason=str(type(error)))
            self._failed(
                job, site, options, type(error).__name__, unknown_name=isinstance(error, UNKNOWN_NAME)
            )
        finally:
            site.fetching = None
        return None

    async def _parse(self, request: Request, response: Response) -> Rules:
        if not 200 <= response.status < 300:
            rules = NO_RULES
        elif len(response.body) <= SMALL_FILE:
            rules = _parse_small(response.body)
        else:
            rules = await asyncio.to_thread(Rules, response.body)
        if self.on_parsed:
            await self.on_parsed(rules, request, response)
        return rules

    def _succeeded(self, site: _Site, rules: Rules, options: RobotsOptions) -> None:
        site.rules, site.expires = rules, self.context.clock.now() + options.ttl
        site.failures, site.unreachable, site.delay = 0, "", 0.0

    def _failed(
        self, job: Job, site: _Site, options: RobotsOptions, why: str, *, unknown_name: bool = False
    ) -> None:
        now, retry = self.context.clock.now(), self.context.config.middleware.retry
        if not site.failures:
            site.failing_since, site.unreachable = now, ""
        site.failures += 1
        deadline = site.failing_since + options.unreachable_wait
        if site.rules is not None or now >= deadline or (unknown_name and site.failures > retry.max_retries):
            site.failures, site.unreachable, site.expires = 0, why, now + options.unreachable_wait
        else:
            # A floor, so that a short retry.base_delay does not hammer a failing host for the whole wait.
            base = retry.base_delay if unknown_name else max(retry.base_delay, DEFAULTS.retry.base_delay)
            site.expires = min(
                now + backoff(base, site.failures - 1, LONGEST_BACKOFF, self.context.random), deadline
            )
        job.host.keep(site.expires + options.unreachable_wait)


def _robots_request(job: Job) -> Request:
    page = job.request
    meta = {key: page.meta[key] for key in ROUTE_KEYS if key in page.meta}
    meta |= {
        "is_robotstxt_request": True,
        "dont_obey_robotstxt": True,
        "dont_retry": True,
        "allow_offsite": True,
    }
    meta |= {"download_maxsize": MAX_DOWNLOAD, SOURCE: "page"}
    meta["foxmw"] = {"skip": SKIPPED_LAYERS, "max_wait": job.meta.max_wait}
    headers = {name: page.headers[name] for name in ROUTE_HEADERS if name in page.headers}
    return Request(f"{job.origin.text}/robots.txt", NO_CALLBACK, headers=headers, meta=meta)

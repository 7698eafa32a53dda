"""Downloads each origin's robots.txt, once for all the pages that wait, and decides when to give up on it."""

import asyncio
import logging
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from math import inf

from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK

from foxmw import errors
from foxmw.context import Context
from foxmw.job import Cause, Fetcher, FollowUp, Job
from foxmw.meta import IS_ROBOTS, SENT_FOR, SOURCE
from foxmw.middleware.hops import STANDARD_STATUSES, Hops, location_of
from foxmw.middleware.robots_txt.options import RobotsOptions
from foxmw.middleware.robots_txt.rules import Rules
from foxmw.monitor.text import safe_error
from foxmw.retry_policy import UNKNOWN_NAME, backoff
from foxmw.tasks import Tasks

logger = logging.getLogger(__name__)

NO_RULES = Rules(b"")
# Larger files are parsed off the event loop. Smaller ones are often the same on many hosts.
SMALL_FILE = 4096
MAX_DOWNLOAD = 32 * 1024 * 1024
MAX_HOPS = 5
# When robots.txt has failed through this many proxies, the site is to blame.
MAX_PROXIES = 20
SHORTEST_BACKOFF, LONGEST_BACKOFF = 0.5, 30.0
# A postponed page waits by the wall clock, and may come back a moment early.
CLOCK_TOLERANCE = 0.001
# These say nothing about robots.txt, and would have ended the page's own request as well.
PACING_ERRORS = (*errors.NOT_SENT, errors.WaitBudgetExceeded)
# Copied from the page, so that robots.txt is reached in the same way.
_ROUTE_KEYS = ("proxy", "proxy_headers", "bindaddress", "download_handler", "impersonate", SENT_FOR)
_ROUTE_HEADERS = (b"Host", b"User-Agent", b"Proxy-Authorization")

Agent = str | bytes
_parse_small = lru_cache(maxsize=256)(Rules)


@dataclass(slots=True)
class SiteState:
    """What is known of one origin's robots.txt."""

    rules: Rules | None = None
    expires: float = -inf
    """When to ask for the file again."""
    delay: float = 0.0
    logged_delay: float = 0.0
    fetching: "asyncio.Task[Response | Exception | None] | None" = None
    max_wait: float | None = None
    """The `max_wait` of the page that began the fetch."""
    failures: int = 0
    first_sent: float | None = None
    """When the file was first asked for, since the last success or the last time that it was given up on."""
    failed_proxies: tuple[str | None, ...] = ()
    """The proxies through which it failed. None stands for a direct connection."""
    unknown_name: bool = False
    """Whether the latest fetch failed because the host's name does not resolve."""
    unreachable: str = ""
    """Why the file was given up on, if it was."""

    @property
    def is_to_blame(self) -> bool:
        """Whether the failures are the site's own, and not just those of some proxies."""
        return None in self.failed_proxies or len(self.failed_proxies) >= MAX_PROXIES

    def is_worth_trying(self, proxy: str | None) -> bool:
        """Whether a file that failed so far may still be reached through this proxy."""
        return proxy not in self.failed_proxies and len(self.failed_proxies) < MAX_PROXIES

    def adopt(self, rules: Rules, delay: float, expires: float) -> None:
        self.rules, self.delay, self.expires = rules, delay, expires
        self.failures, self.first_sent, self.failed_proxies, self.unreachable = 0, None, (), ""


class RobotsDownloader:
    def __init__(self, context: Context) -> None:
        self._context, self._now = context, context.clock.now
        self._tasks, self._hops = Tasks(), Hops(context.settings)

    async def close(self) -> None:
        await self._tasks.cancel()

    async def refresh(self, page: Job, site: SiteState, options: RobotsOptions, agent: Agent) -> Response | None:
        """Starts a fetch of the file or joins the one in progress. Returns its response, unless it failed."""
        if site.fetching is None:
            # Its own task, so that cancelling one page does not fail the others that wait.
            site.fetching = self._tasks.spawn(self._fetch(page, site, options, agent))
            site.max_wait = page.meta.max_wait
        task, max_wait = site.fetching, site.max_wait
        await asyncio.wait([task])
        if task.cancelled():
            raise errors.Interrupted(f"Closed while waiting for {page.origin.text}/robots.txt")
        outcome = task.result()
        if not isinstance(outcome, Exception):
            return outcome
        # The fetch ran under the first page's max_wait, which must not fail a page that has another.
        if max_wait == page.meta.max_wait:
            raise copy(outcome)
        return None

    async def handle(self, job: Job, fetch: Fetcher, site: SiteState) -> Response:
        """Handles the request for the file on its way through the chain."""

        def note_send(_: Job) -> None:
            if site.fetching and site.first_sent is None:
                site.first_sent = self._now()

        job.before_send.append(note_send)
        try:
            response = await fetch(job)
        finally:
            # The download's own error counts, since a project's middleware may turn it into a response.
            site.unknown_name = bool(
                job.diagnosis and job.diagnosis.error and issubclass(job.diagnosis.error, UNKNOWN_NAME)
            )
        if self._failure_in(response):
            job.fault = errors.StatusError(response)  # Or the HTTP cache would store the failure.
        elif (
            job.follow_up is None
            and response.status in STANDARD_STATUSES
            and job.request.meta.get("redirect_times", 0) < MAX_HOPS
            and (location := location_of(response))
        ):
            # RFC 9309 asks for this even of a crawler that follows no other redirect.
            with suppress(errors.InvalidRedirect):
                job.follow(FollowUp(self._hops.build(job, response, location), Cause.REDIRECT))
        return response

    async def _fetch(
        self, page: Job, site: SiteState, options: RobotsOptions, agent: Agent
    ) -> Response | Exception | None:
        """Updates the site. Returns the response if it is usable, or an error that the waiting pages must raise."""
        context, site.unknown_name = self._context, False
        try:
            request = _request(page, options.timeout, context.page_layers, again=bool(site.failed_proxies))
            response = await context.send(request)
            context.events.about(page, "robots", status=response.status)
            if not (why := self._failure_in(response)):
                rules, asked = await _parse(response.body if 200 <= response.status < 300 else b"", agent)
                if context.on_robots:
                    await context.on_robots(rules, page.request, response)
                site.adopt(rules, options.delay_to_keep(asked, context) or 0.0, self._now() + options.ttl)
                return response
            self._failed(page, site, options, why)
        except PACING_ERRORS as error:
            return error
        except IgnoreRequest:
            # Such as a redirect that the guard refuses. RFC 9309 counts a file that is unavailable as no rules.
            site.adopt(NO_RULES, 0.0, self._now() + options.ttl)
        except Exception as error:
            context.events.about(page, "robots", reason=str(type(error)))
            site.unknown_name |= isinstance(error, UNKNOWN_NAME)
            # The error may be a fault in a user's middleware, and no page will show it.
            logger.debug("%s/robots.txt raised an error", page.origin.text, exc_info=True)
            self._failed(page, site, options, safe_error(f"{type(error).__name__}: {error}").removesuffix(":"))
        finally:
            site.fetching = None
        return None

    def _failure_in(self, response: Response) -> str:
        """Why the response leaves the rules unknown, if it does. A 407 comes from a proxy, not from the site."""
        if response.status >= 500 or response.status in (407, 429):
            return f"status {response.status}"
        is_partial = response.status < 300 and "dataloss" in response.flags
        return "cut short" if is_partial and self._context.settings.getbool("DOWNLOAD_FAIL_ON_DATALOSS") else ""

    def _failed(self, page: Job, site: SiteState, options: RobotsOptions, why: str) -> None:
        now, retry = self._now(), self._context.retry_rules(page.lane.host)
        if not site.failures and now + CLOCK_TOLERANCE >= site.expires:
            site.unreachable, site.failed_proxies = "", ()
        if (proxy := page.request.meta.get("proxy")) not in site.failed_proxies:
            site.failed_proxies = (*site.failed_proxies, proxy)[-MAX_PROXIES:]
        if site.unreachable:
            site.first_sent = None
            return  # One more proxy has failed since the file was given up on.
        if site.first_sent is None:
            site.first_sent = now
        site.failures += 1
        if site.failures == 1 and site.rules is None and not site.unknown_name:
            # It names both keys, since a project's middleware may swallow the refusals that follow.
            logger.warning(
                "%s/robots.txt failed (%s). Its pages wait for up to %g s (robots_txt.unreachable_wait), "
                "and then robots_txt.on_unreachable: %s applies.",
                page.origin.text,
                why,
                options.unreachable_wait,
                options.on_unreachable,
            )
        deadline = site.first_sent + options.unreachable_wait
        out_of_retries = site.unknown_name and site.failures > (retry.max_retries if retry.enabled else 0)
        if site.rules is not None or now + CLOCK_TOLERANCE >= deadline or out_of_retries:
            site.failures, site.first_sent = 0, None
            site.unreachable, site.expires = why, now + options.unreachable_wait
        else:
            # A floor, so that a short retry.base_delay does not hammer a failing host for the whole wait.
            base = retry.base_delay if site.unknown_name else max(retry.base_delay, SHORTEST_BACKOFF)
            site.expires = min(now + backoff(base, site.failures - 1, LONGEST_BACKOFF, self._context.random), deadline)
        page.host.keep(site.expires + options.unreachable_wait)


async def _parse(body: bytes, agent: Agent) -> tuple[Rules, float]:
    """The rules, and the delay that they ask of the agent."""
    if len(body) <= SMALL_FILE:
        rules = _parse_small(body) if body else NO_RULES
        return rules, rules.crawl_delay(agent)
    rules = await asyncio.to_thread(Rules, body)
    return rules, await asyncio.to_thread(rules.crawl_delay, agent)


def _request(job: Job, timeout: float, skip: tuple[str, ...], *, again: bool) -> Request:
    """Asks for the robots.txt that governs a page."""
    page = job.request
    meta = {key: page.meta[key] for key in _ROUTE_KEYS if key in page.meta}
    meta |= dict.fromkeys((IS_ROBOTS, "dont_obey_robotstxt", "dont_retry", "allow_offsite"), True)
    meta |= {"download_maxsize": MAX_DOWNLOAD, "download_timeout": timeout, SOURCE: "page"}
    # The layer follows the redirects itself. After a failure, the HTTP cache may hold that very failure.
    meta |= {"dont_redirect": True, "dont_cache": again}
    # An error page that is cut short still has its status.
    meta["download_fail_on_dataloss"] = False
    meta["foxmw"] = {"skip": skip, "max_wait": job.meta.max_wait}
    headers = {name: page.headers[name] for name in _ROUTE_HEADERS if name in page.headers}
    # A header without a value keeps Scrapy from adding its default, which after a redirect may be a secret.
    headers |= {name: None for name, values in page.headers.items() if not values}
    return Request(f"{job.origin.text}/robots.txt", NO_CALLBACK, headers=headers, meta=meta)

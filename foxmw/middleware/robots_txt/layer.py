"""Obeys robots.txt."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from math import inf
from typing import Annotated, Literal

from pydantic import Field
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.settings import BaseSettings

from foxmw import errors
from foxmw.config.options import OptInOptions, Stock
from foxmw.config.values import Duration, written_duration
from foxmw.context import Context
from foxmw.job import Cause, Fetcher, FollowUp, Job
from foxmw.layer import Layer
from foxmw.limits import Limits
from foxmw.meta import IS_ROBOTS
from foxmw.middleware.hops import STANDARD_STATUSES, Hops, location_of
from foxmw.middleware.robots_txt.request import asks_for_robots, robots_request
from foxmw.middleware.robots_txt.rules import Rules
from foxmw.retry_policy import UNKNOWN_NAME, backoff
from foxmw.tasks import Tasks
from foxmw.urls import WEB_SCHEMES, redact

logger = logging.getLogger(__name__)

NO_RULES = Rules(b"")
# Larger files are parsed off the event loop. Smaller ones are often the same on many hosts.
SMALL_FILE = 4096
MAX_HOPS = 5
# When robots.txt has failed through this many proxies, the site is to blame.
MAX_PROXIES = 20
CRAWL_MAX_DELAY, CLIENT_MAX_DELAY = 300.0, 60.0
# A Crawl-delay above this many seconds is logged as a warning.
LONG_DELAY = 10.0
SHORTEST_BACKOFF, LONGEST_BACKOFF = 0.5, 30.0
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
    """When to ask for the file again."""
    fetching: "asyncio.Task[Response | Exception | None] | None" = None
    max_wait: float | None = None
    """The `max_wait` of the page that began the fetch."""
    failures: int = 0
    first_sent: float | None = None
    """When the file was first asked for, since the last success or the last time that it was given up on."""
    failed_proxies: tuple[str | None, ...] = ()
    """The proxies through which it failed. None stands for a direct connection."""
    unreachable: str = ""
    """Why the file was given up on, if it was."""
    delay: float = 0.0
    logged_delay: float = 0.0

    @property
    def is_to_blame(self) -> bool:
        """Whether the failures are the site's own, and not just those of some proxies."""
        return None in self.failed_proxies or len(self.failed_proxies) >= MAX_PROXIES

    def is_worth_trying(self, proxy: str | None) -> bool:
        """Whether a file that failed so far may still be reached through this proxy."""
        return self.rules is None and proxy not in self.failed_proxies and len(self.failed_proxies) < MAX_PROXIES


class RobotsOptions(OptInOptions):
    user_agent: str | None = Field(None, description="The product token to match; else the request's User-Agent.")
    crawl_delay: Literal["obey", "clamp", "ignore"] = Field("obey", description="What Crawl-delay does.")
    max_crawl_delay: Duration | None = Field(
        None, description="Above this, `obey` fails requests and `clamp` uses this. 5m in a crawl, 1m in a Client."
    )
    timeout: Annotated[Duration, Field(gt=0)] = Field(30.0, description="The longest time for one robots.txt download.")
    unreachable_wait: Duration = Field(60.0, description="How long a failing robots.txt is asked for again.")
    on_unreachable: Literal["refuse", "allow"] = Field("refuse", description="What happens after that.")
    ttl: Duration = Field(86400.0, description="How long the rules are used before they are fetched again.")

    settings = {"ROBOTSTXT_OBEY": "enabled", "ROBOTSTXT_USER_AGENT": "user_agent"}
    replaces = Stock("scrapy.downloadermiddlewares.robotstxt.RobotsTxtMiddleware", overridden_by=("ROBOTSTXT_PARSER",))

    def differences(self, settings: BaseSettings) -> Iterator[str]:
        if self.crawl_delay != "ignore":
            yield "Crawl-delay is kept"
        if self.unreachable_wait or self.on_unreachable == "refuse":
            end = "are refused" if self.on_unreachable == "refuse" else "go"
            yield f"while the file is failing, pages wait for {written_duration(self.unreachable_wait)}, and then {end}"


class RobotsTxt(Layer[RobotsOptions]):
    """Refuses what robots.txt forbids for `user_agent`, and keeps its Crawl-delay."""

    section = "robots_txt"
    skippable = False

    def open(self, context: Context) -> None:
        super().open(context)
        self._tasks, self._hops = Tasks(), Hops(context.settings)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def wrap(self, fetch: Fetcher) -> Fetcher:
        obey = super().wrap(fetch)
        return lambda job: self._send_robots(job, fetch) if job.request.meta.get(IS_ROBOTS) else obey(job)

    def limit(self, limits: Limits, options: RobotsOptions) -> None:
        for site in limits.host.state.get(self.section, {}).values():
            if site.delay and options.crawl_delay != "ignore":
                limits.own.space(site.delay)
            if site.rules is None:
                self._limit_without_rules(limits, site, options)

    def _limit_without_rules(self, limits: Limits, site: _Site, options: RobotsOptions) -> None:
        now = self.context.clock.now()
        if not (site.is_to_blame or limits.host.held_until > now):
            # A page with another proxy must get its turn, so only a fetch in progress keeps pages in the queue.
            if site.fetching:
                limits.wait(0, self.section, single=True)
        elif not site.unreachable and (site.fetching or site.failures):
            # In the queue, the host's other requests take up none of CONCURRENT_REQUESTS while they wait.
            limits.wait(max(site.expires - now, 0), self.section, single=bool(site.fetching))
        elif options.on_unreachable == "refuse" and all(
            each.rules is None and each.unreachable and now < each.expires
            for each in limits.host.state[self.section].values()
        ):
            # Release the queued pages now, to be refused. If they waited out a Retry-After, the file would be
            # due again by then, and they would never end.
            limits.max_wait = 0

    async def handle(self, job: Job, fetch: Fetcher, options: RobotsOptions) -> Response:
        if job.origin.scheme in WEB_SCHEMES and job.origin.host:
            sites: dict[str, _Site] = job.host.state.setdefault(self.section, {})
            site = sites.get(job.origin.text) or sites.setdefault(job.origin.text, _Site())
            is_due = self.context.clock.now() + SLACK >= site.expires
            while is_due or site.is_worth_trying(job.request.meta.get("proxy")):
                response, is_due = await self._refresh(job, site, options), False
                # After any other status, the spider's own headers or retries may do better.
                if response is not None and response.status in (200, 404) and asks_for_robots(job):
                    return response.replace(request=job.request)
            if site.rules is None:
                self._go_without_rules(job, site, options)
            elif site.rules is not NO_RULES:
                await self._check(job, site, site.rules, options)
        return await fetch(job)

    def _agent(self, job: Job, options: RobotsOptions) -> str | bytes:
        return options.user_agent or job.request.headers.get(b"User-Agent") or self.context.settings["USER_AGENT"] or ""

    async def _check(self, job: Job, site: _Site, rules: Rules, options: RobotsOptions) -> None:
        url, agent = job.request.url, self._agent(job, options)
        is_slow = rules.is_slow(url, agent)
        if not (await asyncio.to_thread(rules.allowed, url, agent) if is_slow else rules.allowed(url, agent)):
            raise errors.RobotsDisallowed(
                f"Forbidden by robots.txt: {redact(url)}. robots_txt.enabled switches the check off."
            )
        if asked := rules.crawl_delay(agent):
            if (delay := self._delay_to_keep(asked, options)) is None:
                raise errors.WaitBudgetExceeded(
                    f"{job.origin.text} asks for a Crawl-delay of {asked:g} s, more than robots_txt.max_crawl_delay. "
                    "robots_txt.crawl_delay: clamp or ignore would go on.",
                    asked,
                )
            if delay > site.logged_delay:
                site.logged_delay = delay
                _log_delay(job, asked, delay)
            site.delay = max(site.delay, delay)
            job.host.keep(self.context.clock.now() + 2 * site.delay)

    def _delay_to_keep(self, asked: float, options: RobotsOptions) -> float | None:
        """None if the site asks for too much."""
        if options.crawl_delay == "ignore":
            return 0.0
        longest = options.max_crawl_delay
        if longest is None:
            longest = CRAWL_MAX_DELAY if self.context.in_crawl else CLIENT_MAX_DELAY
        return None if asked > longest and options.crawl_delay == "obey" else min(asked, longest)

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

    async def _refresh(self, job: Job, site: _Site, options: RobotsOptions) -> Response | None:
        """Starts a fetch of the file or joins the one in progress. Returns its response, unless it failed."""
        if site.fetching is None:
            # Its own task, so that cancelling one page does not fail the others that wait.
            site.fetching, site.max_wait = self._tasks.spawn(self._fetch(job, site, options)), job.meta.max_wait
        task, max_wait = site.fetching, site.max_wait
        await asyncio.wait([task])
        if task.cancelled():
            raise errors.Interrupted(f"Closed while waiting for {job.origin.text}/robots.txt")
        outcome = task.result()
        if not isinstance(outcome, Exception):
            return outcome
        # The fetch ran under the first page's max_wait, which must not fail a page that has another.
        if max_wait == job.meta.max_wait:
            raise copy(outcome)
        return None

    async def _fetch(self, job: Job, site: _Site, options: RobotsOptions) -> Response | Exception | None:
        """Updates the site. Returns the response if it is usable, or an error that the waiting pages must raise."""
        try:
            request = robots_request(job, options.timeout, self.context.page_layers, again=bool(site.failed_proxies))
            response = await self.context.send(request)
            self.context.events.about(job, "robots", status=response.status)
            if why := self._failure_in(response):
                self._failed(job, site, options, why)
            else:
                await self._adopt(job, site, options, response)
                return response
        except PACING_ERRORS as error:
            return error
        except IgnoreRequest:
            # Such as a redirect that the guard refuses. RFC 9309 counts a file that is unavailable as no rules.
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
        if self.context.on_robots:
            await self.context.on_robots(rules, job.request, response)
        self._succeeded(site, rules, self._delay_to_keep(asked, options) or 0.0, options)

    def _succeeded(self, site: _Site, rules: Rules, delay: float, options: RobotsOptions) -> None:
        site.rules, site.expires = rules, self.context.clock.now() + options.ttl
        site.failures, site.unreachable, site.delay = 0, "", delay
        site.first_sent, site.failed_proxies = None, ()

    def _failed(self, job: Job, site: _Site, options: RobotsOptions, why: str, *, unknown_name: bool = False) -> None:
        now, retry = self.context.clock.now(), self.context.retry_rules(job.lane.host)
        if not site.failures and now + SLACK >= site.expires:
            site.unreachable, site.failed_proxies = "", ()
        if (proxy := job.request.meta.get("proxy")) not in site.failed_proxies:
            site.failed_proxies = (*site.failed_proxies, proxy)[-MAX_PROXIES:]
        if site.unreachable:
            site.first_sent = None
            return  # One more proxy has failed since the file was given up on.
        if site.first_sent is None:
            site.first_sent = now
        site.failures += 1
        if site.failures == 1 and site.rules is None and not unknown_name:
            _log_failure(job, why, options)
        deadline = site.first_sent + options.unreachable_wait
        out_of_retries = unknown_name and site.failures > (retry.max_retries if retry.enabled else 0)
        if site.rules is not None or now + SLACK >= deadline or out_of_retries:
            site.failures, site.unreachable, site.expires = 0, why, now + options.unreachable_wait
            site.first_sent = None
        else:
            # A floor, so that a short retry.base_delay does not hammer a failing host for the whole wait.
            base = retry.base_delay if unknown_name else max(retry.base_delay, SHORTEST_BACKOFF)
            site.expires = min(now + backoff(base, site.failures - 1, LONGEST_BACKOFF, self.context.random), deadline)
        job.host.keep(site.expires + options.unreachable_wait)

    async def _send_robots(self, job: Job, fetch: Fetcher) -> Response:
        """Handles the layer's own request on its way through the chain."""
        job.limits.append(_keep_delays)
        job.before_send.append(self._note_send)
        response = await fetch(job)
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

    def _note_send(self, job: Job) -> None:
        site = job.host.state.get(self.section, {}).get(job.origin.text)
        if site and site.fetching and site.first_sent is None:
            site.first_sent = self.context.clock.now()

    def _failure_in(self, response: Response) -> str:
        """Why the response leaves the rules unknown, if it does. A 407 comes from a proxy, not from the site."""
        if response.status >= 500 or response.status in (407, 429):
            return f"status {response.status}"
        is_partial = response.status < 300 and "dataloss" in response.flags
        return "cut short" if is_partial and self.context.settings.getbool("DOWNLOAD_FAIL_ON_DATALOSS") else ""


def _keep_delays(limits: Limits) -> None:
    for site in limits.host.state.get(RobotsTxt.section, {}).values():
        limits.own.space(site.delay)


def _log_failure(job: Job, why: str, options: RobotsOptions) -> None:
    """It names both keys, since a project's middleware may swallow the refusals that follow."""
    logger.warning(
        "%s/robots.txt failed (%s). Its pages wait for up to %g s (robots_txt.unreachable_wait), "
        "and then robots_txt.on_unreachable: %s applies.",
        job.origin.text,
        why,
        options.unreachable_wait,
        options.on_unreachable,
    )


def _log_delay(job: Job, asked: float, kept: float) -> None:
    logger.log(
        logging.WARNING if kept > LONG_DELAY else logging.INFO,
        "%s asks for a Crawl-delay of %g s. At %g s a page, 1,000 pages take %s. "
        "robots_txt.crawl_delay: ignore lifts it.",
        job.origin.text,
        asked,
        kept,
        f"{kept / 3.6:.1f} hours" if kept >= 3.6 else f"{kept / 0.06:.1f} minutes",
    )

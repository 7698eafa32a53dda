"""Obeys robots.txt."""

import asyncio
import logging
from collections.abc import Awaitable

from scrapy.http import Response

from foxmw import errors
from foxmw.context import Context
from foxmw.job import Cause, Fetcher, FollowUp, Job
from foxmw.layer import Layer
from foxmw.limits import Limits
from foxmw.middleware.robots_txt.download import CLOCK_TOLERANCE, NO_RULES, RobotsDownloader, SiteState
from foxmw.middleware.robots_txt.options import RobotsOptions
from foxmw.urls import WEB_SCHEMES, redact

logger = logging.getLogger(__name__)

# A Crawl-delay above this many seconds is logged as a warning.
LONG_DELAY = 10.0


class RobotsTxt(Layer[RobotsOptions]):
    """Refuses what robots.txt forbids for `user_agent`, and keeps its Crawl-delay.

    The first 500 KiB are the rules, and a file over 32 MiB counts as unreachable. Five redirects are followed, even
    with Redirect off; more, or a refused one, means no rules. A host name that does not resolve gets only
    `retry.max_retries`. After a failure through a proxy, up to 20 proxies are tried. `on_unreachable` applies for the
    length of `unreachable_wait`, and then the file is asked for again. If a refresh fails, the old rules stay.

    Protego matches the rules, after dot segments are resolved. The group that applies has the longest name made of
    whole words of the User-Agent, so `fox` does not match `foxbot`. As in Scrapy, any other directive ends a run of
    User-agent lines, and `Allow: /dir/index.html` also allows `/dir/`. Of Google's 400 robotstxt-spec-test cases, 382
    pass. The rest expect what RFC 9309 does not say: names cut at a space or digit (11), undecoded escapes (3), or a
    forbidden /robots.txt (4).
    """

    section = "robots_txt"
    skippable = False

    def open(self, context: Context) -> None:
        super().open(context)
        self._downloader = RobotsDownloader(context)

    async def close(self) -> None:
        await self._downloader.close()

    def wrap(self, fetch: Fetcher) -> Fetcher:
        obey = super().wrap(fetch)

        def run(job: Job) -> Awaitable[Response]:
            if not job.is_robots:
                return obey(job)
            job.limits.append(self._keep_delays)
            # A redirect may lead to an origin that no page has asked about.
            site = job.host.state.get(self.section, {}).get(job.origin.text) or SiteState()
            return self._downloader.handle(job, fetch, site)

        return run

    def _keep_delays(self, limits: Limits) -> None:
        for site in limits.host.state.get(self.section, {}).values():
            limits.own.space(site.delay)

    def limit(self, limits: Limits, options: RobotsOptions) -> None:
        for site in limits.host.state.get(self.section, {}).values():
            if site.delay and options.crawl_delay != "ignore":
                limits.own.space(site.delay)
            if site.rules is None:
                self._limit_without_rules(limits, site, options)

    def _limit_without_rules(self, limits: Limits, site: SiteState, options: RobotsOptions) -> None:
        now = self.context.clock.now()
        if not (site.is_to_blame or limits.host.held_until > now):
            # A page with another proxy must get its turn, so only a fetch in progress keeps pages in the queue.
            if site.fetching:
                limits.wait(0, self.section, one_at_a_time=True)
        elif not site.unreachable and (site.fetching or site.failures):
            # In the queue, the host's other requests take up none of CONCURRENT_REQUESTS while they wait.
            limits.wait(max(site.expires - now, 0), self.section, one_at_a_time=bool(site.fetching))
        elif options.on_unreachable == "refuse" and all(
            each.rules is None and each.unreachable and now < each.expires
            for each in limits.host.state[self.section].values()
        ):
            # Release the queued pages now, to be refused. If they waited out a Retry-After, the file would be
            # due again by then, and they would never end.
            limits.max_wait = 0

    async def handle(self, job: Job, fetch: Fetcher, options: RobotsOptions) -> Response:
        if job.origin.scheme not in WEB_SCHEMES or not job.origin.host:
            return await fetch(job)
        request, url = job.request, job.request.url
        agent = options.user_agent or request.headers.get(b"User-Agent") or self.context.settings["USER_AGENT"] or ""
        sites: dict[str, SiteState] = job.host.state.setdefault(self.section, {})
        site = sites.get(job.origin.text) or sites.setdefault(job.origin.text, SiteState())
        is_due = self.context.clock.now() + CLOCK_TOLERANCE >= site.expires
        while is_due or (site.rules is None and site.is_worth_trying(request.meta.get("proxy"))):
            response, is_due = await self._downloader.refresh(job, site, options, agent), False
            # After any other status, the spider's own headers or retries may do better.
            if response is not None and response.status in (200, 404) and _asks_for_robots(job):
                return response.replace(request=request)
        if (rules := site.rules) is None:
            self._go_without_rules(job, site, options)
        elif rules is not NO_RULES:
            is_slow = rules.is_slow(url, agent)
            if not (await asyncio.to_thread(rules.allowed, url, agent) if is_slow else rules.allowed(url, agent)):
                raise errors.RobotsDisallowed(
                    f"Forbidden by robots.txt: {redact(url)}. robots_txt.enabled switches the check off."
                )
            if asked := rules.crawl_delay(agent):
                self._slow_down(job, site, asked, options)
        return await fetch(job)

    def _slow_down(self, job: Job, site: SiteState, asked: float, options: RobotsOptions) -> None:
        if (delay := options.delay_to_keep(asked, self.context)) is None:
            raise errors.WaitBudgetExceeded(
                f"{job.origin.text} asks for a Crawl-delay of {asked:g} s, more than robots_txt.max_crawl_delay. "
                "robots_txt.crawl_delay: clamp or ignore would go on.",
                asked,
            )
        if delay > site.logged_delay:
            site.logged_delay = delay
            logger.log(
                logging.WARNING if delay > LONG_DELAY else logging.INFO,
                "%s asks for a Crawl-delay of %g s. At %g s a page, 1,000 pages take %s. "
                "robots_txt.crawl_delay: ignore lifts it.",
                job.origin.text,
                asked,
                delay,
                f"{delay / 3.6:.1f} hours" if delay >= 3.6 else f"{delay / 0.06:.1f} minutes",
            )
        site.delay = max(site.delay, delay)
        job.host.keep(self.context.clock.now() + 2 * site.delay)

    def _go_without_rules(self, job: Job, site: SiteState, options: RobotsOptions) -> None:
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


def _asks_for_robots(job: Job) -> bool:
    """Whether the spider itself asks for robots.txt, as a SitemapSpider does."""
    request = job.request
    return (
        request.url == f"{job.origin.text}/robots.txt" and request.method == "GET" and "body_file" not in request.meta
    )

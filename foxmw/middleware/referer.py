"""A Referer for requests that no page led to."""

import re
from collections.abc import Awaitable, Hashable, Iterator
from functools import lru_cache
from typing import Literal, NamedTuple
from urllib.parse import quote

from pydantic import Field
from scrapy import Request
from scrapy.http import HtmlResponse, Response
from scrapy.settings import BaseSettings
from scrapy.spidermiddlewares.referer import DefaultReferrerPolicy, ReferrerPolicy, StrictOriginWhenCrossOriginPolicy

from foxmw.config.options import LayerOptions, Stock
from foxmw.context import Context
from foxmw.headers import Added, added
from foxmw.job import Cause, Fetcher, Job
from foxmw.layer import Layer
from foxmw.meta import REDIRECT_POLICY, hops_of, is_from_user
from foxmw.middleware.referrers import LONGEST_REFERRER, Policies, referer_under
from foxmw.urls import WEB_SCHEMES, origin_of, redact, split

SEARCH = b"https://www.google.com/search?q="
PAGES_PER_HOST = 1000
_BROWSER = re.compile(rb"Mozilla/\d\.\d \(.*(?:Gecko|AppleWebKit|Trident|MSIE)")
# Bots often add their name or address to a browser's User-Agent. Cubot makes phones.
_BOT = re.compile(rb"(?<!cu)bot|crawl|spider|scrap|compatible; (?!MSIE)|https?:|www\.|@", re.IGNORECASE)
_HEAD_SIZE = 4096
_FULL_URL_WITHIN_ORIGIN = (DefaultReferrerPolicy, StrictOriginWhenCrossOriginPolicy)
_META_TAG = re.compile(rb"""<meta(?=[^<>]*\sname=["']?referrer\b)[^<>]*\scontent=["']?([a-z-]+)""", re.IGNORECASE)
_LEGACY_NAMES = {
    "never": "no-referrer",
    "always": "unsafe-url",
    "origin-when-crossorigin": "origin-when-cross-origin",
}


class LastPage(NamedTuple):
    url: str
    policy: str | None


LastPages = dict[tuple[str, Hashable], LastPage]
"""By origin and cookie jar, the most recent last."""


class RefererOptions(LayerOptions):
    first: Literal["auto", "search", "none"] = Field(
        "auto", description="A host's first Referer: a `search` page or `none`. `auto` is `search` for browsers."
    )

    settings = {"REFERER_ENABLED": "enabled"}
    replaces = Stock(needed_by=("scrapy_zyte_api",))

    def differences(self, settings: BaseSettings) -> Iterator[str]:
        if self.first != "none":
            only = ", if its User-Agent is a browser's" if self.first == "auto" else ""
            yield f"a host's first request names a search page{only}"


class Referer(Layer[RefererOptions]):
    """A host's first request comes from a search, and later ones from the last page on their origin.

    By default this is only for a browser's User-Agent, and a bot sends what Scrapy would.

    That last page must be of the same cookie jar, and is named without its credentials or fragment. If only other
    origins or jars of the host have been fetched, there is no Referer.

    The referrer policy comes from the `referrer_policy` meta key, or else the last page (<meta name="referrer"> in its
    first 4 KiB, or Referrer-Policy), or else REFERRER_POLICY. It is applied again on a redirect to another origin,
    where a link's page is taken to have the policy of its site's last page. A redirect's Referrer-Policy holds for the
    rest of its chain. The meta tag does not change the Referer that Scrapy sets for a link.
    """

    section = "referer"

    def open(self, context: Context) -> None:
        super().open(context)
        self._policies = Policies(context.settings)

    def wrap(self, fetch: Fetcher) -> Fetcher:
        def run(job: Job) -> Awaitable[Response]:
            # A spider may have copied the headers of an earlier request, so this is done even where the layer is off.
            if isinstance(job.request.headers.get(b"Referer"), Added):
                del job.request.headers[b"Referer"]
            options = self.options_for(job.lane.host, job.lane.skip)
            if options and job.origin.scheme in WEB_SCHEMES and not job.is_robots:
                return self.handle(job, fetch, options)
            return fetch(job)

        return run

    async def handle(self, job: Job, fetch: Fetcher, options: RefererOptions) -> Response:
        request = job.request
        pages: LastPages = job.host.state.setdefault(self.section, {})
        key = job.origin.text, request.meta.get("cookiejar")
        unlinked = is_from_user(request)
        if unlinked and request.method == "GET" and b"Referer" not in request.headers:
            if options.first == "auto" and not _is_browser(request.headers.get(b"User-Agent") or b""):
                self._add(job, self._redirecting_url(job))
            elif page := pages.get(key):
                policy = self._policies.for_request(request, page.policy)
                self._add(job, _referer_within_origin(policy, page.url, request))
            elif not pages and options.first != "none":
                self._add(job, self._search(job))
        response = await fetch(job)
        if job.follow_up:
            if job.follow_up.cause is Cause.REDIRECT and (page := pages.get(key)):
                self._keep_page_policy(job, job.follow_up.request, page)
        # A request that a page led to but that skipped the scheduler is for media, which is not a page.
        elif (unlinked or job.scheduled) and response.status < 400 and not job.fault:
            pages.pop(key, None)
            pages[key] = LastPage(request.url, self._policy_of(response))
            if len(pages) > PAGES_PER_HOST:
                del pages[next(iter(pages))]
        return response

    def _policy_of(self, page: Response) -> str | None:
        """The policy that a page declares. A meta tag near its top wins over the header."""
        if isinstance(page, HtmlResponse) and page.body.find(b"eferrer", 0, _HEAD_SIZE) >= 0:
            names = [name.decode().lower() for name in _META_TAG.findall(page.body, 0, _HEAD_SIZE)]
            if name := self._policies.last_known([_LEGACY_NAMES.get(name, name) for name in names]):
                return name
        return self._policies.in_header(page) if b"Referrer-Policy" in page.headers else None

    def _add(self, job: Job, referer: bytes | None) -> None:
        request = job.request
        if referer and (declared := request.meta.get(REDIRECT_POLICY)):
            referer = referer_under(self._policies.for_request(request, declared), referer, request)
        if referer:
            request.headers[b"Referer"] = added(referer, job.origin)

    def _redirecting_url(self, job: Job) -> bytes | None:
        """What Scrapy sends on a redirect, unless that would show another origin a secret."""
        if not (urls := hops_of(job.request)):
            return None
        if origin_of(urls[-1]) != job.origin and redact(urls[-1]) != urls[-1]:
            return None
        return referer_under(self._policies.for_request(job.request), urls[-1].encode(), job.request)

    def _search(self, job: Job) -> bytes | None:
        search, policy = SEARCH + quote(job.origin.host).encode(), self._policies.for_request(job.request)
        # Scrapy's default policy hides https URLs from http sites, but this URL tells a site only its own name.
        if type(policy) is DefaultReferrerPolicy:
            return search
        return referer_under(policy, search, job.request)

    def _keep_page_policy(self, job: Job, hop: Request, page: LastPage) -> None:
        """A link may redirect out of its site. The linking page's policy is unknown, so the last page's is used."""
        referer = hop.headers.get(b"Referer")
        if page.policy and referer and origin_of(referer.decode("latin-1")) == job.origin:
            self._policies.recheck(hop, page.policy)


def _referer_within_origin(policy: ReferrerPolicy, page: str, request: Request) -> bytes | None:
    """A quicker `referer_under` for a page on the request's own origin: it seldom has to parse the URLs."""
    if type(policy) in _FULL_URL_WITHIN_ORIGIN and len(page) <= LONGEST_REFERRER and "#" not in page:
        origin, rest = split(page)
        if page == origin.text + rest:
            return page.encode()
    return referer_under(policy, page.encode(), request)


@lru_cache(maxsize=256)
def _is_browser(user_agent: bytes) -> bool:
    return bool(_BROWSER.match(user_agent)) and not _BOT.search(user_agent)

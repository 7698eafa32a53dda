"""Which referrer policy holds, and what it lets through. The policies themselves are Scrapy's."""

import re

from scrapy import Request
from scrapy.http import HtmlResponse, Response
from scrapy.settings import BaseSettings
from scrapy.spidermiddlewares.referer import (
    DefaultReferrerPolicy,
    RefererMiddleware,
    ReferrerPolicy,
    StrictOriginWhenCrossOriginPolicy,
)

from foxmw.errors import ConfigError
from foxmw.meta import REDIRECT_POLICY
from foxmw.urls import split

_LONGEST_REFERRER = 4096
_HEAD_SIZE = 4096
_FULL_URL_WITHIN_ORIGIN = (DefaultReferrerPolicy, StrictOriginWhenCrossOriginPolicy)
_META_TAG = re.compile(rb"""<meta(?=[^<>]*\sname=["']?referrer\b)[^<>]*\scontent=["']?([a-z-]+)""", re.IGNORECASE)
_LEGACY_NAMES = {
    "never": "no-referrer",
    "always": "unsafe-url",
    "origin-when-crossorigin": "origin-when-cross-origin",
}


class Policies:
    """The policies that REFERRER_POLICY and REFERRER_POLICIES set up."""

    def __init__(self, settings: BaseSettings) -> None:
        try:
            self._scrapy = RefererMiddleware(settings)
        except (RuntimeError, ValueError, ImportError, NameError, KeyError) as error:
            raise ConfigError(f"REFERRER_POLICY or REFERRER_POLICIES is wrong: {error}") from error

    def in_header(self, response: Response) -> str | None:
        """The last known name in Referrer-Policy. Unlike Scrapy's settings, a site cannot name an import path."""
        if b"Referrer-Policy" not in response.headers:
            return None
        names = b",".join(response.headers.getlist(b"Referrer-Policy")).split(b",")
        return self._last_known([name.decode("latin-1").strip().lower() for name in names])

    def of_page(self, response: Response) -> str | None:
        """The policy that a page declares. A meta tag near its top wins over the header."""
        if isinstance(response, HtmlResponse) and response.body.find(b"eferrer", 0, _HEAD_SIZE) >= 0:
            names = [name.decode().lower() for name in _META_TAG.findall(response.body, 0, _HEAD_SIZE)]
            if name := self._last_known([_LEGACY_NAMES.get(name, name) for name in names]):
                return name
        return self.in_header(response)

    def _last_known(self, names: list[str]) -> str | None:
        return next((name for name in reversed(names) if name and name in self._scrapy.policies), None)

    def for_request(self, request: Request, declared: str | None = None) -> ReferrerPolicy:
        """The request's own policy, else the one that a site declared, else the project's."""
        if request.meta.get("referrer_policy") is not None:
            return self._scrapy.policy(Response(request.url), request)
        default = self._scrapy.default_policy
        return (self._scrapy.policies.get(declared, default) if declared else default)()

    def recheck(self, hop: Request, page_policy: str | None = None) -> None:
        """Cuts a hop's Referer down to what its new target may see."""
        if referer := hop.headers.get(b"Referer"):
            del hop.headers[b"Referer"]
            policy = self.for_request(hop, hop.meta.get(REDIRECT_POLICY, page_policy))
            if allowed := referer_under(policy, referer, hop):
                hop.headers[b"Referer"] = allowed


def referer_under(policy: ReferrerPolicy, page: bytes, request: Request) -> bytes | None:
    """The Referer that a request may send for the URL `page`."""
    try:
        referrer = policy.referrer(page.decode("latin-1"), request.url)
    except ValueError:
        return None  # The user's own Referer need not be a URL.
    if referrer and len(referrer) > _LONGEST_REFERRER:
        referrer = policy.origin(referrer)
    return referrer.encode("latin-1", "replace") if referrer else None


def referer_within_origin(policy: ReferrerPolicy, page: str, request: Request) -> bytes | None:
    """A quicker `referer_under` for a page on the request's own origin: it seldom has to parse the URLs."""
    if type(policy) in _FULL_URL_WITHIN_ORIGIN and len(page) <= _LONGEST_REFERRER and "#" not in page:
        origin, rest = split(page)
        if page == origin.text + rest:
            return page.encode()
    return referer_under(policy, page.encode(), request)

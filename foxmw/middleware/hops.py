"""Builds the request that follows a redirect: its URL, its method, and the headers that it may keep."""

import logging
import re
from collections.abc import Iterable
from urllib.parse import quote_from_bytes

import ada_url
from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings
from scrapy.utils.python import to_unicode

from foxmw.errors import InvalidRedirect
from foxmw.headers import Added
from foxmw.job import Job
from foxmw.meta import IS_ROBOTS, REDIRECT_POLICY, hops_of
from foxmw.middleware.referrers import Policies
from foxmw.monitor.occurrences import Occurrences
from foxmw.urls import SECRET_NAME, WEB_SCHEMES, Origin, origin_of, redact, site_of, userinfo_of

logger = logging.getLogger(__name__)

STANDARD_STATUSES = frozenset({301, 302, 303, 307, 308})
LONGEST_LOCATION = 65_536

_ASCII = bytes(range(128))
_AUTH_META = ("http_user", "http_pass", "http_auth_domain", "_auth_origin")
_BODY_HEADERS = (
    b"Content-Type", b"Content-Length", b"Content-Encoding", b"Content-Language", b"Content-Location"
)  # fmt: skip
# Each hop gets new values for these, from its URL, the cookie jar and its proxy.
_REBUILT = frozenset({"host", "cookie", "proxy-authorization"})
_ORIGIN_BOUND = frozenset({"host", "cookie", "authorization"})
# What browsers send to any site.
_ORDINARY = re.compile(
    r"accept(-.*)?|content-.*|if-.*|sec-(ch|fetch)-.*|sec-gpc|user-agent|referer|range|cache-control|pragma|"
    r"connection|keep-alive|te|dnt|from|priority|save-data|upgrade-insecure-requests"
)


def location_of(response: Response) -> bytes:
    """Of several Location headers the last one counts, as in Scrapy. Empty if there is none."""
    return next(filter(None, map(bytes.strip, reversed(response.headers.getlist(b"Location")))), b"")


def leads_to_web(location: bytes) -> bool:
    """Whether a Location is relative, http or https."""
    return origin_of(location.decode("latin-1")).scheme in ("", *WEB_SCHEMES)


def invalid_redirect(request: Request, location: bytes, reason: object) -> InvalidRedirect:
    shown = redact(location[:200].decode("latin-1"))
    return InvalidRedirect(f"{redact(request.url)} has the bad Location {shown!a}: {reason}")


def resolve(location: bytes, base: str) -> str:
    """The URL that a browser makes of a Location. Raises ValueError with the reason if there is none."""
    if len(location) > LONGEST_LOCATION:
        raise ValueError(f"it is longer than {LONGEST_LOCATION} bytes")
    try:
        # Escaping sends the server its own bytes back, whatever their encoding.
        url: str = ada_url.join_url(base, quote_from_bytes(location, _ASCII))
    except ValueError:
        raise ValueError("it is not a valid URL") from None
    if url.partition(":")[0] not in WEB_SCHEMES:
        raise ValueError("it is not an http or https URL")
    fragment = base.partition("#")[2]
    return f"{url}#{fragment}" if fragment and "#" not in url else url


class Hops:
    """Builds the hops of one crawl or client."""

    def __init__(self, settings: BaseSettings) -> None:
        self._policies = Policies(settings)
        defaults = settings.getdict("DEFAULT_REQUEST_HEADERS")
        self._default_headers = {to_unicode(name).lower() for name, value in defaults.items() if value is not None}
        self._warnings = Occurrences()

    def build(self, job: Job, response: Response, location: bytes, keep_headers: Iterable[str] = ()) -> Request:
        """The request for `location`, counted in Scrapy's meta keys. Raises InvalidRedirect."""
        source, meta = job.request, job.request.meta
        changes = {"method": "GET", "body": b""} if _becomes_get(source.method, response.status) else {}
        try:
            hop = job.copy(url=resolve(location, source.url), **changes)
        except ValueError as error:
            raise invalid_redirect(source, location, error) from None
        if changes:
            for name in _BODY_HEADERS:
                hop.headers.pop(name, None)
        self.prepare(source, hop, response, keep_headers)
        hop.meta.update(
            redirect_times=meta.get("redirect_times", 0) + 1,
            redirect_urls=[*hops_of(source), source.url],
            redirect_reasons=[*meta.get("redirect_reasons", ()), response.status],
        )
        return hop

    def prepare(self, source: Request, hop: Request, response: Response, keep_headers: Iterable[str]) -> None:
        """Removes from `hop` whatever was meant only for `source`, whose `response` redirects to it."""
        old, new = origin_of(source.url), origin_of(hop.url)
        is_trusted = is_same_party(old, new)
        hop.cookies = {}  # They are in the jar, which knows where they may go.
        if hop.meta.pop("_scheme_proxy", False):
            # The environment chose the proxy for the old URL, and chooses again.
            _drop(hop, b"Proxy-Authorization", ("proxy", "_auth_proxy"))
        if not is_trusted:
            self._drop_private_headers(hop, old, new, {name.lower() for name in keep_headers})
        elif old.host != new.host and hop.headers.get(b"Host"):
            hop.headers[b"Host"] = new.authority
        if userinfo_of(hop.url) not in ("", userinfo_of(source.url)):
            _drop(hop, b"Authorization", _AUTH_META)
        self._check_referer(hop, response, moved=old != new)

    def _drop_private_headers(self, hop: Request, old: Origin, new: Origin, keep: set[str]) -> None:
        leaves_site = (site_of(old.host) or old.host) != (site_of(new.host) or new.host)
        for key in _AUTH_META:
            hop.meta.pop(key, None)
        dropped = _drop_headers(hop, keep, leaves_site) - self._default_headers
        # Scrapy adds DEFAULT_REQUEST_HEADERS to each hop again, unless the hop has the name, even without a value.
        for name in self._default_headers - {"proxy-authorization"}:
            if _is_origin_bound(name, keep):
                # Twisted refuses a Host without a value.
                hop.headers[name] = new.authority if name == "host" else None
                dropped.add(name)
        if not hop.meta.get(IS_ROBOTS):
            for name in filter(self._warnings.is_first, sorted(dropped - _REBUILT)):
                logger.warning(
                    "The %s header was dropped on a redirect from %s to %s (logged once). %s",
                    name.title(),
                    old.text,
                    new.text,
                    "It never leaves its origin, even if it is in redirect.keep_headers."
                    if name in _ORIGIN_BOUND
                    else "To send it on, list it in redirect.keep_headers.",
                )

    def _check_referer(self, hop: Request, response: Response, *, moved: bool) -> None:
        if isinstance(hop.headers.get(b"Referer"), Added):
            del hop.headers[b"Referer"]
        # An origin that has seen the Referer may see it again, unless its redirect sets a policy.
        if moved or b"Referrer-Policy" in response.headers:
            if declared := self._policies.in_header(response):
                hop.meta[REDIRECT_POLICY] = declared
            self._policies.recheck(hop)


def _becomes_get(method: str, status: int) -> bool:
    if status in (301, 302):
        return method == "POST"
    return status not in (307, 308) and method not in ("GET", "HEAD")


def is_same_party(old: Origin, new: Origin) -> bool:
    """Whether two origins differ at most by `www.` and by an upgrade to https."""
    if old.host != new.host and (
        old.host.removeprefix("www.") != new.host.removeprefix("www.") or site_of(old.host) != site_of(new.host)
    ):
        return False
    if (old.scheme, new.scheme) == ("http", "https"):
        return new.port == (443 if old.port == 80 else old.port)
    return (old.scheme, old.port) == (new.scheme, new.port)


def _drop(hop: Request, header: bytes, meta_keys: Iterable[str]) -> None:
    hop.headers.pop(header, None)
    for key in meta_keys:
        hop.meta.pop(key, None)


def _drop_headers(hop: Request, keep: set[str], leaves_site: bool) -> set[str]:
    """Returns the names that it dropped, in lower case."""
    dropped = set()
    for header in list(hop.headers):
        name = header.decode("latin-1").lower()
        if name == "proxy-authorization":
            allowed = bool(hop.meta.get("proxy"))
        elif _is_origin_bound(name, keep):
            allowed = False
        else:
            allowed = not leaves_site or name in keep or bool(_ORDINARY.fullmatch(name))
        # A header without a value says "do not send this", which is no secret.
        if not allowed and hop.headers.getlist(header):
            del hop.headers[header]
            dropped.add(name)
    return dropped


def _is_origin_bound(name: str, keep: set[str]) -> bool:
    return name in _ORIGIN_BOUND or (name not in keep and bool(SECRET_NAME.search(name)))

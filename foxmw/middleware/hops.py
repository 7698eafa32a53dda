"""Where a redirect leads, and what a request may take along."""

import re
from collections.abc import Iterable
from urllib.parse import quote_from_bytes

import ada_url
from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings
from scrapy.utils.httpobj import urlparse_cached
from scrapy.utils.python import to_unicode

from foxmw.headers import Added
from foxmw.meta import REDIRECT_POLICY
from foxmw.middleware.referrers import Policies
from foxmw.urls import SECRET_NAME, WEB_SCHEMES, Origin, origin_of, site_of

STANDARD_STATUSES = frozenset({301, 302, 303, 307, 308})
LONGEST_LOCATION = 65_536

_ASCII = bytes(range(128))
_AUTH_META = ("http_user", "http_pass", "http_auth_domain", "_auth_origin")
_ORIGIN_BOUND = frozenset({"host", "cookie", "authorization"})
# What browsers send to any site.
_ORDINARY = re.compile(
    r"accept(-.*)?|content-.*|if-.*|sec-(ch|fetch)-.*|sec-gpc|user-agent|referer|range|cache-control|pragma|"
    r"connection|keep-alive|te|dnt|from|priority|save-data|upgrade-insecure-requests"
)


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


def prepare_hop(
    source: Request, hop: Request, response: Response, keep_headers: Iterable[str], settings: BaseSettings
) -> None:
    """Takes from `hop` whatever was meant only for `source`, whose `response` redirects to it."""
    old, new = origin_of(source.url), origin_of(hop.url)
    leaves_origin = not _stays(old, new)
    hop.cookies = {}  # They are in the jar, which knows where they may go.
    if hop.meta.pop("_scheme_proxy", False):
        # The environment chose the proxy for the old URL, and chooses again.
        _drop(hop, b"Proxy-Authorization", ("proxy", "_auth_proxy"))
    if leaves_origin or _userinfo(hop) not in ("", _userinfo(source)):
        _drop(hop, b"Authorization", _AUTH_META)
    if leaves_origin:
        leaves_site = (site_of(old.host) or old.host) != (site_of(new.host) or new.host)
        keep = {name.lower() for name in keep_headers}
        _drop_headers(hop, keep, leaves_site)
        _withhold_defaults(hop, new, keep, settings)
    _check_referer(hop, response, settings, moved=old != new)


def _stays(old: Origin, new: Origin) -> bool:
    if (old.scheme, new.scheme) == ("http", "https"):
        return old.host == new.host and new.port == (443 if old.port == 80 else old.port)
    return old == new


def _userinfo(request: Request) -> str:
    return urlparse_cached(request).netloc.rpartition("@")[0]


def _drop(hop: Request, header: bytes, meta_keys: Iterable[str]) -> None:
    hop.headers.pop(header, None)
    for key in meta_keys:
        hop.meta.pop(key, None)


def _drop_headers(hop: Request, keep: set[str], leaves_site: bool) -> None:
    for header in list(hop.headers):
        name = header.decode("latin-1").lower()
        if name == "proxy-authorization":
            allowed = bool(hop.meta.get("proxy"))
        elif _is_bound(name, keep):
            allowed = False
        else:
            allowed = not leaves_site or name in keep or bool(_ORDINARY.fullmatch(name))
        # A header without a value says "do not send this", which is no secret.
        if not allowed and hop.headers.getlist(header):
            del hop.headers[header]


def _withhold_defaults(hop: Request, origin: Origin, keep: set[str], settings: BaseSettings) -> None:
    """Scrapy adds DEFAULT_REQUEST_HEADERS to each hop again, except where it finds the name."""
    for header, value in settings.getdict("DEFAULT_REQUEST_HEADERS").items():
        name = to_unicode(header).lower()
        if value is not None and name != "proxy-authorization" and _is_bound(name, keep):
            # Twisted refuses a Host without a value.
            hop.headers[header] = origin.authority if name == "host" else None


def _is_bound(name: str, keep: set[str]) -> bool:
    """Whether a header stays with its origin."""
    return name in _ORIGIN_BOUND or (name not in keep and bool(SECRET_NAME.search(name)))


def _check_referer(hop: Request, response: Response, settings: BaseSettings, *, moved: bool) -> None:
    if isinstance(hop.headers.get(b"Referer"), Added):
        del hop.headers[b"Referer"]
    # An origin that has seen the Referer may see it again, unless it says otherwise.
    if moved or b"Referrer-Policy" in response.headers:
        policies = Policies(settings)
        if declared := policies.in_header(response):
            hop.meta[REDIRECT_POLICY] = declared
        policies.recheck(hop)

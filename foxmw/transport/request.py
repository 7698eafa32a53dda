"""A request as bytes, and the route that it takes. Nothing in a request can start a line of its own."""

import re
from base64 import b64encode
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from scrapy import Request
from scrapy.exceptions import UnsupportedURLSchemeError
from scrapy.http import Headers
from twisted.web.http_headers import Headers as TwistedHeaders

from foxmw.job import HeaderValues
from foxmw.urls import WEB_SCHEMES, Origin, origin_of, redact

Bind = tuple[str, int]

_TOKEN = re.compile(rb"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_VISIBLE = re.compile(r"[\x21-\x7e]+")
_PROXY = re.compile(r"(?:(?:(\w+):)?//)?(?:(.*)@)?(.*)", re.DOTALL)  # A password may hold any character.
_SOCKS5 = ("socks5", "socks5h")


class Route(NamedTuple):
    """The way to a server. Requests with equal routes share connections."""

    peer: Origin
    """What the socket connects to: the server, or its proxy."""
    bind: Bind | None
    proxied: bool = False
    tunnel: Origin | None = None
    """The server behind the proxy, unless the proxy reads and forwards each request."""
    proxy_headers: bytes = b""
    """Header lines for the proxy alone."""
    proxy_auth: bytes | None = None
    """The Proxy-Authorization among them."""

    @property
    def is_socks(self) -> bool:
        return self.peer.scheme in _SOCKS5


def route_for(request: Request, origin: Origin, proxy: str | None, bind: str | Bind | None) -> Route:
    if origin.scheme not in WEB_SCHEMES:
        raise UnsupportedURLSchemeError(f"Unsupported URL scheme {origin.scheme!r}: use http or https.")
    local = None if not bind else (bind, 0) if isinstance(bind, str) else (bind[0], bind[1])
    if not proxy:
        return Route(origin, local)
    peer, userinfo = _parse_proxy(proxy)
    headers = wire_headers(Headers(request.meta.get("proxy_headers")))
    if auth := basic_auth(userinfo) if userinfo else request.headers.get(b"Proxy-Authorization"):
        headers.setdefault(b"Proxy-Authorization", [auth])
    tunnel = origin if origin.scheme == "https" or peer.scheme in _SOCKS5 else None
    return Route(peer, local, True, tunnel, _lines(dict(sorted(headers.items()))), auth)


def _parse_proxy(url: str) -> tuple[Origin, str | None]:
    parts = _PROXY.match(url.strip())
    assert parts
    scheme, userinfo, address = (parts[1] or "").lower(), parts[2], parts[3]
    if scheme in _SOCKS5:
        peer = origin_of(f"{scheme}://{address}")
        return peer._replace(port=peer.port or 1080), userinfo
    if scheme.startswith("socks"):
        raise UnsupportedURLSchemeError(f"Unsupported proxy scheme {scheme!r}: use http, https or socks5.")
    # Scrapy, too, speaks plain HTTP to a proxy with no scheme or an unknown one.
    return origin_of(f"{'https' if scheme == 'https' else 'http'}://{address}"), userinfo


def basic_auth(userinfo: str) -> bytes:
    """The header value for the `user:password` of a URL."""
    user, _, password = userinfo.partition(":")
    return b"Basic " + b64encode(unquote_to_bytes(f"{user}:{password}"))


@lru_cache(maxsize=1024)
def header_name(name: bytes) -> bytes | None:
    """The name in the case that Scrapy's own handler gives it. None if it is not a valid name."""
    if not _TOKEN.fullmatch(name):
        return None
    cased: bytes = next(TwistedHeaders({name: [b""]}).getAllRawHeaders())[0]
    return cased


def wire_headers(headers: HeaderValues) -> HeaderValues:
    """A plain copy of Scrapy's headers, with the names as they are sent."""
    result = {}
    for name, values in dict.items(headers):
        if (key := header_name(name)) is None:
            raise ValueError(f"{name!r} is not a valid header name.")
        result[key] = values
    return result


def encode(request: Request, route: Route, authority: str, path: str, headers: HeaderValues) -> bytes:
    """The whole request. It changes `headers`, which come from `wire_headers`."""
    method, body, extra = request.method.encode(), request.body, b""
    target = path.rstrip() if path.startswith("/") else f"/{path}".rstrip()
    if route.proxied and not route.tunnel:
        target, extra = f"http://{authority}{target}", route.proxy_headers
    if not _TOKEN.fullmatch(method):
        raise ValueError(f"{request.method!r} is not a valid method.")
    if not _VISIBLE.fullmatch(authority + target):
        raise ValueError(f"{redact(request.url)!r} holds a space, a control character or non-ASCII text.")
    headers.pop(b"Proxy-Authorization", None)
    if not headers.get(b"Host"):
        headers[b"Host"] = [authority.encode()]
    # Only the real length is sent: with a wrong one, the server would misread the connection's next request.
    sized = headers.pop(b"Content-Length", None) or body or method in (b"POST", b"PUT")
    length = b"Content-Length: %d\r\n" % len(body) if sized else b""
    return b"%b %b HTTP/1.1\r\n%b%b%b\r\n%b" % (method, target.encode(), length, _lines(headers), extra, body)


def _lines(headers: HeaderValues) -> bytes:
    lines: list[bytes] = []
    for name, values in headers.items():
        for value in values:
            # As in Scrapy's own handler, a line break becomes a space, and one at the end is dropped.
            lines += (name, b": ", b" ".join(value.splitlines()) if 10 in value or 13 in value else value, b"\r\n")
    return b"".join(lines)

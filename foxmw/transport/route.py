"""The way to a server. Requests with equal routes share connections."""

from base64 import b64encode
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from scrapy import Request
from scrapy.exceptions import UnsupportedURLSchemeError
from scrapy.http import Headers

from foxmw.job import HeaderValues
from foxmw.transport.message import header_lines, spelled
from foxmw.urls import WEB_SCHEMES, Origin, origin_of

Bind = tuple[str, int]


class Route(NamedTuple):
    peer: Origin
    """What the socket connects to: the server, or its proxy."""
    bind: Bind | None
    proxied: bool = False
    tunnel: Origin | None = None
    """The https server behind the proxy."""
    proxy_lines: bytes = b""
    """Header lines for the proxy alone."""

    @property
    def forwards(self) -> bool:
        """Whether the proxy reads the request itself."""
        return self.proxied and self.tunnel is None


def route_for(request: Request, origin: Origin, proxy: str | None, bind: str | Bind | None) -> Route:
    _check_scheme(origin, "URL")
    local = None if not bind else (bind, 0) if isinstance(bind, str) else (bind[0], bind[1])
    if not proxy:
        return Route(origin, local)
    # Scrapy reads a proxy's URL in this way, so its password may hold any character.
    scheme, rest = proxy.split("://", 1) if "://" in proxy else ("http", proxy)
    userinfo, _, address = rest.rpartition("@")
    peer = origin_of(f"{scheme}://{address}")
    _check_scheme(peer, "proxy")
    headers: HeaderValues = spelled(Headers(request.meta.get("proxy_headers")))
    if credentials := basic_auth(userinfo) if userinfo else request.headers.get(b"Proxy-Authorization"):
        headers.setdefault(b"Proxy-Authorization", [credentials])
    tunnel = origin if origin.scheme == "https" else None
    return Route(peer, local, True, tunnel, header_lines(dict(sorted(headers.items()))))


def basic_auth(userinfo: str) -> bytes:
    """The header value for the `user:password` of a URL."""
    user, _, password = userinfo.partition(":")
    return b"Basic " + b64encode(unquote_to_bytes(f"{user}:{password}"))


def _check_scheme(origin: Origin, what: str) -> None:
    if origin.scheme not in WEB_SCHEMES:
        raise UnsupportedURLSchemeError(f"Unsupported {what} scheme {origin.scheme!r}: use http or https.")

"""Tunnels through a proxy, by CONNECT or SOCKS5."""

import math
import socket
from base64 import b64decode
from collections.abc import Sequence

from scrapy.exceptions import DownloadFailedError

from foxmw.transport.connection import Connection, Route
from foxmw.transport.errors import TunnelRefused
from foxmw.transport.messages import ResponseParser
from foxmw.urls import Address, Origin, bracketed


async def open_http_tunnel(connection: Connection, server: Origin) -> None:
    parser, route = ResponseParser("CONNECT"), connection.route
    authority = f"{bracketed(server.host)}:{server.port}".encode()
    request = b"CONNECT %b HTTP/1.1\r\nHost: %b\r\n%b\r\n" % (authority, authority, route.proxy_headers)
    try:
        await connection.exchange(request, parser)
    except DownloadFailedError as error:
        raise TunnelRefused(_message("CONNECT", route, str(error))) from error
    assert parser.head
    if not 200 <= (status := parser.head.status) < 300:
        detail = {"status": status, "reason": parser.head.reason.strip()[:1000]}
        raise TunnelRefused(_message("CONNECT", route, detail), status)


async def open_socks_tunnel(route: Route, addresses: Sequence[Address]) -> socket.socket:
    """Tries the proxy's addresses in turn. The proxy looks up the server's name."""
    from python_socks import ProxyConnectionError, ProxyError, ProxyType  # Slow to import.
    from python_socks.async_.asyncio import Proxy

    assert route.tunnel
    # Scrapy's proxy middleware has moved the credentials from the URL to this header.
    login = b64decode((route.proxy_auth or b"").removeprefix(b"Basic "))
    if not login.isascii():
        raise TunnelRefused(_message("SOCKS5", route, "The user and the password must be ASCII."))
    user, _, password = login.decode().partition(":")
    proxy = Proxy(ProxyType.SOCKS5, str(addresses[0]), route.peer.port, user or None, password, rdns=True)
    try:
        return await proxy.connect(route.tunnel.host, route.tunnel.port, math.inf, local_addr=route.bind)
    except ProxyConnectionError:
        if len(addresses) == 1:
            raise
    except ProxyError as error:
        raise TunnelRefused(_message("SOCKS5", route, str(error))) from error
    return await open_socks_tunnel(route, addresses[1:])


def _message(kind: str, route: Route, detail: object) -> str:
    # In Scrapy's words, which proxy plugins match.
    return f"Could not open {kind} tunnel with proxy {route.peer.host}:{route.peer.port} [{detail!r}]"

"""The route to a server, and a socket along it, which carries one request and its response at a time."""

import asyncio
import math
import re
import socket
from collections.abc import Callable
from ipaddress import ip_address
from typing import NamedTuple, cast

from scrapy import Request
from scrapy.exceptions import UnsupportedURLSchemeError
from scrapy.http import Headers

from foxmw.transport.errors import HandshakeFailed
from foxmw.transport.messages import ResponseParser, header_lines, wire_headers
from foxmw.transport.tls import Tls, TlsContext
from foxmw.urls import WEB_SCHEMES, Origin, basic_auth, origin_of

Bind = tuple[str, int]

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
    return Route(peer, local, True, tunnel, header_lines(dict(sorted(headers.items()))), auth)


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


class Connection(asyncio.Protocol):
    def __init__(self, sock: socket.socket, route: Route, on_close: Callable[["Connection"], None]) -> None:
        self.route, self.address = route, ip_address(sock.getpeername()[0])
        self.layers: list[Tls] = []
        """TLS sessions: that with an https proxy, if any, and then that with the server."""
        self.closed = False
        self._socket, self._on_close = sock, on_close
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.Transport
        self._exchange: tuple[ResponseParser | Tls, asyncio.Future[None]] | None = None
        self._deadline = self._timer_due = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    async def start_tls(self, context: TlsContext, server: Origin) -> None:
        try:
            tls = Tls(context, server, self._writer())
            done = self._expect(tls)
            self._feed(b"")
            await done
        except (OSError, ValueError) as error:
            raise HandshakeFailed(f"TLS with {server.text} failed: {str(error) or type(error).__name__}") from error
        # A server may answer before it is asked. By the loop's next turn, the request is written and expects that.
        self._loop.call_soon(self.data_received, b"")

    def exchange(self, request: bytes, parser: ResponseParser, deadline: float = math.inf) -> asyncio.Future[None]:
        """Writes a request. The future ends when the response does, or with TimeoutError."""
        done = self._expect(parser)
        self.close_at(deadline)
        self._writer()(request)
        return done

    def data_received(self, data: bytes) -> None:
        ended = False
        for layer in self.layers:
            data = layer.decrypt(data)
            ended |= layer.ended
        if data:
            self._feed(data)
        if ended:
            self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        try:
            if self._exchange:
                self._exchange[0].feed_end()
        except Exception as error:
            error.__cause__ = exc
            self._end(error)
        self.close()

    @property
    def flushed(self) -> bool:
        """False if the server answered before it had read the whole request."""
        return not self._transport.get_write_buffer_size()

    def is_usable(self, now: float) -> bool:
        """Whether an idle connection can take a request. The loop may not have seen it close yet."""
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError) and now < self._deadline
        return False

    def close_at(self, deadline: float) -> None:
        """Timers are slow to set, so the running one is kept unless it would fire too late."""
        self._deadline = deadline
        if deadline < self._timer_due:
            if self._timer:
                self._timer.cancel()
            self._timer_due, self._timer = deadline, self._loop.call_at(deadline, self._on_timer)

    def close(self, error: Exception | None = None) -> None:
        """Closes at once. An exchange under way ends with `error`."""
        self._end(error)
        if not self.closed:
            self.closed = True
            if self._timer:
                self._timer.cancel()
            self._transport.abort()
            self._on_close(self)

    def _writer(self) -> Callable[[bytes], None]:
        return self.layers[-1].write if self.layers else self._transport.write

    def _expect(self, parser: ResponseParser | Tls) -> asyncio.Future[None]:
        if self.closed:
            raise HandshakeFailed("The server closed the connection as soon as it was made.")
        self._exchange = parser, self._loop.create_future()
        return self._exchange[1]

    def _feed(self, data: bytes) -> None:
        if self._exchange is None or self._exchange[1].done():
            self.close()  # Nobody asked for these bytes.
            return
        parser = self._exchange[0]
        try:
            if parser.feed(data):
                if isinstance(parser, Tls):
                    self.layers.append(parser)
                self._end()
        except Exception as error:
            self.close(error)

    def _on_timer(self) -> None:
        if self._deadline <= self._timer_due:
            self.close(TimeoutError())
        else:
            self._timer_due = math.inf
            self.close_at(self._deadline)

    def _end(self, error: Exception | None = None) -> None:
        exchange, self._exchange = self._exchange, None
        if exchange is None or exchange[1].done():
            return
        if error is None:
            exchange[1].set_result(None)
        else:
            exchange[1].set_exception(error)

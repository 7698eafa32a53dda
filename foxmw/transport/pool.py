"""Opens connections, and keeps them for their next request."""

import asyncio
import socket
from collections import OrderedDict
from collections.abc import Callable, Sequence
from weakref import WeakSet

from aiohappyeyeballs import AddrInfoType, start_connection
from scrapy import Request
from scrapy.exceptions import CannotResolveHostError, DownloadCancelledError, DownloadConnectionRefusedError

from foxmw.errors import PrivateAddress
from foxmw.job import AddressCheck
from foxmw.transport.connection import Connection, Route
from foxmw.transport.errors import ConnectTimeout, HandshakeFailed, ProxyTimeout, ProxyUnreachable
from foxmw.transport.resolver import Resolver
from foxmw.transport.tls import TlsContext
from foxmw.transport.tunnel import open_http_tunnel, open_socks_tunnel
from foxmw.urls import Address

NEXT_ADDRESS_AFTER = 0.25  # Seconds, as RFC 8305 advises.
_CLOSED = "The HTTP client was closed."


class ConnectionPool:
    """Closes the longest idle connections to stay within `limit` (0: none), and never delays a request.

    A connection stays idle for at most `keep_alive` seconds.
    """

    def __init__(self, resolver: Resolver, tls: TlsContext, *, limit: int, keep_alive: float) -> None:
        self.keep_alive = keep_alive
        self._resolver, self._tls, self._limit = resolver, tls, limit
        self._open: set[Connection] = set()
        self._idle: OrderedDict[Connection, None] = OrderedDict()
        self._by_route: dict[Route, dict[Connection, None]] = {}
        self._needs_new: WeakSet[Request] = WeakSet()
        self._connecting = 0
        self._closed = False

    def take(self, route: Route, request: Request, check: AddressCheck | None, now: float) -> Connection | None:
        """The route's most recently used connection that is fit for a request."""
        if request in self._needs_new:
            return None
        while idle := self._by_route.get(route):
            connection = next(reversed(idle))
            if not connection.is_usable(now):
                connection.close()
                continue
            if check:
                try:
                    check(connection.address)
                except PrivateAddress:
                    return None  # This request may not use the address, but the name may have another.
            self._remove_idle(connection)
            return connection
        return None

    def report_stale(self, route: Route, request: Request) -> None:
        """A reused connection died unanswered. The request's next attempt gets a new one."""
        self._needs_new.add(request)
        # The others have been idle about as long, so the server is likely to close them too.
        for connection in list(self._by_route.get(route, ())):
            connection.close()

    async def connect(
        self, route: Route, check: AddressCheck | None, deadline: float, too_slow: Callable[[], str]
    ) -> Connection:
        """A new connection, through any proxy and with any TLS."""
        if self._closed:
            raise DownloadCancelledError(_CLOSED)
        self._connecting += 1
        connection, at_proxy = None, route.proxied
        try:
            self._make_room()
            async with asyncio.timeout_at(deadline):
                connection = await self._connect_socket(route, check)
                if route.peer.scheme == "https":
                    await connection.start_tls(self._tls, route.peer)
                if route.tunnel and not route.is_socks:
                    await open_http_tunnel(connection, route.tunnel)
                at_proxy = False
                if route.tunnel and route.tunnel.scheme == "https":
                    await connection.start_tls(self._tls, route.tunnel)
            if self._closed:
                raise DownloadCancelledError(_CLOSED)
        except BaseException as error:
            if connection:
                connection.close()
            if isinstance(error, TimeoutError):
                raise (ProxyTimeout if at_proxy else ConnectTimeout)(too_slow()) from None
            if at_proxy and isinstance(
                error, CannotResolveHostError | DownloadConnectionRefusedError | HandshakeFailed
            ):
                raise ProxyUnreachable(f"The proxy failed. {error}") from error
            raise
        finally:
            self._connecting -= 1
        if not connection.closed:
            self._open.add(connection)
        return connection

    def give_back(self, connection: Connection, keep_for: float, now: float) -> None:
        keep_for = min(keep_for, self.keep_alive)
        if keep_for <= 0 or connection.closed or not connection.flushed:
            connection.close()
            return
        connection.close_at(now + keep_for)
        self._idle[connection] = None
        self._by_route.setdefault(connection.route, {})[connection] = None
        self._make_room()

    async def close(self) -> None:
        self._closed = True
        for connection in list(self._open):
            connection.close(DownloadCancelledError(_CLOSED))
        self._resolver.close()
        await asyncio.sleep(0)  # Transports close their sockets in the loop's next turn.

    async def _connect_socket(self, route: Route, check: AddressCheck | None) -> Connection:
        peer, bind = route.peer, route.bind
        addresses = [peer.address] if peer.address else await self._resolver.resolve(peer.host)
        try:
            if route.is_socks:
                sock = await open_socks_tunnel(route, addresses)
            else:
                remote = _socket_addresses(_allowed(addresses, check) if check else addresses, peer.port)
                local = _socket_addresses(await self._resolver.resolve(bind[0] or "0.0.0.0"), bind[1]) if bind else None
                sock = await start_connection(remote, local_addr_infos=local, happy_eyeballs_delay=NEXT_ADDRESS_AFTER)
            try:
                connection = Connection(sock, route, self._forget)
            except OSError:
                sock.close()
                raise
            await asyncio.get_running_loop().create_connection(lambda: connection, sock=sock)
        except (OSError, OverflowError) as error:
            raise DownloadConnectionRefusedError(f"Could not connect to {peer.text}: {error}") from error
        return connection

    def _make_room(self) -> None:
        while 0 < self._limit < len(self._open) + self._connecting and self._idle:
            next(iter(self._idle)).close()

    def _remove_idle(self, connection: Connection) -> None:
        del self._idle[connection]
        idle = self._by_route[connection.route]
        del idle[connection]
        if not idle:
            del self._by_route[connection.route]

    def _forget(self, connection: Connection) -> None:
        self._open.discard(connection)
        if connection in self._idle:
            self._remove_idle(connection)


def _allowed(addresses: Sequence[Address], check: AddressCheck) -> list[Address]:
    allowed, refusals = [], []
    for address in addresses:
        try:
            check(address)
            allowed.append(address)
        except PrivateAddress as refusal:
            refusals.append(refusal)
    if not allowed:
        raise refusals[0]
    return allowed


def _socket_addresses(addresses: Sequence[Address], port: int) -> list[AddrInfoType]:
    family = {4: socket.AF_INET, 6: socket.AF_INET6}
    return [(family[a.version], socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (str(a), port)) for a in addresses]

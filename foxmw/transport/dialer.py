"""Makes new connections: the address, the socket, the tunnel and TLS."""

import asyncio
import socket
import ssl
from collections.abc import Callable, Sequence

from aiohappyeyeballs import AddrInfoType, start_connection
from scrapy.exceptions import DownloadConnectionRefusedError, DownloadFailedError

from foxmw.errors import PrivateAddress
from foxmw.job import Vet
from foxmw.transport.connection import Connection
from foxmw.transport.errors import HandshakeFailed
from foxmw.transport.message import encode_connect
from foxmw.transport.reader import Reader
from foxmw.transport.resolver import Resolver
from foxmw.transport.route import Route
from foxmw.urls import Address, Origin

NEXT_ADDRESS_AFTER = 0.25  # Seconds, as RFC 8305 advises.


class Dialer:
    def __init__(self, resolver: Resolver, tls: ssl.SSLContext) -> None:
        self.resolver, self._tls = resolver, tls

    async def dial(self, route: Route, vet: Vet | None, on_close: Callable[[Connection], None]) -> Connection:
        connection = await self._connect(route, vet, on_close)
        try:
            if route.peer.scheme == "https":
                await self._secure(connection, route.peer)
            if route.tunnel:
                await _open_tunnel(connection, route.tunnel)
                await self._secure(connection, route.tunnel)
        except BaseException:
            connection.close()
            raise
        return connection

    async def _connect(self, route: Route, vet: Vet | None, on_close: Callable[[Connection], None]) -> Connection:
        peer = route.peer
        addresses = [peer.address] if peer.address else await self.resolver.resolve(peer.host)
        remote = _socket_addresses(_passing(addresses, vet) if vet else addresses, peer.port)
        local = None
        if route.bind:
            local = _socket_addresses(await self.resolver.resolve(route.bind[0] or "0.0.0.0"), route.bind[1])
        try:
            sock = await start_connection(remote, local_addr_infos=local, happy_eyeballs_delay=NEXT_ADDRESS_AFTER)
            try:
                connection = Connection(sock, route, on_close)
            except OSError:
                sock.close()
                raise
            await asyncio.get_running_loop().create_connection(lambda: connection, sock=sock)
        except (OSError, OverflowError) as error:
            raise DownloadConnectionRefusedError(f"Could not connect to {peer.text}: {error}") from error
        return connection

    async def _secure(self, connection: Connection, origin: Origin) -> None:
        try:
            await connection.start_tls(self._tls, origin.host)
        except (OSError, ValueError) as error:
            reason = str(error) or type(error).__name__
            raise HandshakeFailed(f"TLS with {origin.text} failed: {reason}") from error


def _passing(addresses: Sequence[Address], vet: Vet) -> list[Address]:
    passed, refusals = [], []
    for address in addresses:
        try:
            vet(address)
            passed.append(address)
        except PrivateAddress as refusal:
            refusals.append(refusal)
    if not passed:
        raise refusals[0]
    return passed


def _socket_addresses(addresses: Sequence[Address], port: int) -> list[AddrInfoType]:
    family = {4: socket.AF_INET, 6: socket.AF_INET6}
    return [(family[a.version], socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (str(a), port)) for a in addresses]


async def _open_tunnel(connection: Connection, origin: Origin) -> None:
    reader, route = Reader("CONNECT"), connection.route
    try:
        await connection.exchange(encode_connect(origin, route.proxy_lines), reader)
    except DownloadFailedError as error:
        raise _tunnel_error(route.peer, str(error)) from error
    assert reader.head
    if not 200 <= reader.head.status < 300:
        raise _tunnel_error(route.peer, {"status": reader.head.status, "reason": reader.head.reason.strip()[:1000]})


def _tunnel_error(proxy: Origin, detail: object) -> Exception:
    # Scrapy keeps this type beside its own handler, which is slow to import.
    from scrapy.core.downloader.handlers.http11 import TunnelError

    return TunnelError(f"Could not open CONNECT tunnel with proxy {proxy.host}:{proxy.port} [{detail!r}]")

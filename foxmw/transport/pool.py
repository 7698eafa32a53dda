"""Keeps connections for their next request."""

import asyncio
from collections import OrderedDict

from scrapy.exceptions import DownloadCancelledError

from foxmw.errors import PrivateAddress
from foxmw.job import Vet
from foxmw.transport.connection import Connection
from foxmw.transport.dialer import Dialer
from foxmw.transport.route import Route

_CLOSED = "The HTTP client was closed."


class Pool:
    """Closes the longest idle connections to stay within `limit` (0: none), and never delays a request.

    A connection stays idle for at most `keep_alive` seconds.
    """

    def __init__(self, dialer: Dialer, *, limit: int, keep_alive: float) -> None:
        self.keep_alive = keep_alive
        self._dialer, self._limit = dialer, limit
        self._open: set[Connection] = set()
        self._idle: OrderedDict[Connection, None] = OrderedDict()
        self._by_route: dict[Route, dict[Connection, None]] = {}
        self._dialing = 0
        self._closed = False

    def take(self, route: Route, vet: Vet | None, now: float) -> Connection | None:
        """The route's most recently used connection that is fit for a request."""
        while idle := self._by_route.get(route):
            connection = next(reversed(idle))
            if not connection.is_quiet(now):
                connection.close()
                continue
            if vet:
                try:
                    vet(connection.address)
                except PrivateAddress:
                    return None  # A request with more rights opened it. Another address may pass.
            self._wake(connection)
            return connection
        return None

    async def dial(self, route: Route, vet: Vet | None) -> Connection:
        if self._closed:
            raise DownloadCancelledError(_CLOSED)
        self._dialing += 1
        try:
            self._make_room()
            connection = await self._dialer.dial(route, vet, self._forget)
        finally:
            self._dialing -= 1
        if self._closed:
            connection.close()
            raise DownloadCancelledError(_CLOSED)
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
        self._dialer.resolver.close()
        await asyncio.sleep(0)  # Transports close their sockets in the loop's next turn.

    def _make_room(self) -> None:
        while 0 < self._limit < len(self._open) + self._dialing and self._idle:
            next(iter(self._idle)).close()

    def _wake(self, connection: Connection) -> None:
        del self._idle[connection]
        idle = self._by_route[connection.route]
        del idle[connection]
        if not idle:
            del self._by_route[connection.route]

    def _forget(self, connection: Connection) -> None:
        self._open.discard(connection)
        if connection in self._idle:
            self._wake(connection)

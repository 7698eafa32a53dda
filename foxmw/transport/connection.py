"""One socket, which carries one exchange at a time."""

import asyncio
import math
import socket
import ssl
from collections.abc import Callable
from ipaddress import ip_address
from typing import Any, cast

from foxmw.transport.errors import HandshakeFailed
from foxmw.transport.reader import Reader
from foxmw.transport.route import Route
from foxmw.transport.tls import Tls


class Connection(asyncio.Protocol):
    def __init__(self, sock: socket.socket, route: Route, on_close: Callable[["Connection"], None]) -> None:
        self.route, self.address = route, ip_address(sock.getpeername()[0])
        self.layers: list[Tls] = []
        """From the socket up: the session with a proxy comes before that with the server."""
        self.certificate: Any = None
        self.closed = False
        self._socket, self._on_close = sock, on_close
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.Transport
        self._exchange: tuple[Reader | Tls, asyncio.Future[None]] | None = None
        self._deadline = self._alarm = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    async def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        tls = Tls(context, host, self._writer())
        done = self._expect(tls)
        tls.feed(b"")
        await done
        self.certificate = tls.certificate()

    def exchange(self, message: bytes, reader: Reader, deadline: float = math.inf) -> asyncio.Future[None]:
        """Writes a request. The future ends when the response does, or with TimeoutError."""
        done = self._expect(reader)
        self.close_at(deadline)
        self._writer()(message)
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

    def is_quiet(self, now: float) -> bool:
        """Whether an idle connection can take a request. The loop may not have seen it close yet."""
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError) and now < self._deadline
        return False

    def close_at(self, deadline: float) -> None:
        """One timer serves many requests: it is set again only when it rings early or would ring late."""
        self._deadline = deadline
        if deadline < self._alarm:
            if self._timer:
                self._timer.cancel()
            self._alarm, self._timer = deadline, self._loop.call_at(deadline, self._ring)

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

    def _expect(self, reader: Reader | Tls) -> asyncio.Future[None]:
        if self.closed:
            raise HandshakeFailed("The server closed the connection as soon as it was made.")
        self._exchange = reader, self._loop.create_future()
        return self._exchange[1]

    def _feed(self, data: bytes) -> None:
        if self._exchange is None or self._exchange[1].done():
            self.close()  # Nobody asked for these bytes.
            return
        reader = self._exchange[0]
        try:
            if reader.feed(data):
                if isinstance(reader, Tls):
                    self.layers.append(reader)
                self._end()
        except Exception as error:
            self.close(error)

    def _ring(self) -> None:
        if self._deadline <= self._alarm:
            self.close(TimeoutError())
        else:
            self._alarm = math.inf
            self.close_at(self._deadline)

    def _end(self, error: Exception | None = None) -> None:
        exchange, self._exchange = self._exchange, None
        if exchange is None or exchange[1].done():
            return
        if error is None:
            exchange[1].set_result(None)
        else:
            exchange[1].set_exception(error)

"""TLS between two byte streams.

asyncio's own layer holds 256 KiB for each connection, which is too much for a pool of thousands.
"""

import ssl
from collections.abc import Callable
from typing import Any

from twisted.internet.ssl import Certificate

_SLICE = 16 * 1024  # OpenSSL's buffers never shrink, so they get a record's worth at a time.


class Tls:
    """`feed` and `feed_end` take the handshake, as a `Reader` takes a response. `send` gets what to write."""

    def __init__(self, context: ssl.SSLContext, host: str, send: Callable[[bytes], None]) -> None:
        self._incoming, self._outgoing, self._send = ssl.MemoryBIO(), ssl.MemoryBIO(), send
        self.session = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        self.ended = False
        """Whether the server has closed the session, or broken it."""

    def feed(self, data: bytes) -> bool:
        """Returns whether the handshake is complete."""
        self._incoming.write(data)
        try:
            self.session.do_handshake()
        except ssl.SSLWantReadError:
            return False
        finally:
            self._flush()
        return True

    def feed_end(self) -> None:
        raise ConnectionResetError("the server closed the connection")

    def certificate(self) -> Any:
        """The server's, in the type that Scrapy's own handler gives."""
        der = self.session.getpeercert(binary_form=True)
        return Certificate.load(der) if der else None

    def write(self, data: bytes) -> None:
        for start in range(0, len(data), _SLICE):
            self.session.write(data[start : start + _SLICE])
            self._flush()

    def decrypt(self, data: bytes) -> bytes:
        pieces = []
        for start in range(0, len(data), _SLICE):
            self._incoming.write(data[start : start + _SLICE])
            try:
                while not self.ended:
                    pieces.append(self.session.read(_SLICE))
                    self.ended = not pieces[-1]
            except ssl.SSLWantReadError:
                pass
            except ssl.SSLError:
                self.ended = True
        self._flush()
        return b"".join(pieces)

    def _flush(self) -> None:
        if self._outgoing.pending:
            self._send(self._outgoing.read())

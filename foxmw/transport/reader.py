"""Finds where the head and the body of one response end."""

import re

from scrapy.exceptions import DownloadFailedError, ResponseDataLossError

from foxmw.transport.chunks import ChunkDecoder
from foxmw.transport.head import Head, status_line

MAX_HEAD = 256 * 1024
"""Bytes of headers, with any 1xx responses before them. Trailers get as much again."""
_BLANK_LINE = re.compile(rb"\n\r?\n")


class Reader:
    """Takes the bytes of a connection, and calls `on_head` and `on_body`, which may raise to stop it."""

    def __init__(self, method: str) -> None:
        self.method = method
        self.head: Head | None = None
        self.size = 0
        """Bytes of the body so far."""
        self.keep_for = 0.0
        """Above zero once the response has ended and left its connection fit for another."""
        self._unparsed = b""
        self._overhead = 0
        self._chunks: ChunkDecoder | None = None

    def on_head(self, head: Head) -> None:
        pass

    def on_body(self, data: bytes) -> None:
        pass

    def feed(self, data: bytes) -> bool:
        """Returns whether the response is complete."""
        if self.head is None:
            data = self._read_head(data)
        if (head := self.head) is None:
            return False
        if self._chunks:
            return self._read_chunks(head, self._chunks, data)
        if head.length is None:
            self._deliver(data)
            return False
        missing = head.length - self.size
        self._deliver(data[:missing])
        if len(data) == missing:
            self.keep_for = head.keep_for
        return len(data) >= missing

    def feed_end(self) -> None:
        """The connection has closed. Raises unless that is how this response ends."""
        if self.head is None:
            raise DownloadFailedError("The connection closed before a response came.")
        if not self.ends_at_close:
            raise ResponseDataLossError(f"The connection closed after {self.size} bytes of a longer body.")

    @property
    def ends_at_close(self) -> bool:
        return self.head is not None and self.head.length is None and not self.head.chunked

    def _read_head(self, data: bytes) -> bytes:
        """Returns what follows the head."""
        if not self._unparsed and data.startswith((b"\r", b"\n")):
            # Some servers end a body with a line break that its length leaves out.
            rest = data.lstrip(b"\r\n")
            self._count_overhead(len(data) - len(rest))
            data = rest
        searched = max(len(self._unparsed) - 2, 0)
        data = self._unparsed + data
        while blank := _BLANK_LINE.search(data, searched):
            self._count_overhead(blank.end())
            head, data, searched = Head(data[: blank.start()], self.method), data[blank.end() :], 0
            if not 100 <= head.status < 200:
                self.head, self._unparsed, self._overhead = head, b"", 0
                self._chunks = ChunkDecoder() if head.chunked else None
                self.on_head(head)
                return data
        if b"\n" in data:
            status_line(data)  # Another protocol's greeting fails now, and not at the timeout.
        self._count_overhead(0, pending=len(data))
        self._unparsed = data
        return b""

    def _read_chunks(self, head: Head, chunks: ChunkDecoder, data: bytes) -> bool:
        if body := chunks.decode(data):
            self._overhead = 0
            self._deliver(body)
        else:
            self._count_overhead(len(data))
        if chunks.broken and not chunks.complete:
            raise ResponseDataLossError(f"A chunk is malformed, after {self.size} bytes of the body.")
        if chunks.complete and not chunks.broken:
            self.keep_for = head.keep_for
        return chunks.complete

    def _deliver(self, data: bytes) -> None:
        if data:
            self.size += len(data)
            self.on_body(data)

    def _count_overhead(self, size: int, pending: int = 0) -> None:
        self._overhead += size
        if self._overhead + pending > MAX_HEAD:
            raise DownloadFailedError(f"The response has more than {MAX_HEAD} bytes of headers.")

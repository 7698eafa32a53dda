"""Chunked bodies, decoded by llhttp."""

from httptools import HttpParserError, HttpResponseParser

_HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


class _Callbacks:
    """Apart from the decoder, so that it and its parser make no cycle."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self.on_body = self.pieces.append
        self.begun = 0
        self.complete = False

    def on_message_begin(self) -> None:
        self.begun += 1
        if self.begun > 1:
            raise ValueError("bytes follow the last chunk")

    def on_message_complete(self) -> None:
        self.complete = True


class ChunkDecoder:
    def __init__(self) -> None:
        self.broken = False
        """Whether bytes came that are no part of a chunked body, in it or after it."""
        self._seen = _Callbacks()
        self._parser = HttpResponseParser(self._seen)
        self._parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )
        self._parser.feed_data(_HEAD)

    @property
    def complete(self) -> bool:
        return self._seen.complete

    def decode(self, data: bytes) -> bytes:
        try:
            self._parser.feed_data(data)
        except HttpParserError:
            self.broken = True
        body = b"".join(self._seen.pieces)
        self._seen.pieces.clear()
        return body

"""Decodes compressed bodies, up to a size. As in a crawl, one that is cut short gives what it holds."""

import asyncio
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from gzip import GzipFile
from io import BytesIO
from typing import Any

import brotli  # type: ignore[import-untyped]

from foxmw.compat import DecompressionError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ACCEPT_ENCODING = b"gzip, deflate, br, zstd"
MAX_CODINGS = 3
INLINE_INPUT, INLINE_OUTPUT = 64 * 1024, 512 * 1024  # About a millisecond of work.
_SLICE = 64 * 1024


def _frames(start: Callable[[], Any], magic: tuple[bytes, ...], data: bytes, room: int) -> bytes:
    """Decodes one frame, and each that follows with `magic`. Other trailing bytes are ignored."""
    decoder, pieces, offset = start(), [], 0
    while offset < len(data):
        # In slices, since the end of each frame copies all the input that is left.
        piece = data[offset : offset + _SLICE]
        pieces.append(decoder.decompress(piece, room))
        room -= len(pieces[-1])
        offset += len(piece) - len(decoder.unused_data)
        if not room or (decoder.eof and not data.startswith(magic, offset)):
            return b"".join(pieces)
        if decoder.eof:
            decoder = start()
    return _not_empty(b"".join(pieces))


def _not_empty(part: bytes) -> bytes:
    if not part:
        raise EOFError("the data ends early")
    return part


def _gzip(data: bytes, room: int) -> bytes:
    try:
        return _frames(partial(zlib.decompressobj, 31), (b"\x1f\x8b",), data, room)
    except zlib.error:
        # On a wrong checksum zlib drops its output, which the slower GzipFile hands over first.
        body = BytesIO()
        with GzipFile(fileobj=BytesIO(data)) as file, suppress(OSError, EOFError):
            while piece := file.read1(min(_SLICE, room - body.tell())):
                body.write(piece)
        if not body.tell():
            raise
        return body.getvalue()


def _deflate(data: bytes, room: int) -> bytes:
    # Some servers leave out the zlib header.
    wrapped = data[0] & 0x0F == 8 and int.from_bytes(data[:2]) % 31 == 0
    return _frames(partial(zlib.decompressobj, 15 if wrapped else -15), (), data, room)


def _brotli(data: bytes, room: int) -> bytes:
    decoder = brotli.Decompressor()
    body: bytes = decoder.process(data, output_buffer_limit=room)
    if decoder.is_finished():
        return body
    rest = bytearray(body)  # Of data that is cut short, it hands over one block at a time.
    while len(rest) < room and (piece := decoder.process(b"", output_buffer_limit=room - len(rest))):
        rest += piece
    return _not_empty(bytes(rest))


_DECODERS: dict[bytes, Callable[[bytes, int], bytes]] = {
    b"gzip": _gzip,
    b"x-gzip": _gzip,
    b"deflate": _deflate,
    b"br": _brotli,
    b"zstd": partial(_frames, zstd.ZstdDecompressor, (b"\x28\xb5\x2f\xfd",)),
}


def split_codings(values: list[bytes]) -> tuple[list[bytes], list[bytes]]:
    """Of a Content-Encoding header: the codings to undo, last first, and those left from the first unknown one."""
    left = [
        coding for part in b",".join(values).lower().split(b",") if (coding := part.strip()) not in (b"", b"identity")
    ]
    known = []
    while left and left[-1] in _DECODERS:
        known.append(left.pop())
    if len(known) > MAX_CODINGS:
        raise DecompressionError(f"The response has more than {MAX_CODINGS} content encodings.")
    return known, left


async def decompress(data: bytes, coding: bytes, max_size: int) -> bytes:
    """Stops soon after `max_size` bytes (0: never), so a longer result is only the start of the body."""
    decode, room = _DECODERS[coding], max_size + 1 if max_size else sys.maxsize
    try:
        if len(data) <= INLINE_INPUT:
            body = decode(data, min(room, INLINE_OUTPUT)) if data else b""
            if len(body) < INLINE_OUTPUT:
                return body
        return await asyncio.to_thread(decode, data, room)
    except (EOFError, zlib.error, brotli.error, zstd.ZstdError) as error:
        raise DecompressionError(f"Could not decompress a {coding.decode()} body: {error}") from error

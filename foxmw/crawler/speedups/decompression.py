"""Unzips an ordinary page with one call to zlib, where Scrapy reads a file object, for most pages in a thread."""

import zlib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from scrapy.downloadermiddlewares.httpcompression import HttpCompressionMiddleware

from foxmw.crawler.seams import wrap

TESTED = {"scrapy.downloadermiddlewares.httpcompression:HttpCompressionMiddleware": "1b091b65"}
# So much takes about a millisecond. What is larger, damaged or in another format is left to Scrapy.
MOST_ZIPPED, MOST_UNZIPPED = 2**16, 2**19

Decoded = tuple[bytes, list[bytes]]
"""A body, and the encodings that it still has."""


def apply(runtime: Any) -> None:
    middleware = runtime.crawler.get_downloader_middleware(HttpCompressionMiddleware)
    if middleware and runtime.crawler.settings.getint("COMPRESSION_MAX_ENCODINGS"):
        wrap(middleware, "_handle_encoding", decode)


async def decode(
    stock: Callable[..., Awaitable[Decoded]], body: bytes, encodings: list[bytes], max_size: int
) -> Decoded:
    if encodings == [b"gzip"] and len(body) <= MOST_ZIPPED:
        with suppress(zlib.error):
            stream = zlib.decompressobj(zlib.MAX_WBITS | 16)
            unzipped = stream.decompress(body, MOST_UNZIPPED)
            if stream.eof and not stream.unused_data and not 0 < max_size < len(unzipped):
                return unzipped, []
    return await stock(body, encodings, max_size)

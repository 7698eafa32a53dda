"""Decompresses an ordinary page with one call, where Scrapy reads a file object, for most pages in a thread."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from scrapy import Request
from scrapy.downloadermiddlewares import httpcompression
from scrapy.downloadermiddlewares.httpcompression import HttpCompressionMiddleware
from scrapy.http import Headers, Response, TextResponse
from scrapy.responsetypes import responsetypes

from foxmw.compat import BodyFileResponse
from foxmw.crawler.speedups import replace_hook
from foxmw.job import header_names
from foxmw.transport.decompress import INLINE_INPUT, INLINE_OUTPUT, brotli, zstd  # type: ignore[attr-defined]

TESTED = {
    "scrapy.downloadermiddlewares.httpcompression:HttpCompressionMiddleware": "1b091b65",
    "scrapy.http.response:Response.replace": "ba737e78",
}


def apply(runtime: Any) -> None:
    if runtime.crawler.settings.getint("COMPRESSION_MAX_ENCODINGS"):
        replace_hook(runtime, HttpCompressionMiddleware, "process_response", process_response)


def process_response(self: HttpCompressionMiddleware, request: Request, response: Response) -> Any:
    """What is large, damaged or unusual in any way is left to Scrapy."""
    headers = response.headers
    if b"content-encoding" not in header_names(headers):
        return response
    coding = b",".join(dict.get(headers, b"Content-Encoding", ()))
    decode = coding in httpcompression.ACCEPTED_ENCODINGS and _DECODERS.get(coding)
    has_own_limits = "download_maxsize" in (meta := request.meta) or "download_warnsize" in meta
    body = None
    if (
        decode
        and not isinstance(response, BodyFileResponse)
        and request.method != "HEAD"
        and len(response.body) <= INLINE_INPUT
    ):
        with suppress(zlib.error, brotli.error, zstd.ZstdError):
            body = decode(response.body)
    if not body or has_own_limits or 0 < (self._max_size or 0) < len(body) or 0 < self._warn_size <= len(body):
        return self.process_response(request, response)
    if self.stats:
        self.stats.inc_value("httpcompression/response_bytes", len(body))
        self.stats.inc_value("httpcompression/response_count")
    left = Headers()
    dict.update(left, {name: values[:] for name, values in dict.items(headers) if name != b"Content-Encoding"})
    cls = responsetypes.from_args(left, response.url, body=body)
    decoded = response.replace(
        cls=cls, body=body, headers=None, **({"encoding": None} if issubclass(cls, TextResponse) else {})
    )
    decoded.headers = left
    return decoded


def _whole_frame(start: Callable[[], Any], data: bytes) -> bytes | None:
    stream = start()
    body: bytes = stream.decompress(data, INLINE_OUTPUT)
    return body if stream.eof and not stream.unused_data else None


def _whole_brotli(data: bytes) -> bytes | None:
    stream = brotli.Decompressor()
    body: bytes = stream.process(data, output_buffer_limit=INLINE_OUTPUT)
    return body if stream.is_finished() else None


_DECODERS: dict[bytes, Callable[[bytes], bytes | None]] = {
    b"gzip": partial(_whole_frame, partial(zlib.decompressobj, zlib.MAX_WBITS | 16)),
    b"zstd": partial(_whole_frame, zstd.ZstdDecompressor),
    b"br": _whole_brotli,
}

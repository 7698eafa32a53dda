"""Keeps a page's declared encoding on the response, where Scrapy searches three weak dictionaries at each use."""

from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE, BOM_UTF32_BE
from functools import lru_cache
from typing import Any

from scrapy.http import HtmlResponse, TextResponse
from w3lib.encoding import http_content_type_encoding

from foxmw.crawler.speedups import share

TESTED = {
    "scrapy.http.response.text:TextResponse._declared_encoding": "eef59da7",
    "scrapy.http.response.text:TextResponse._headers_encoding": "bdb08510",
}
_BYTE_ORDER_MARKS = (BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE, BOM_UTF32_BE)

_stock = TextResponse._declared_encoding


def apply(runtime: Any) -> None:
    share(runtime, TextResponse, "_declared_encoding", _stock, _declared)


def _declared(self: TextResponse) -> str | None:
    # Only at the first use, since Scrapy ignores later changes to the header.
    if not (self._encoding or self._cached_benc) and type(self) is HtmlResponse:
        has_mark = self.body.startswith(_BYTE_ORDER_MARKS)
        self._encoding = (not has_mark and _charset(self.headers.get(b"Content-Type") or b"")) or _stock(self)
    return self._encoding or _stock(self)


@lru_cache(64)
def _charset(content_type: bytes) -> str | None:
    return http_content_type_encoding(content_type.decode("latin-1"))

"""Counts a download's bytes without writing out its request, and increases a stat without inspecting the call."""

import re
import warnings
from functools import lru_cache
from typing import Any

from scrapy import Request
from scrapy.downloadermiddlewares.stats import DownloaderStats, get_status_size
from scrapy.exceptions import ScrapyDeprecationWarning
from scrapy.http import Response
from scrapy.statscollectors import StatsCollector

from foxmw.compat import BodyFileResponse
from foxmw.crawler.speedups import replace_hook, unchecked

TESTED = {
    "scrapy.downloadermiddlewares.stats:DownloaderStats": "bb78758d",
    "scrapy.downloadermiddlewares.stats:get_header_size": "c731f772",
    "scrapy.statscollectors:StatsCollector.inc_value": "d15bab4b",
    "scrapy.utils.request:request_httprepr": "1c5ac8e8",
}

# The host and the target, if Scrapy would write both as they are.
_USUAL_URL = re.compile(r"https?://([a-z0-9.-]+)(?::[0-9]+)?(/(?!/)[!$-:<->@-~]*(?:\?[!$-~]+)?)").fullmatch
_FIXED_TEXT = len("  HTTP/1.1\r\nHost: \r\n\r\n")
_NO_SPIDER: Any = object()
_DEPRECATED = (
    "Passing a 'spider' argument to StatsCollector.inc_value() is deprecated "
    "and the argument will be removed in a future Scrapy version."
)


def apply(runtime: Any) -> None:
    stats = runtime.crawler.stats
    increase = unchecked(stats.inc_value)

    def inc_value(key: str, count: float = 1, start: float = 0, spider: Any = _NO_SPIDER) -> None:
        if spider is not _NO_SPIDER:
            # Scrapy's own warning would point at this line, not at the project's.
            warnings.warn(_DEPRECATED, ScrapyDeprecationWarning, stacklevel=2)
        increase(key, count, start)

    if getattr(increase, "__func__", None) is StatsCollector.inc_value:
        stats.inc_value = inc_value
    replace_hook(runtime, DownloaderStats, "process_request", _count_request)
    replace_hook(runtime, DownloaderStats, "process_response", _count_response)


def _count_request(self: DownloaderStats, request: Request) -> None:
    stats, method = self.stats, request.method
    if not (url := _USUAL_URL(request.url)) or not method.isascii():
        self.process_request(request)
        return
    size = _FIXED_TEXT + len(method) + len(url[1]) + len(url[2]) + _size(request.headers) + len(request.body)
    stats.inc_value("downloader/request_count")
    stats.inc_value(f"downloader/request_method_count/{method}")
    stats.inc_value("downloader/request_bytes", size)


def _count_response(self: DownloaderStats, request: Request, response: Response) -> Request | Response:
    if isinstance(response, BodyFileResponse):
        return self.process_response(request, response)
    stats = self.stats
    size = _status_size(response.status) + _size(response.headers) + len(b"\r\n") + len(response.body)
    stats.inc_value("downloader/response_count")
    stats.inc_value(f"downloader/response_status_count/{response.status}")
    stats.inc_value("downloader/response_bytes", size)
    return response


_status_size = lru_cache(64)(get_status_size)


def _size(headers: dict[bytes, list[bytes]]) -> int:
    size = 0
    for name, values in dict.items(headers):
        for value in values:
            size += len(name) + len(value) + len(b": \r\n")
    return size

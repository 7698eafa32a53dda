"""Whether what a crawl scraped is safely stored."""

from collections.abc import Awaitable, Callable
from typing import Any

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.extensions.feedexport import FeedExporter

from foxmw.crawler.seams import wrap


class Storage:
    """Scrapy only logs a failure to close a pipeline or to store a feed. This notices them."""

    def __init__(self, crawler: Crawler, on_closed: Callable[[str, bool], Awaitable[None]]) -> None:
        """`on_closed(reason, safe)` is called after every receiver of `spider_closed`."""
        self._crawler, self._on_closed = crawler, on_closed
        self._pipelines_closed = False
        wrap(crawler.engine.scraper, "close_spider_async", self._close_pipelines)

    async def _close_pipelines(self, close: Callable[[], Awaitable[None]]) -> None:
        wrap(self._crawler.signals, "send_catch_log_async", self._send)
        await close()
        self._pipelines_closed = True

    async def _send(self, send: Callable[..., Awaitable[list[Any]]], signal: object, **arguments: Any) -> list[Any]:
        results = await send(signal, **arguments)
        if signal is signals.spider_closed:
            failed = any(isinstance(result, BaseException) for _, result in results)
            await self._on_closed(arguments["reason"], self._pipelines_closed and self._feeds_stored() and not failed)
        return results

    def _feeds_stored(self) -> bool:
        exporter = self._crawler.get_extension(FeedExporter)
        if exporter is None:
            return not self._crawler.settings.getdict("FEEDS")
        lost = ("feedexport/failed_count/", "feedexport/conflicts/")
        opened = {slot.uri_template for slot in exporter.slots} == exporter.feeds.keys()
        return opened and not any(key.startswith(lost) for key in self._crawler.stats.get_stats())

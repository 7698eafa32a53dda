"""Whether what a crawl scraped is safely stored."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.extensions.feedexport import FeedExporter
from scrapy.utils.defer import ensure_awaitable

from foxmw.crawler.callbacks import fail_visit
from foxmw.crawler.internals import Engine, call_receiver, receivers

logger = logging.getLogger(__name__)

Results = list[tuple[Callable[..., Any], Any]]


class Storage:
    """Scrapy only logs a failure to export an item, to close a pipeline or to store a feed. This notices them."""

    def __init__(self, crawler: Crawler, engine: Engine, on_closed: Callable[[str, bool], Awaitable[None]]) -> None:
        """`on_closed(reason, safe)` is called after every receiver of `spider_closed`."""
        self._crawler, self._on_closed = crawler, on_closed
        self._pipelines_closed = False
        self._send_stock = crawler.signals.send_catch_log_async
        crawler.signals.send_catch_log_async = self._send  # type: ignore[method-assign]
        engine.around_pipelines_closing(self._close_pipelines)

    async def _close_pipelines(self, close: Callable[[], Awaitable[None]]) -> None:
        await close()
        self._pipelines_closed = True

    async def _send(self, signal: Any, **arguments: Any) -> Results:
        if signal is signals.item_scraped:
            return await self._item_scraped(arguments)
        results = await self._send_stock(signal, **arguments)
        if signal is signals.spider_closed:
            failed = any(isinstance(result, BaseException) for _, result in results)
            await self._on_closed(arguments["reason"], self._pipelines_closed and self._feeds_stored() and not failed)
        return results

    async def _item_scraped(self, arguments: dict[str, Any]) -> Results:
        """As Scrapy sends it, but without a task for each receiver that has nothing to wait for."""
        results, pending = [], []
        for receiver in receivers(self._crawler, signals.item_scraped):
            try:
                result = call_receiver(receiver, signal=signals.item_scraped, sender=self._crawler, **arguments)
            except Exception as error:
                result = _failed(receiver, error)
            if result is None or isinstance(result, Exception):
                results.append((receiver, result))
            else:
                pending.append(_settle(receiver, result))
        if len(pending) > 1:
            return results + await asyncio.gather(*pending)
        return results + [await each for each in pending]

    def _feeds_stored(self) -> bool:
        exporter = self._crawler.get_extension(FeedExporter)
        if exporter is None:
            return not self._crawler.settings.getdict("FEEDS")
        lost = ("feedexport/failed_count/", "feedexport/conflicts/")
        opened = {slot.uri_template for slot in exporter.slots} == exporter.feeds.keys()
        return opened and not any(key.startswith(lost) for key in self._crawler.stats.get_stats())


async def _settle(receiver: Callable[..., Any], result: Any) -> tuple[Callable[..., Any], Any]:
    try:
        return receiver, await ensure_awaitable(result)
    except Exception as error:
        return receiver, _failed(receiver, error)


def _failed(receiver: Callable[..., Any], error: Exception) -> Exception:
    fail_visit()
    logger.error("Error caught on signal handler: %s", receiver, exc_info=error)
    return error

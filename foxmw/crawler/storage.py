"""Whether the items that a crawl scraped are out of the process's buffers."""

import asyncio
import errno
import logging
from collections.abc import Awaitable, Callable
from typing import Any
from weakref import WeakSet

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.extensions.feedexport import FeedExporter, FeedSlot, FileFeedStorage, StdoutFeedStorage
from scrapy.utils.defer import ensure_awaitable

from foxmw.crawler.jobdir.feeds import has_rows
from foxmw.crawler.seams import is_stock, receivers, wrap
from foxmw.monitor.text import shown

logger = logging.getLogger(__name__)

FLUSH = "foxmw_flush"
"""A pipeline's method that stores the items that it holds."""
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in _NO_ROOM


class Storage:
    """Scrapy only logs a failure to close a pipeline or to store a feed. This notices them."""

    def __init__(self, crawler: Crawler, on_closed: Callable[[str, bool], Awaitable[None]]) -> None:
        """`on_closed(reason, safe)` is called after every receiver of `spider_closed`."""
        self._crawler, self._on_closed = crawler, on_closed
        self._exporter: Any = crawler.get_extension(FeedExporter)
        self.pipelines = getattr(crawler.engine.scraper.itemproc, "middlewares", ())
        self._pipelines_closed = self._is_abandoned = False
        self._closed_slots: WeakSet[FeedSlot] = WeakSet()
        self.problems: list[str] = []
        """What was not stored. It is complete when `on_closed` is called."""
        crawler.signals.connect(self._slot_closed, signals.feed_slot_closed)
        wrap(crawler.engine.scraper, "close_spider_async", self._close_pipelines)

    def holders(self) -> list[str]:
        """The feeds and pipelines that may keep items in memory, or in a file that is not whole, until the close."""
        slots = self._exporter.slots if self._exporter else ()
        names = [f"the feed {shown(slot.uri_template)}" for slot in slots if not self._is_streamed(slot)]
        if not self._exporter and self._crawler.settings.getdict("FEEDS"):
            names.append("FEEDS")
        closing = [getattr(each, "__self__", None) for each in receivers(self._crawler, signals.spider_closed)]
        for pipeline in self.pipelines:
            close = getattr(pipeline, "close_spider", None)
            has_own_close = close and not getattr(close, "__module__", "").startswith("scrapy.")
            listens = any(each is pipeline for each in closing) and not is_stock(pipeline)
            if (has_own_close or listens) and not hasattr(pipeline, FLUSH):
                names.append(f"the pipeline {type(pipeline).__name__}")
        return names

    async def flush(self) -> bool:
        """Writes out what can be, and says whether every feed is working. It raises what a pipeline or a file does."""
        if self._is_abandoned:
            return False
        for pipeline in self.pipelines:
            if flush := getattr(pipeline, FLUSH, None):
                await ensure_awaitable(flush())
        if exporter := self._exporter:
            for slot in exporter.slots:
                if slot.file and self._is_streamed(slot):
                    slot.file.flush()
            # Batches that are full are closed by tasks.
            await asyncio.gather(*getattr(exporter, "_pending_close_tasks", ()))
        return self._feeds_work() and not self._is_abandoned

    def abandon(self, *, close_files: bool) -> None:
        """After a failed write, no later item counts as stored. A closed file keeps any half row at its end."""
        self._is_abandoned = True
        for slot in self._exporter.slots if self._exporter and close_files else ():
            if slot.file and type(slot.storage) is FileFeedStorage and self._is_streamed(slot):
                slot.file.raw.close()

    def _is_streamed(self, slot: FeedSlot) -> bool:
        return type(slot.storage) in (FileFeedStorage, StdoutFeedStorage) and has_rows(
            self._exporter, slot.feed_options
        )

    def _slot_closed(self, slot: FeedSlot) -> None:
        self._closed_slots.add(slot)

    async def _close_pipelines(self, close: Callable[[], Awaitable[None]]) -> None:
        wrap(self._crawler.signals, "send_catch_log_async", self._send)
        await close()
        self._pipelines_closed = True

    async def _send(self, send: Callable[..., Awaitable[list[Any]]], signal: object, **arguments: Any) -> list[Any]:
        results = await send(signal, **arguments)
        if signal is signals.spider_closed:
            if not self._pipelines_closed:
                self.problems.append("a pipeline failed to close")
            slots = self._exporter.slots if self._exporter else ()
            due = (slot for slot in slots if slot.itemcount or (slot.store_empty and slot.batch_id == 1))
            if not (self._feeds_work() and all(slot in self._closed_slots for slot in due)):
                self.problems.append("a feed was not stored")
            failed = any(isinstance(result, BaseException) for _, result in results)
            await self._on_closed(arguments["reason"], not (self.problems or failed or self._is_abandoned))
        return results

    def _feeds_work(self) -> bool:
        settings = self._crawler.settings
        if self._exporter is None:
            # It switches itself off if a feed's format or storage is unknown.
            listed = settings.getwithbase("EXTENSIONS").get(f"{FeedExporter.__module__}.{FeedExporter.__name__}")
            return listed is None or not settings.getdict("FEEDS")
        lost = ("feedexport/failed_count/", "feedexport/conflicts/")
        opened = {slot.uri_template for slot in self._exporter.slots} == self._exporter.feeds.keys()
        return opened and not any(key.startswith(lost) for key in self._crawler.stats.get_stats())

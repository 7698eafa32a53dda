"""Whether the items that a crawl scraped are out of the process's buffers."""

import asyncio
import errno
import os
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakSet

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.extensions.feedexport import FeedExporter, FeedSlot, FileFeedStorage, StdoutFeedStorage
from scrapy.utils.defer import ensure_awaitable

from foxmw.crawler.jobdir.feeds import has_rows
from foxmw.crawler.seams import is_stock, receivers, wrap
from foxmw.monitor.text import safe_error, safe_line

FLUSH = "foxmw_flush"
"""A pipeline's method that stores the items that it holds."""
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class ItemStorage:
    """A crawl's feeds and pipelines."""

    def __init__(self, crawler: Crawler, give_up: Callable[[str], None], *, in_job: bool) -> None:
        self._crawler, self._give_up, self._in_job = crawler, give_up, in_job
        self._exporter: Any = crawler.get_extension(FeedExporter)
        self._pipelines = getattr(crawler.engine.scraper.itemproc, "middlewares", ())
        self._closed_slots: WeakSet[FeedSlot] = WeakSet()
        self.has_failed = False
        """After a failed write, no later item counts as stored."""
        crawler.signals.connect(self._slot_closed, signals.feed_slot_closed)
        for pipeline in self._pipelines if in_job else ():
            persist = getattr(type(store := getattr(pipeline, "store", None)), "persist_file", None)
            # By name, since most crawls never import Scrapy's pipelines.
            if getattr(persist, "__qualname__", "") == "FSFilesStore.persist_file":
                wrap(store, "persist_file", partial(self._persist_atomically, store))

    def unflushable(self) -> list[str]:
        """The feeds and pipelines that may keep items in memory, or in a file that is not whole, until the close."""
        names = [f"the feed {safe_line(slot.uri_template)}" for slot in self._slots() if not self._is_streamed(slot)]
        if not self._exporter and self._crawler.settings.getdict("FEEDS"):
            names.append("FEEDS")
        closing = [getattr(each, "__self__", None) for each in receivers(self._crawler, signals.spider_closed)]
        for pipeline in self._pipelines:
            close = getattr(pipeline, "close_spider", None)
            has_own_close = close and not getattr(close, "__module__", "").startswith("scrapy.")
            listens = any(each is pipeline for each in closing) and not is_stock(pipeline)
            if (has_own_close or listens) and not hasattr(pipeline, FLUSH):
                names.append(f"the pipeline {type(pipeline).__name__}")
        return names

    async def flush(self) -> bool:
        """Writes out what can be, and says whether every feed is working. An error stops the crawl."""
        if self.has_failed:
            return False
        try:
            for pipeline in self._pipelines:
                if flush := getattr(pipeline, FLUSH, None):
                    await ensure_awaitable(flush())
            for slot in self._slots():
                if slot.file and self._is_streamed(slot):
                    slot.file.flush()
            # Batches that are full are closed by tasks.
            await asyncio.gather(*getattr(self._exporter, "_pending_close_tasks", ()))
        except Exception as error:
            self._fail(f"Cannot store items: {type(error).__name__}: {safe_error(str(error))}")
        return self._feeds_work() and not self.has_failed

    def check(self, error: BaseException, what: str = "items") -> None:
        """Stops the crawl if the error is a full disk."""
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            self._fail(f"Cannot store {what}: {error}")

    def feeds_are_stored(self) -> bool:
        """For after `spider_closed`."""
        due = (slot for slot in self._slots() if slot.itemcount or (slot.store_empty and slot.batch_id == 1))
        return self._feeds_work() and all(slot in self._closed_slots for slot in due)

    def _fail(self, problem: str) -> None:
        self.has_failed = True
        # Closed at once, so that any half row stays at the end, where the job's next run cuts it off.
        for slot in self._slots() if self._in_job else ():
            if slot.file and type(slot.storage) is FileFeedStorage and self._is_streamed(slot):
                slot.file.raw.close()
        self._give_up(problem)

    def _persist_atomically(
        self, store: Any, persist: Callable[..., None], path: object, *args: Any, **kwargs: Any
    ) -> None:
        """A kill must not leave half of a media pipeline's file, which the next run would take for the whole."""
        folder, slash, _ = str(path).rpartition("/")
        part = f"{folder}{slash}.{os.getpid()}.part"
        try:
            persist(part, *args, **kwargs)
            store._get_filesystem_path(part).replace(store._get_filesystem_path(path))
        except OSError as error:
            self.check(error, "files")  # Scrapy would pass the item on without its file.
            raise

    def _slots(self) -> list[Any]:
        return self._exporter.slots if self._exporter else []

    def _is_streamed(self, slot: FeedSlot) -> bool:
        return type(slot.storage) in (FileFeedStorage, StdoutFeedStorage) and has_rows(
            self._exporter, slot.feed_options
        )

    def _slot_closed(self, slot: FeedSlot) -> None:
        self._closed_slots.add(slot)

    def _feeds_work(self) -> bool:
        settings = self._crawler.settings
        if self._exporter is None:
            # It switches itself off if a feed's format or storage is unknown.
            listed = settings.getwithbase("EXTENSIONS").get(f"{FeedExporter.__module__}.{FeedExporter.__name__}")
            return listed is None or not settings.getdict("FEEDS")
        lost = ("feedexport/failed_count/", "feedexport/conflicts/")
        opened = {slot.uri_template for slot in self._exporter.slots} == self._exporter.feeds.keys()
        return opened and not any(key.startswith(lost) for key in self._crawler.stats.get_stats())

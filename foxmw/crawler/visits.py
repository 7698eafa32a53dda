"""Follows each response through its callback and the pipelines, and tells the ledger and the layers how that went."""

import asyncio
from collections.abc import Awaitable, Callable
from traceback import clear_frames
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from twisted.python.failure import Failure

from foxmw.chain import Chain, Middleware
from foxmw.crawler.accounts.ledger import Ledger
from foxmw.crawler.callbacks import PARENT, OutputFilter, Parent, Scrape, fail_visit, filtered, note_source
from foxmw.crawler.seams import wrap
from foxmw.crawler.storage import is_disk_full
from foxmw.errors import Interrupted, LimiterUnavailable, Skipped, classify


class Visits:
    def __init__(
        self,
        crawler: Crawler,
        chain: Chain,
        output_filters: list[OutputFilter],
        ledger: Ledger,
        may_end: asyncio.Event,
        give_up: Callable[[str], None],
    ) -> None:
        self._crawler, self._output_filters = crawler, output_filters
        self._ledger, self._may_end, self._give_up = ledger, may_end, give_up
        self._observers = [each.visited for each in chain if type(each).visited is not Middleware.visited]
        self._item_filters = [each.keeps_item for each in chain if type(each).keeps_item is not Middleware.keeps_item]
        self._closing = self._cut_off = False
        engine = crawler.engine
        wrap(engine.scraper, "_scrape", self._scrape)
        wrap(engine.scraper, "call_spider_async", self._call_spider)
        wrap(engine, "download_async", self._download)
        wrap(crawler.signals, "send_catch_log_async", self._send)
        crawler.signals.connect(self._spider_error, signals.spider_error)

    def note_closing(self) -> None:
        self._closing = True

    async def _scrape(self, scrape: Scrape, result: Response | Failure, request: Request) -> None:
        """Every scheduled request ends here, unless it has a follow-up or a forced stop drops it."""
        if isinstance(result, Failure) and isinstance(result.value, Skipped):
            # A skip is only counted. The frames of its traceback would keep a response alive.
            clear_frames(result.tb)
            self._ledger.skipped(request)
            return
        PARENT.set(parent := Parent(self._crawler, request, self._item_filters))
        try:
            await scrape(result, request)
        except BaseException as error:
            parent.fail("callback_error", error)
            raise
        finally:
            while not self._may_end.is_set():
                await self._may_end.wait()
            if self._cut_off and parent.has_items:
                parent.fail(Interrupted.kind, "The close cut off a download that its items may have needed")
            self._ledger.scraped(result, parent)
        if isinstance(result, Response):
            for observe in self._observers:
                observe(parent.visit)

    async def _call_spider(self, call: Scrape, result: Response | Failure, request: Request) -> Any:
        parent, response = PARENT.get(), result if isinstance(result, Response) else None
        if parent:
            parent.begin(is_callback=response is not None)
        try:
            outputs = await call(result, request)
        except BaseException as error:
            if parent:
                parent.finish(error)
            raise
        finally:
            # The error of a Failure is raised through this frame, and that cycle would keep its response alive.
            del result
        if parent is None:
            return outputs
        outputs = filtered(outputs, parent.keeps, parent.finish)
        if response is not None:
            for output_filter in self._output_filters:
                outputs = output_filter(outputs, response)
        return outputs

    async def _download(self, download: Callable[[Request], Awaitable[Response]], request: Request) -> Response:
        """A download that skips the scheduler, such as an item's file."""
        note_source(request)
        try:
            return await download(request)
        except BaseException as error:
            if self._closing and (parent := PARENT.get()) and classify(error) in _CUT_OFF:
                parent.fail(Interrupted.kind, "The close cut off a download that it needed")
                # Several pages' items may wait for one file, so none that is still open counts as whole.
                self._cut_off = True
            raise

    def _spider_error(self, failure: Failure) -> None:
        fail_visit("callback_error", failure.value)

    async def _send(self, send: Callable[..., Awaitable[list[Any]]], signal: object, **arguments: Any) -> list[Any]:
        results = await send(signal, **arguments)
        if signal is signals.item_error:
            self._item_failed(arguments["failure"].value)
        elif signal is signals.item_scraped or signal is signals.item_dropped:
            if parent := PARENT.get():
                parent.has_items = True
            # Scrapy only logs that a receiver, such as a feed, failed to take an item.
            for _, result in results:
                if isinstance(result, BaseException) and signal is signals.item_scraped:
                    self._item_failed(result)
        return results

    def _item_failed(self, error: BaseException) -> None:
        fail_visit("item_error", error)
        if is_disk_full(error):
            self._give_up(f"Cannot store items: {error}")


_CUT_OFF = (Interrupted.kind, LimiterUnavailable.kind)

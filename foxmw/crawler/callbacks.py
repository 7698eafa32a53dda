"""Follows each response through its callback and the pipelines."""

import asyncio
import logging
from collections.abc import AsyncIterator
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from twisted.python.failure import Failure

from foxmw.chain import Chain, Middleware
from foxmw.context import Visit
from foxmw.crawler.internals import Engine, Scrape
from foxmw.crawler.lineage import PARENT, Parent
from foxmw.crawler.screens import EarlyScreen, Screens
from foxmw.crawler.shortcut import Shortcut
from foxmw.meta import REVISIT

logger = logging.getLogger(__name__)

# A callback with many new links lets the event loop run after this many, so that the first are sent meanwhile.
BREATHE_EVERY = 6


class Callbacks:
    def __init__(self, crawler: Crawler, engine: Engine, screens: Screens, chain: Chain) -> None:
        self._crawler, self._engine, self._screens = crawler, engine, screens
        self._observers = [each.visited for each in chain if type(each).visited is not Middleware.visited]
        self._shortcut = Shortcut.of(crawler, engine)
        engine.run_requests(self._scrape)
        engine.call_spider_with(self._call)
        engine.handle_output_with(self._handle_output)
        crawler.signals.connect(fail_visit, signals.spider_error)
        crawler.signals.connect(fail_visit, signals.item_error)

    async def _scrape(self, scrape: Scrape, result: Response | Failure, request: Request) -> None:
        visit = Visit(request)
        PARENT.set(Parent(self._crawler, visit))
        if isinstance(result, Failure):
            await scrape(result, request)
            return
        if self._shortcut and 200 <= result.status < 300:
            try:
                outputs = await self._call(result, request, self._shortcut)
            except Exception as error:
                self._failed(error, request, result)
            else:
                await self._handle_output(outputs, request, result)
        else:
            await scrape(result, request)
        for observe in self._observers:
            observe(visit)

    async def _call(self, result: Response | Failure, request: Request, shortcut: Shortcut | None = None) -> Any:
        parent = PARENT.get()
        if parent is None:
            return await self._engine.call_spider(result, request)
        # It counts as failed until the output has been read to its end.
        parent.visit.failed = True
        outputs = await self._engine.call_spider(result, request)
        if shortcut:
            shortcut.begin(result)
            parent.output_is_ready = not hasattr(outputs, "__anext__")
        return _Watch(parent, result, self._screens, shortcut).over(outputs)

    def _failed(self, error: Exception, request: Request, response: Any) -> None:
        if not (self._shortcut and self._shortcut.forgives(error, response)):
            self._engine.spider_failed(error, request, response)

    async def _handle_output(self, outputs: AsyncIterator[Any], request: Request, response: Any) -> None:
        """As Scrapy's, but without a task for each request, nor for the last item."""
        parent, items, last_item, count = PARENT.get(), _Items(self._engine, response), None, 0
        while True:
            try:
                output = await anext(outputs)
            except StopAsyncIteration:
                break
            except Exception as error:
                self._failed(error, request, response)
                continue
            if isinstance(output, Request):
                self._crawl(output)
                if (count := count + 1) % BREATHE_EVERY == 0:
                    await asyncio.sleep(0)
            elif output is not None:
                # Holding an item back is safe only when the next output is sure to come at once.
                if parent and parent.output_is_ready:
                    output, last_item = last_item, output
                if output is not None:
                    await items.start(output)
        await items.finish(last_item)

    def _crawl(self, request: Request) -> None:
        try:
            self._crawler.engine.crawl(request)
        except Exception:
            fail_visit()
            logger.exception("Error while scheduling %s", request)


class _Items:
    """One response's items in the pipelines, CONCURRENT_ITEMS at a time."""

    def __init__(self, engine: Engine, response: Any) -> None:
        self._engine, self._response = engine, response
        self._tasks: list[asyncio.Task[None]] = []
        self._room: asyncio.Semaphore | None = None

    async def start(self, item: Any) -> None:
        self._room = self._room or asyncio.Semaphore(self._engine.concurrent_items)
        await self._room.acquire()
        if len(self._tasks) > 2 * self._engine.concurrent_items:
            self._tasks = [task for task in self._tasks if not task.done()]
        self._tasks.append(asyncio.create_task(self._process(item)))

    async def finish(self, last: Any) -> None:
        if self._tasks:
            if last is not None:
                await self.start(last)
            await asyncio.wait(self._tasks)
        elif last is not None:
            await self._process(last)

    async def _process(self, item: Any) -> None:
        try:
            await self._engine.process_item(item, self._response)
        except Exception:
            fail_visit()
            logger.exception("Error processing an item")
        finally:
            if self._room:
                self._room.release()


class _Watch:
    """Counts a callback's raw output, and drops what need go no further."""

    def __init__(self, parent: Parent, result: Response | Failure, screens: Screens, shortcut: Shortcut | None) -> None:
        self._parent, self._visit, self._shortcut = parent, parent.visit, shortcut
        self._response = result if isinstance(result, Response) else None
        meta = parent.visit.request.meta
        self._screen = EarlyScreen(screens, meta.get("depth", 0) + 1)
        self._links_only = REVISIT in meta

    async def over(self, outputs: Any) -> AsyncIterator[Any]:
        try:
            if hasattr(outputs, "__anext__"):
                async for output in outputs:
                    if self._keeps(output):
                        yield output
            else:
                for output in filter(self._keeps, outputs):
                    yield output
            self._visit.failed = self._response is None or self._parent.spoiled
        finally:
            self._screen.finish()

    def _keeps(self, output: Any) -> bool:
        if not isinstance(output, Request):
            self._visit.items += output is not None
            return not self._links_only
        if output in self._parent.retries:
            # Past the spider middlewares, which would take it for a link and add to its depth.
            self._parent.crawler.engine.crawl(output)
            return False
        self._visit.requests += 1
        if self._response is None:
            return True
        return not self._screen.drops(output) and (not self._shortcut or self._shortcut.passes(output, self._response))


def fail_visit() -> None:
    """Notes that something of the current response was lost."""
    if parent := PARENT.get():
        parent.spoil()

"""Handles a callback's output with no task for each request or item, and adds no asynchronous generator to it."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.spidermiddlewares.httperror import HttpError

from foxmw.compat import report_spider_error
from foxmw.crawler.callbacks import Outputs, Scrape, fail_visit
from foxmw.crawler.seams import wrap
from foxmw.crawler.speedups import is_default, spider_middlewares

logger = logging.getLogger(__name__)

TESTED = {
    "scrapy.core.scraper:Scraper._scrape": "72f0901d 19d00e66",
    "scrapy.core.scraper:Scraper.handle_spider_output_async": "194d5488 81465418",
    "scrapy.core.scraper:Scraper._process_spidermw_output_async": "94488bf9",
    **spider_middlewares.TESTED,
}
# A callback with many new links lets the event loop run after this many, so that the first are sent meanwhile.
YIELD_EVERY = 6


def apply(runtime: Any) -> None:
    crawler = runtime.crawler
    scraper = crawler.engine.scraper
    scraper.handle_spider_output_async = _Output(crawler).handle
    if all(map(is_default, scraper.spidermw.middlewares)):
        wrap(scraper.spidermw, "scrape_response_async", _DefaultMiddlewares(scraper.spidermw).scrape)


class _DefaultMiddlewares:
    def __init__(self, manager: Any) -> None:
        self._manager, self._step = manager, spider_middlewares.Step(reversed(manager.middlewares))

    async def scrape(self, stock: Any, call_spider: Scrape, response: Response, request: Request) -> Any:
        if not 200 <= response.status < 300:
            return await stock(call_spider, response, request)
        try:
            outputs = await call_spider(response, request)
        except Exception as error:
            return self._manager._process_spider_exception(response, error)
        if isinstance(outputs, AsyncIterator):
            return await self._manager._process_callback_output(response, outputs)
        return self._process(outputs, response)

    def _process(self, outputs: Iterable[Any], response: Response) -> Iterator[Any]:
        try:
            yield from filter(self._step.start(response), outputs)
        except HttpError as error:
            # The only error that a default middleware deals with.
            self._manager._process_spider_exception(response, error)


class _Output:
    def __init__(self, crawler: Crawler) -> None:
        self._engine: Any = crawler.engine

    async def handle(self, outputs: Outputs, request: Request, response: Any) -> None:
        scraper, links = self._engine.scraper, 0
        items, is_async = _Items(scraper, response), isinstance(outputs, AsyncIterator)
        rest: Any = outputs if is_async else iter(outputs)  # type: ignore[arg-type]
        while True:
            try:
                output = await anext(rest) if is_async else next(rest)
            except (StopIteration, StopAsyncIteration):
                break
            except Exception as error:
                report_spider_error(scraper, error, request, response)
                continue
            if isinstance(output, Request):
                self._crawl(output)
                if (links := links + 1) % YIELD_EVERY == 0:
                    await asyncio.sleep(0)
            elif output is not None:
                await items.add(output)
        await items.finish()

    def _crawl(self, request: Request) -> None:
        try:
            self._engine.crawl(request)
        except Exception:
            logger.exception("Error while scheduling %s", request)


class _Items:
    """One response's items in the pipelines, CONCURRENT_ITEMS at a time.

    The response's own task takes them in turn. Only if it has to wait do those that are left get a task each.
    """

    def __init__(self, scraper: Any, response: Any) -> None:
        self._scraper, self._response = scraper, response
        self._room = asyncio.Semaphore(scraper.concurrent_items)
        self._waiting: deque[Any] = deque()
        self._tasks: set[asyncio.Task[None]] = set()
        self._on_wait: asyncio.Handle | None = None

    async def add(self, item: Any) -> None:
        await self._room.acquire()
        self._waiting.append(item)
        self._on_wait = self._on_wait or asyncio.get_running_loop().call_soon(self._start_tasks)

    async def finish(self) -> None:
        while self._waiting:
            await self._process(self._waiting.popleft())
        if self._on_wait:
            self._on_wait.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)

    def _start_tasks(self) -> None:
        self._on_wait = None
        while self._waiting:
            self._tasks.add(task := asyncio.create_task(self._process(self._waiting.popleft())))
            task.add_done_callback(self._tasks.discard)

    async def _process(self, item: Any) -> None:
        try:
            await self._scraper.start_itemproc_async(item, response=self._response)
        except Exception:
            fail_visit()
            logger.exception("Error processing an item")
        finally:
            self._room.release()

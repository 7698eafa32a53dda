"""The checks that run before a request is queued."""

import logging
from collections.abc import Callable

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.spidermiddlewares.depth import DepthMiddleware

from foxmw.crawler.callbacks import fail_visit, note_source
from foxmw.crawler.downloader import adopt_delay
from foxmw.crawler.seams import wrap
from foxmw.driver import Driver
from foxmw.errors import DepthExceeded, Duplicate, Skipped
from foxmw.urls import redact

logger = logging.getLogger(__name__)


class Screens:
    def __init__(self, crawler: Crawler, driver: Driver, *, limits_depth: bool) -> None:
        self._events, self._context, self._screen = driver.events, driver.context, driver.screen
        self._depth = crawler.get_spider_middleware(DepthMiddleware)
        self.counts_depth = self._depth is not None
        if self._depth and limits_depth:
            # Scrapy goes on counting depth, and only its limit is replaced.
            self._depth.maxdepth = 0
            wrap(self._depth, "get_processed_request", self._limit_depth)
        self._logs_duplicates = crawler.settings.getbool("DUPEFILTER_DEBUG")
        wrap(crawler.engine, "crawl", self._crawl)

    def _crawl(self, crawl: Callable[[Request], None], request: Request) -> None:
        try:
            note_source(request)
            adopt_delay(request)
            if skip := self._screen(request):
                self.count(skip, request)
                return
            crawl(request)
        except Exception:
            fail_visit()
            raise

    def count(self, skip: type[Skipped], request: Request, count: int = 1) -> None:
        if self._logs_duplicates and skip is Duplicate:
            logger.debug("Filtered duplicate request: <%s %s>", request.method, redact(request.url))
        self._events.about_request(request, "skip", reason=skip.kind, count=count)

    def predict_skip(self, request: Request, depth: int) -> type[Skipped] | None:
        """Why a link at this depth is sure to be skipped, if it is. It records nothing."""
        if self._is_too_deep(request, depth):
            return DepthExceeded
        return Duplicate if self._context.seen.was_seen(request) else None

    def _limit_depth(
        self, count_depth: Callable[..., Request | None], request: Request, response: Response | None
    ) -> Request | None:
        if response is not None and self._is_too_deep(request, response.meta["depth"] + 1):
            self.count(DepthExceeded, request)
            return None
        return count_depth(request, response)

    def _is_too_deep(self, request: Request, depth: int) -> bool:
        return self.counts_depth and depth > self._context.max_depth(request) and not request.meta.get("depth_reset")

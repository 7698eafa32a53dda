"""Scrapy's own spider middlewares, without the twenty generators that its manager stacks up for each page."""

from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.spidermiddlewares.base import BaseSpiderMiddleware
from scrapy.spidermiddlewares.depth import DepthMiddleware
from scrapy.spidermiddlewares.httperror import HttpErrorMiddleware

from foxmw.crawler.internals import Engine


class Shortcut:
    """For a 2xx response, they only adjust or drop each request, so calling them in turn is all it takes."""

    @classmethod
    def of(cls, crawler: Crawler, engine: Engine) -> "Shortcut | None":
        """None if the project has a spider middleware of its own."""
        plain = engine.has_only_stock_spider_middlewares and not crawler.settings.getbool("DEPTH_STATS_VERBOSE")
        return cls(crawler, engine) if plain else None

    def __init__(self, crawler: Crawler, engine: Engine) -> None:
        outward = reversed(engine.spider_middlewares)
        self._steps = [each.get_processed_request for each in outward if isinstance(each, BaseSpiderMiddleware)]
        self._counts_depth = crawler.get_spider_middleware(DepthMiddleware) is not None
        self._http_errors = crawler.get_spider_middleware(HttpErrorMiddleware)

    def begin(self, response: Any) -> None:
        if self._counts_depth:
            response.meta.setdefault("depth", 0)

    def passes(self, request: Request, response: Response) -> bool:
        return all(step(request, response) for step in self._steps)

    def forgives(self, error: Exception, response: Response) -> bool:
        """Whether the callback raised an HttpError, which Scrapy only counts."""
        handler = self._http_errors if isinstance(response, Response) else None
        return handler is not None and handler.process_spider_exception(response, error) is not None

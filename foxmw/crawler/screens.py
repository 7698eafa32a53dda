"""The checks that run before a request is queued."""

import logging

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.offsite import OffsiteMiddleware
from scrapy.http import Response
from scrapy.spidermiddlewares.depth import DepthMiddleware
from scrapy.spidermiddlewares.stickymeta import StickyMetaParamsMiddleware

from foxmw.chain import Middleware
from foxmw.crawler.internals import Engine, receivers
from foxmw.crawler.lineage import note_source
from foxmw.crawler.wire import adopt_delay
from foxmw.driver import Driver
from foxmw.errors import DepthExceeded, Duplicate, Skipped
from foxmw.events import Event
from foxmw.middleware import Dedup, DepthLimit
from foxmw.urls import origin_of, redact

logger = logging.getLogger(__name__)


class Screens:
    def __init__(self, crawler: Crawler, engine: Engine, driver: Driver, *, limits_depth: bool) -> None:
        self._crawler, self._events, chain = crawler, driver.events, driver.chain
        self._screens = [each.screen for each in chain if type(each).screen is not Middleware.screen]
        self._dedup, self._depth_limit = chain.find(Dedup), chain.find(DepthLimit)
        self._depth = crawler.get_spider_middleware(DepthMiddleware)
        if self._dedup and self._depth_limit:
            self._dedup.deepest = self._depth_limit.deepest
        if self._depth and limits_depth:
            engine.limit_depth_with(self._depth, self._allows_depth)
        self.stock_spider_middlewares = all(
            type(each).__module__.startswith("scrapy.") and not isinstance(each, StickyMetaParamsMiddleware)
            for each in engine.spider_middlewares
        )
        self._logs_duplicates = crawler.settings.getbool("DUPEFILTER_DEBUG")
        # Anything that could change a request, or wants to see each one, rules out dropping it early.
        self._may_drop_early = self.stock_spider_middlewares and not (
            driver.context.fingerprint
            or self._logs_duplicates
            or (self._depth and (self._depth.maxdepth or self._depth.verbose_stats))
            or any(type(each).screen is not Middleware.screen and not _is_ours(each) for each in chain)
        )
        engine.before_scheduling(self._admit)

    def _admit(self, request: Request) -> bool:
        note_source(request)
        adopt_delay(request)
        for screen in self._screens:
            if skip := screen(request):
                self.count(skip, request)
                return False
        return True

    def is_duplicate(self, request: Request) -> bool:
        return self._dedup is not None and not self._dedup.admit(request)

    def count(self, skip: type[Skipped], request: Request, count: int = 1) -> None:
        if self._logs_duplicates and skip is Duplicate:
            logger.debug("Filtered duplicate request: <%s %s>", request.method, redact(request.url))
        self._events.emit(
            Event("skip", origin_of(request.url).host, request.url, reason=skip.kind, count=count)
        )

    def _allows_depth(self, request: Request, response: Response) -> bool:
        if self._is_too_deep(request, response.meta["depth"] + 1):
            self.count(DepthExceeded, request)
            return False
        return True

    def _is_too_deep(self, request: Request, depth: int) -> bool:
        limit = self._depth_limit
        return limit is not None and depth > limit.deepest(request) and not request.meta.get("depth_reset")

    def early(self, response: Response) -> "EarlyScreen | None":
        """A screen for one callback's raw output, unless the project could tell the difference."""
        if not self._may_drop_early or receivers(self._crawler, signals.request_dropped):
            return None
        for receiver in receivers(self._crawler, signals.request_scheduled):
            if type(getattr(receiver, "__self__", None)) is not OffsiteMiddleware:
                return None
        return EarlyScreen(self, response.meta.get("depth", 0) + 1)


class EarlyScreen:
    """Drops links that would be skipped anyway, before they cost a pass through the spider middlewares."""

    def __init__(self, screens: Screens, depth: int) -> None:
        self._screens, self._depth = screens, depth
        self._dropped: dict[tuple[type[Skipped], str], tuple[Request, int]] = {}

    def drops(self, request: Request) -> bool:
        screens = self._screens
        skip: type[Skipped]
        if screens._depth and screens._is_too_deep(request, self._depth):
            skip = DepthExceeded
        elif screens._dedup and screens._dedup.was_seen(request):
            skip = Duplicate
        else:
            return False
        group = skip, origin_of(request.url).host
        first, count = self._dropped.get(group, (request, 0))
        self._dropped[group] = first, count + 1
        return True

    def finish(self) -> None:
        """Leaves the stats as they would have been."""
        for (skip, _), (first, count) in self._dropped.items():
            self._screens.count(skip, first, count)
            if skip is Duplicate and self._screens._depth:
                self._screens._crawler.stats.max_value("request_depth_max", self._depth)


def _is_ours(middleware: Middleware) -> bool:
    return type(middleware).__module__.startswith("foxmw.")

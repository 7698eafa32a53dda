"""The checks that run before a request is queued."""

import logging
from math import inf

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.offsite import OffsiteMiddleware
from scrapy.http import Response
from scrapy.spidermiddlewares.depth import DepthMiddleware
from scrapy.spidermiddlewares.stickymeta import StickyMetaParamsMiddleware

from foxmw.chain import Middleware
from foxmw.crawler.internals import Engine, has_receivers, receivers
from foxmw.crawler.lineage import note_source
from foxmw.crawler.wire import adopt_delay
from foxmw.driver import Driver
from foxmw.errors import DepthExceeded, Duplicate, Skipped
from foxmw.events import Event
from foxmw.meta import lenient_options_of
from foxmw.middleware import Dedup, DepthLimit
from foxmw.urls import origin_of, redact

logger = logging.getLogger(__name__)


class Screens:
    def __init__(self, crawler: Crawler, engine: Engine, driver: Driver, *, limits_depth: bool) -> None:
        self._crawler, self._events, chain = crawler, driver.events, driver.chain
        screening = [each for each in chain if type(each).screen is not Middleware.screen]
        self._screens = [each.screen for each in screening]
        self._dedup, self._depth_limit = chain.find(Dedup), chain.find(DepthLimit)
        self._depth = crawler.get_spider_middleware(DepthMiddleware)
        if self._dedup and self._depth_limit:
            self._dedup.deepest = self._depth_limit.deepest
        if self._depth and limits_depth:
            engine.limit_depth_with(self._depth, self._allows_depth)
        self._logs_duplicates = crawler.settings.getbool("DUPEFILTER_DEBUG")
        # Anything that could change a request, or wants to see each one, rules out dropping it early.
        self._may_drop_early = engine.has_only_stock_spider_middlewares and not (
            driver.context.fingerprint
            or self._logs_duplicates
            or crawler.get_spider_middleware(StickyMetaParamsMiddleware)
            or (self._depth and (self._depth.maxdepth or self._depth.verbose_stats))
            or any(not type(each).__module__.startswith("foxmw.") for each in screening)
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
        host, label = origin_of(request.url).host, lenient_options_of(request).label
        self._events.emit(Event("skip", host, request.url, label, reason=skip.kind, count=count))

    def count_early(self, skip: type[Skipped], request: Request, count: int, depth: int) -> None:
        """Leaves the stats as they would be had the requests passed the spider middlewares."""
        self.count(skip, request, count)
        if skip is Duplicate and self._depth and not request.meta.get("depth_reset"):
            self._crawler.stats.max_value("request_depth_max", depth)

    def foresee(self, request: Request, depth: int) -> type[Skipped] | None:
        """Why a link at this depth is sure to be skipped, if it is. It records nothing."""
        if self._is_too_deep(request, depth):
            return DepthExceeded
        return Duplicate if self._dedup and self._dedup.was_seen(request) else None

    def _allows_depth(self, request: Request, response: Response) -> bool:
        if too_deep := self._is_too_deep(request, response.meta["depth"] + 1):
            self.count(DepthExceeded, request)
        return not too_deep

    def _is_too_deep(self, request: Request, depth: int) -> bool:
        deepest = self._depth_limit.deepest(request) if self._depth_limit and self._depth else inf
        return depth > deepest and not request.meta.get("depth_reset")

    def may_drop_early(self) -> bool:
        """Whether the project could not tell that a skipped link never met its spider middlewares."""
        if not self._may_drop_early or has_receivers(self._crawler, signals.request_dropped):
            return False
        listeners = receivers(self._crawler, signals.request_scheduled)
        return all(type(getattr(each, "__self__", None)) is OffsiteMiddleware for each in listeners)


class EarlyScreen:
    """Drops one page's links that would be skipped anyway, before they cost a pass through Scrapy."""

    def __init__(self, screens: Screens, depth: int) -> None:
        self._screens, self._depth = screens, depth
        self._allowed: bool | None = None
        self._dropped: dict[tuple[type[Skipped], str], tuple[Request, int]] = {}
        self._prefix, self._host = "\n", ""

    def drops(self, request: Request) -> bool:
        if self._allowed is None:
            self._allowed = self._screens.may_drop_early()
        if not (self._allowed and (skip := self._screens.foresee(request, self._depth))):
            return False
        if not request.url.startswith(self._prefix):
            origin = origin_of(request.url)
            self._prefix, self._host = origin.text + "/", origin.host
        first, count = self._dropped.get((skip, self._host)) or (request, 0)
        self._dropped[skip, self._host] = first, count + 1
        return True

    def finish(self) -> None:
        for (skip, _), (first, count) in self._dropped.items():
            self._screens.count_early(skip, first, count, self._depth)

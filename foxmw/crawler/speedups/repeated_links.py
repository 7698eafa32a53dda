"""Drops repeated, offsite and too deep links before they cost a pass through the engine and the scheduler.

They are dropped as they leave the callback, or after the spider middlewares if one of those could tell.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from math import inf
from typing import Any
from urllib.parse import urlparse

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.offsite import OffsiteMiddleware
from scrapy.exceptions import IgnoreRequest, NotConfigured
from scrapy.http import Response
from scrapy.spidermiddlewares.depth import DepthMiddleware

from foxmw.crawler.callbacks import Outputs, filtered
from foxmw.crawler.screens import Screens
from foxmw.crawler.seams import has_receivers, receivers
from foxmw.crawler.speedups import SPIDER_MIDDLEWARES, is_default
from foxmw.crawler.speedups.links import CACHE_SIZE, LONGEST, WEB_ORIGIN
from foxmw.errors import DepthExceeded, Duplicate, Skipped
from foxmw.urls import origin_of

TESTED = {
    "scrapy.core.engine:ExecutionEngine._schedule_request": "524abda6 23cf4e93",
    "scrapy.core.scheduler:Scheduler.enqueue_request": "f035bbbd 192a53f5",
    "scrapy.core.spidermw:SpiderMiddlewareManager": "598d2cb3 c2c7433a 600f0d72",
    "scrapy.downloadermiddlewares.offsite:OffsiteMiddleware": "ed9c8de5",
    **SPIDER_MIDDLEWARES,
}
# Keys that have no bearing on whether a request is a duplicate.
_USUAL_META = frozenset({"depth", "link_text", "rule", "rule_name"})


def apply(runtime: Any) -> None:
    if watchers := link_watchers(runtime):
        raise NotConfigured(f"{watchers[0]} must see every link")
    start = counters(runtime)

    def drop(result: Outputs, response: Response | None) -> Outputs:
        repeats = start(response)
        return filtered(result, repeats.keeps, repeats.finish)

    if spider_watchers(runtime.crawler):
        methods = runtime.crawler.engine.scraper.spidermw.methods
        methods["process_spider_output"].append(lambda response, result: drop(result, None))
    else:
        runtime.output_filters.append(drop)


def link_watchers(runtime: Any) -> list[str]:
    """What sees each link on its way to the scheduler."""
    crawler, driver = runtime.crawler, runtime.driver
    watchers = [each.name for each in driver.screening if not type(each).__module__.startswith("foxmw.")]
    if crawler.settings.getbool("DUPEFILTER_DEBUG"):
        watchers.append("DUPEFILTER_DEBUG")
    if driver.context.fingerprint:
        watchers.append("the request fingerprinter")
    if _has_listeners(crawler):
        watchers.append("a receiver of request_scheduled or request_dropped")
    return watchers


def spider_watchers(crawler: Crawler) -> list[str]:
    """The spider middlewares that would miss a duplicate."""
    return [
        type(each).__name__
        for each in crawler.engine.scraper.spidermw.middlewares
        if not is_default(each) or (isinstance(each, DepthMiddleware) and (each.maxdepth or each.verbose_stats))
    ]


def _has_listeners(crawler: Crawler) -> bool:
    owners = (getattr(each, "__self__", None) for each in receivers(crawler, signals.request_scheduled))
    return has_receivers(crawler, signals.request_dropped) or any(type(o) is not OffsiteMiddleware for o in owners)


def counters(runtime: Any) -> Callable[[Response | None], "Repeats"]:
    """Makes the `Repeats` of a crawl's pages, which share what they know until the config is edited."""
    duplicates: dict[str, str] = {}
    runtime.driver.on_edit.append(duplicates.clear)
    return partial(
        Repeats, runtime.crawler, runtime.screens, _Offsite(runtime.crawler, runtime.accounting.counts), duplicates
    )


class _Offsite:
    """Asks OffsiteMiddleware about plain GETs without its signal, which builds a Failure for each refusal."""

    def __init__(self, crawler: Crawler, outcomes: Counter[str]) -> None:
        self._crawler, self._outcomes = crawler, outcomes
        self._middleware: Any = crawler.get_downloader_middleware(OffsiteMiddleware)
        self._longest = crawler.settings.getint("URLLENGTH_LIMIT") or inf
        self._hostname = lru_cache(1024)(lambda origin: urlparse(origin).hostname)

    def foreign_host(self, url: str) -> str | None:
        """The host, if that is why the link will be refused."""
        spider, middleware = self._crawler.spider, self._middleware
        if type(middleware) is not OffsiteMiddleware or not getattr(spider, "allowed_domains", None):
            return None
        if len(url) > self._longest or not (origin := WEB_ORIGIN(url)):
            return None
        self._middleware._update_host_regex(spider)
        host: str | None = self._hostname(origin[0])
        return None if middleware.host_regex.search(host or "") else host

    def refuse(self, request: Request) -> None:
        self._outcomes["refused"] += 1
        with suppress(IgnoreRequest):
            self._middleware.process_request(request)

    def refuses_again(self, url: str) -> bool:
        """Counts a link without its request, if the middleware has already logged its host."""
        if is_known := self.foreign_host(url) in self._middleware.domains_seen:
            self._crawler.stats.inc_value("offsite/filtered")
            self._outcomes["refused"] += 1
        return is_known


class Repeats:
    """The dropped links of one page. Without the response, they have passed the spider middlewares."""

    def __init__(
        self,
        crawler: Crawler,
        screens: Screens,
        offsite: _Offsite,
        duplicates: dict[str, str],
        response: Response | None,
    ) -> None:
        """`duplicates` has recent URLs whose plain GET was a duplicate, and so will be again, each with its host."""
        self._crawler, self._screens, self._offsite, self._duplicates = crawler, screens, offsite, duplicates
        self._depth = None if response is None else response.meta.get("depth", 0) + 1
        self._is_watched: bool | None = None
        self._first: dict[tuple[type[Skipped], str], Request] = {}
        self._counts: dict[tuple[type[Skipped], str], int] = {}
        self._refused = self._reached = 0

    @property
    def total(self) -> int:
        return self._refused + sum(self._counts.values())

    def drops(self, url: str) -> bool:
        """Counts a plain GET whose end is known. A page's first of each kind needs `keeps`, for its depth."""
        key = Duplicate, self._duplicates.get(url.partition("#")[0], "?")
        if key in self._counts:
            self._counts[key] += 1
        elif self._refused and self._offsite.refuses_again(url):
            self._refused += 1
        else:
            return False
        return True

    def keeps(self, output: Any) -> bool:
        if not isinstance(output, Request):
            return True
        url, meta = output.url, output.meta
        is_plain = _USUAL_META.issuperset(meta) and output.method == "GET" and not (output.dont_filter or output.body)
        if is_plain and self.drops(url):
            return False
        skip = self._screens.predict_skip(output, self._depth or meta.get("depth", 0))
        if not (skip or (is_plain and self._offsite.foreign_host(url))):
            return True
        if self._is_watched is None:
            self._is_watched = _has_listeners(self._crawler)  # They may connect at any time.
        if self._is_watched:
            return True
        if skip is not DepthExceeded and self._depth and self._screens.counts_depth and not meta.get("depth_reset"):
            self._reached = self._depth
        if skip:
            self._skip(skip, output, remember=is_plain and skip is Duplicate and len(url) <= LONGEST)
        else:
            self._offsite.refuse(output)
            self._refused += 1
        return False

    def _skip(self, skip: type[Skipped], request: Request, *, remember: bool) -> None:
        host = origin_of(request.url).host
        self._first.setdefault((skip, host), request)
        self._counts[skip, host] = self._counts.get((skip, host), 0) + 1
        if remember:
            if len(self._duplicates) == CACHE_SIZE:
                self._duplicates.clear()
            self._duplicates[request.url.partition("#")[0]] = host

    def finish(self, error: BaseException | None = None) -> None:
        """Leaves the stats as they would be had the links gone on."""
        for (skip, host), first in self._first.items():
            self._screens.count(skip, first, self._counts[skip, host])
        if self._reached:
            self._crawler.stats.max_value("request_depth_max", self._reached)

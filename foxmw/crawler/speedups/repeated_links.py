"""Drops the links that are sure to be skipped as they leave the callback, before they cost a pass through Scrapy.

It does so only where the project could not tell the difference.
"""

from functools import partial
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.offsite import OffsiteMiddleware
from scrapy.exceptions import NotConfigured
from scrapy.http import Response
from scrapy.spidermiddlewares.depth import DepthMiddleware

from foxmw.crawler.callbacks import Outputs, filtered
from foxmw.crawler.screens import Screens
from foxmw.crawler.seams import has_receivers, receivers
from foxmw.crawler.speedups import SPIDER_MIDDLEWARES, other_spider_middlewares
from foxmw.errors import Duplicate, Skipped
from foxmw.urls import origin_of

TESTED = {
    "scrapy.core.engine:ExecutionEngine._schedule_request": "524abda6 23cf4e93",
    "scrapy.core.scheduler:Scheduler.enqueue_request": "f035bbbd 192a53f5",
    **SPIDER_MIDDLEWARES,
}


def apply(runtime: Any) -> None:
    crawler, screens = runtime.crawler, runtime.screens
    depth = crawler.get_spider_middleware(DepthMiddleware)
    watchers = other_spider_middlewares(crawler)
    watchers += [each.name for each in runtime.driver.screening if not type(each).__module__.startswith("foxmw.")]
    watchers += [name for name in ("DUPEFILTER_DEBUG", "DEPTH_STATS_VERBOSE") if crawler.settings.getbool(name)]
    if depth and depth.maxdepth:
        watchers.append("DepthMiddleware")
    if runtime.driver.context.fingerprint:
        watchers.append("the request fingerprinter")
    if watchers:
        raise NotConfigured(f"{watchers[0]} must see every link")
    runtime.output_filters.append(partial(_drop_repeats, crawler, screens, depth is not None))


def _drop_repeats(
    crawler: Crawler, screens: Screens, counts_depth: bool, outputs: Outputs, response: Response
) -> Outputs:
    links = _Links(crawler, screens, counts_depth, response.meta.get("depth", 0) + 1)
    return filtered(outputs, links.keeps, links.finish)


class _Links:
    """The links of one page."""

    def __init__(self, crawler: Crawler, screens: Screens, counts_depth: bool, depth: int) -> None:
        self._crawler, self._screens, self._counts_depth, self._depth = crawler, screens, counts_depth, depth
        self._is_watched: bool | None = None
        self._dropped: dict[tuple[type[Skipped], str], tuple[Request, int]] = {}
        self._prefix, self._host = "\n", ""

    def keeps(self, output: Any) -> bool:
        if not isinstance(output, Request):
            return True
        if self._is_watched is None:
            self._is_watched = _is_watched(self._crawler)
        if self._is_watched or not (skip := self._screens.foresee(output, self._depth)):
            return True
        if not output.url.startswith(self._prefix):
            origin = origin_of(output.url)
            self._prefix, self._host = origin.text + "/", origin.host
        first, count = self._dropped.get((skip, self._host)) or (output, 0)
        self._dropped[skip, self._host] = first, count + 1
        return False

    def finish(self, complete: bool) -> None:
        """Leaves the stats as they would be had the links passed the spider middlewares."""
        for (skip, _), (first, count) in self._dropped.items():
            self._screens.count(skip, first, count)
            if skip is Duplicate and self._counts_depth and not first.meta.get("depth_reset"):
                self._crawler.stats.max_value("request_depth_max", self._depth)


def _is_watched(crawler: Crawler) -> bool:
    """Receivers may connect at any time, so this is asked for each page."""
    owners = (getattr(each, "__self__", None) for each in receivers(crawler, signals.request_scheduled))
    return has_receivers(crawler, signals.request_dropped) or any(type(o) is not OffsiteMiddleware for o in owners)

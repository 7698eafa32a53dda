"""Runs neighbouring default spider middlewares as one step, where Scrapy stacks up three generators for each.

All that they do to a callback's output is to adjust or drop each request, and they adjust all of a page's
usual links to one origin alike.
"""

from collections.abc import AsyncIterator, Callable, Iterable
from itertools import groupby
from math import inf
from typing import Any

from scrapy import Request
from scrapy.http import Response
from scrapy.spidermiddlewares.base import BaseSpiderMiddleware
from scrapy.spidermiddlewares.depth import DepthMiddleware
from scrapy.spidermiddlewares.metacopy import MetaCopyDetectionMiddleware
from scrapy.spidermiddlewares.referer import RefererMiddleware
from scrapy.spidermiddlewares.start import StartSpiderMiddleware
from scrapy.spidermiddlewares.urllength import UrlLengthMiddleware

from foxmw.crawler.speedups import SPIDER_MIDDLEWARES, is_default
from foxmw.crawler.speedups.links import WEB_ORIGIN

TESTED = {
    "scrapy.http.headers:Headers.getlist": "dbded752 7a704795",
    "scrapy.core.spidermw:SpiderMiddlewareManager": "598d2cb3 c2c7433a 600f0d72",
    **SPIDER_MIDDLEWARES,
}
_STEERING_META = ("depth_reset", "referrer_policy", "foxmw")


def apply(runtime: Any) -> None:
    manager = runtime.crawler.engine.scraper.spidermw
    methods, outward = manager.methods["process_spider_output"], enumerate(reversed(manager.middlewares))
    for is_simple, group in groupby(outward, key=lambda each: _is_simple(each[1])):
        if is_simple:
            places, middlewares = zip(*group, strict=True)
            for place in places:
                methods[place] = None
            if (step := Step(middlewares)).middlewares:
                methods[places[-1]] = step.process


def _is_simple(middleware: object) -> bool:
    return is_default(middleware) and isinstance(middleware, BaseSpiderMiddleware)


class Step:
    """Some of the default middlewares, from the spider outward."""

    def __init__(self, middlewares: Iterable[Any]) -> None:
        self.middlewares = [
            each for each in middlewares if _is_simple(each) and type(each) is not StartSpiderMiddleware
        ]
        by_class = {type(each): each for each in self.middlewares}
        self._depth = by_class.get(DepthMiddleware)
        self._longest = getattr(by_class.get(UrlLengthMiddleware), "maxlength", inf)
        self._unusual_meta = {*_STEERING_META, *getattr(by_class.get(MetaCopyDetectionMiddleware), "_keys", ())}
        self._is_uniform = not any(map(_looks_at_each_link, self.middlewares))

    def start(self, response: Response | None) -> Callable[[Any], bool]:
        """Gives a function that adjusts one output of this response, and says whether it goes on."""
        if self._depth and response is not None:
            self._depth._init_depth(response)
        page_meta = response.meta if response is not None and self._is_uniform else None
        edits: dict[object, tuple[int | None, int, bytes | None]] = {}

        def passes(output: Any) -> bool:
            if not isinstance(output, Request):
                return output is not None
            url, meta, headers = output.url, output.meta, output.headers
            is_usual = not headers and len(url) <= self._longest and self._unusual_meta.isdisjoint(meta)
            if page_meta is None or not is_usual or not (origin := WEB_ORIGIN(url)):
                return self._call_each(output, response)
            if edit := edits.get(key := (origin[0], headers.encoding, page_meta.get("depth"))):
                depth, raised_by, referrer = edit
                output.priority += raised_by
                if depth is not None:
                    meta["depth"] = depth
                if referrer is not None:
                    dict.__setitem__(headers, b"Referer", [referrer])
                return True
            priority = output.priority
            if passed := self._call_each(output, response):
                edits[key] = meta["depth"] if self._depth else None, output.priority - priority, headers.get(b"Referer")
            return passed

        return passes

    def _call_each(self, request: Request, response: Response | None) -> bool:
        return all(each.get_processed_request(request, response) is not None for each in self.middlewares)

    async def process(self, response: Response | None, result: AsyncIterator[Any]) -> AsyncIterator[Any]:
        passes = self.start(response)
        async for output in result:
            if passes(output):
                yield output


def _looks_at_each_link(middleware: Any) -> bool:
    """A standard referrer policy looks only at a link's origin."""
    if type(middleware) is RefererMiddleware:
        policies = (middleware.default_policy, *middleware.policies.values())
        return any(policy.__module__ != RefererMiddleware.__module__ for policy in policies)
    return type(middleware) is DepthMiddleware and middleware.verbose_stats

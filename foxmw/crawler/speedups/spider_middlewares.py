"""Runs neighbouring default spider middlewares as one step, where Scrapy stacks up three generators for each.

All that they do to a callback's output is to adjust or drop each request.
"""

from collections.abc import AsyncIterator, Callable, Iterable
from functools import partial
from itertools import groupby
from typing import Any

from scrapy import Request
from scrapy.http import Response
from scrapy.spidermiddlewares.base import BaseSpiderMiddleware
from scrapy.spidermiddlewares.depth import DepthMiddleware
from scrapy.spidermiddlewares.referer import RefererMiddleware
from scrapy.spidermiddlewares.start import StartSpiderMiddleware

from foxmw.crawler.speedups import SPIDER_MIDDLEWARES, is_default
from foxmw.crawler.speedups.links import WEB_ORIGIN

TESTED = {"scrapy.core.spidermw:SpiderMiddlewareManager": "598d2cb3 c2c7433a 600f0d72", **SPIDER_MIDDLEWARES}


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
        self._depth = next((each for each in self.middlewares if type(each) is DepthMiddleware), None)
        self._referer: Any = next(filter(_has_standard_policies, self.middlewares), None)

    def start(self, response: Response | None) -> Callable[[Any], bool]:
        """Gives a function that adjusts one output of this response, and says whether it goes on."""
        if self._depth and response is not None:
            self._depth._init_depth(response)
        hooks = [
            partial(_set_referer, each, {}) if each is self._referer else each.get_processed_request
            for each in self.middlewares
        ]

        def passes(output: Any) -> bool:
            if isinstance(output, Request):
                for hook in hooks:
                    if hook(output, response) is None:
                        return False
            return output is not None

        return passes

    async def process(self, response: Response | None, result: AsyncIterator[Any]) -> AsyncIterator[Any]:
        passes = self.start(response)
        async for output in result:
            if passes(output):
                yield output


def _has_standard_policies(middleware: object) -> bool:
    return type(middleware) is RefererMiddleware and all(
        policy.__module__ == RefererMiddleware.__module__
        for policy in (middleware.default_policy, *middleware.policies.values())
    )


def _set_referer(
    middleware: RefererMiddleware, by_origin: dict[str, str | None], request: Request, response: Response | None
) -> Request | None:
    """A standard policy gives all of a page's links to one origin the same referrer."""
    if response is None or "referrer_policy" in request.meta or not (origin := WEB_ORIGIN(request.url)):
        return middleware.get_processed_request(request, response)
    if origin[0] not in by_origin:
        by_origin[origin[0]] = middleware.policy(response, request).referrer(response.url, request.url)
    if (referrer := by_origin[origin[0]]) is not None:
        request.headers.setdefault(b"Referer", referrer)
    return request

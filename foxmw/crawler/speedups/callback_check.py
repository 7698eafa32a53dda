"""Lets Scrapy parse each callback's source once, when it looks for a `return` with a value.

Scrapy keeps the result under the bound method, weakly. Each request has its own, so the result dies with that request.
"""

from collections.abc import Callable
from typing import Any

from scrapy import Spider
from scrapy.core import scraper
from scrapy.utils.misc import warn_on_generator_with_return_value

from foxmw.crawler.speedups import share

TESTED = {"scrapy.utils.misc:warn_on_generator_with_return_value": "fa0d2806"}


def apply(runtime: Any) -> None:
    share(runtime, scraper, "warn_on_generator_with_return_value", warn_on_generator_with_return_value, _check)


def _check(spider: Spider, callback: Callable[..., Any]) -> None:
    warn_on_generator_with_return_value(spider, getattr(callback, "__func__", callback))

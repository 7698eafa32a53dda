"""Calls the hooks of Scrapy's downloader middlewares without the wrapper that warns of a `spider` argument."""

from types import MethodType
from typing import Any

from scrapy.utils import decorators

from foxmw.crawler.seams import is_stock

TESTED = {"scrapy.utils.decorators:_warn_spider_arg": "1708aaa5"}


def apply(runtime: Any) -> None:
    for middleware in filter(is_stock, runtime.crawler.engine.downloader.middleware.middlewares):
        for name in ("process_request", "process_response", "process_exception"):
            hook: Any = getattr(middleware, name, None)
            if getattr(hook, "__globals__", None) is vars(decorators):
                setattr(middleware, name, MethodType(hook.__wrapped__, middleware))

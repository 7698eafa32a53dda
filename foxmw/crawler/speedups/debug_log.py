"""Spares a crawl the two debug records that Scrapy builds for each page, whether or not a handler takes them."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from scrapy.exceptions import NotConfigured
from scrapy.logformatter import LogFormatter

from foxmw.crawler.seams import wrap

TESTED = {
    "scrapy.logformatter:LogFormatter.crawled": "78be7af3",
    "scrapy.logformatter:LogFormatter.scraped": "d2ee1d4c",
}


def apply(runtime: Any) -> None:
    formatter, loggers = (
        runtime.crawler.logformatter,
        {"crawled": "scrapy.core.engine", "scraped": "scrapy.core.scraper"},
    )
    if any(getattr(type(formatter), name) is not getattr(LogFormatter, name) for name in loggers):
        raise NotConfigured(f"{type(formatter).__name__} writes these records itself")
    for name, logger in loggers.items():
        wrap(formatter, name, partial(_if_read, logging.getLogger(logger)))


def _if_read(logger: logging.Logger | None, format_entry: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """None makes Scrapy log nothing."""
    while logger:
        for handler in logger.handlers:
            if handler.level <= logging.DEBUG:
                return format_entry(*args, **kwargs)
        logger = logger.parent
    return None

"""Spares a crawl the debug records that Scrapy builds for each page and file, whether or not a handler takes them."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from scrapy.logformatter import LogFormatter

from foxmw.crawler.seams import wrap
from foxmw.crawler.speedups import require_stock, share

TESTED = {
    "scrapy.logformatter:LogFormatter.crawled": "78be7af3",
    "scrapy.logformatter:LogFormatter.scraped": "d2ee1d4c",
}
_LOGGERS = {"crawled": "scrapy.core.engine", "scraped": "scrapy.core.scraper"}
_FILES = logging.getLogger("scrapy.pipelines.files")


def apply(runtime: Any) -> None:
    formatter = runtime.crawler.logformatter
    require_stock(formatter, LogFormatter, *_LOGGERS)
    for name, logger in _LOGGERS.items():
        wrap(formatter, name, partial(_if_read, logging.getLogger(logger)))
    share(runtime, _FILES, "isEnabledFor", _stock_is_enabled, _is_enabled_for_files)


def _if_read(logger: logging.Logger, format_entry: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """None makes Scrapy log nothing."""
    return format_entry(*args, **kwargs) if _is_read(logger) else None


_stock_is_enabled = _FILES.isEnabledFor


def _is_enabled_for_files(level: int) -> bool:
    return (level != logging.DEBUG or _is_read(_FILES)) and _stock_is_enabled(level)


def _is_read(logger: logging.Logger | None) -> bool:
    while logger:
        for handler in logger.handlers:
            if handler.level <= logging.DEBUG:
                return True
        logger = logger.parent
    return False

"""Spares a crawl the debug records that nobody reads."""

import logging
from collections.abc import Callable
from typing import Any


def if_heard(format_entry: Callable[..., Any], logger: logging.Logger) -> Callable[..., Any]:
    """A LogFormatter's method that gives None, and so logs nothing, unless a handler takes DEBUG."""

    def format_if_heard(*args: Any, **kwargs: Any) -> Any:
        each: logging.Logger | None = logger
        while each:
            for handler in each.handlers:
                if handler.level <= logging.DEBUG:
                    return format_entry(*args, **kwargs)
            each = each.parent
        return None

    return format_if_heard

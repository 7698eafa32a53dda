"""Keeps the garbage collector from scanning the program's code, and requests in flight, again and again."""

import gc
from typing import Any

from scrapy.exceptions import NotConfigured

TESTED: dict[str, str] = {}

# Python's default is (700, 10, 10). These allow as many allocations between full collections, so no more garbage.
THRESHOLDS = (6000, 2, 2)
# Python freezes a few objects itself.
_FROZEN_BY_PYTHON = 5000

_crawls = 0
_before: Any = None


def apply(runtime: Any) -> None:
    """For the whole process, until its last crawl closes."""
    global _crawls, _before
    if not _crawls:
        _before = gc.get_threshold()
        if not gc.isenabled() or _before[0] not in (700, 2000) or gc.get_freeze_count() > _FROZEN_BY_PYTHON:
            raise NotConfigured("the program tunes the collector itself")
        gc.freeze()
        gc.set_threshold(*THRESHOLDS)
    _crawls += 1
    runtime.at_close.callback(_undo)


def _undo() -> None:
    global _crawls
    _crawls -= 1
    if not _crawls:
        gc.unfreeze()
        gc.set_threshold(*_before)

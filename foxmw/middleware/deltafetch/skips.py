"""Takes back skips, when a run finds out late that their callback reads listings."""

import logging
from collections import Counter, defaultdict

from scrapy import Request, Spider

from foxmw.job import Job

logger = logging.getLogger(__name__)

KEPT_PER_CALLBACK = 1000
"""Bounds memory, since a run may skip millions of pages."""


class Skips:
    def __init__(self) -> None:
        self._requests: defaultdict[str, list[Request]] = defaultdict(list)
        self._not_kept: Counter[str] = Counter()

    def add(self, callback: str, job: Job) -> None:
        if len(self._requests[callback]) < KEPT_PER_CALLBACK:
            self._requests[callback].append(job.again())
        else:
            self._not_kept[callback] += 1

    def undo(self, callback: str, spider: Spider) -> None:
        """Queues the callback's skipped requests again."""
        for request in self._requests.pop(callback, ()):
            spider.crawler.engine.crawl(request)
        if count := self._not_kept.pop(callback, 0):
            logger.warning(
                "deltafetch skipped %d pages of %s before it saw that they are listings. The next run reads them.",
                count,
                callback,
            )

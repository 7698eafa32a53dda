"""Which callbacks read listings. None of their pages is skipped, since a listing's last page may grow."""

import logging
from collections import Counter, defaultdict
from typing import NamedTuple

from scrapy import Request, Spider

from foxmw.context import Visit
from foxmw.job import Job
from foxmw.meta import lenient_options_of
from foxmw.middleware.deltafetch.buffer import MarkBuffer
from foxmw.middleware.deltafetch.keys import callback_name
from foxmw.monitor.occurrences import Occurrences

logger = logging.getLogger(__name__)

KEPT_PER_CALLBACK = 1000
"""Bounds memory, since a run may skip millions of pages."""
_SEVERAL = " (several items)"
"""Ends the stored name of a callback whose only sign of listings was several items from one page."""


class Callback(NamedTuple):
    """The callback that reads a request's page."""

    name: str
    may_skip: bool | None
    """What the request's meta says about skipping, if anything."""


def callback_of(request: Request) -> Callback:
    meta = request.meta
    asked = meta.get("deltafetch", lenient_options_of(request).deltafetch)
    if not meta.get("deltafetch_enabled", True):  # As scrapy-deltafetch spells it.
        asked = False
    return Callback(callback_name(request), None if asked is None else bool(asked))


class Listings:
    def __init__(self, marks: MarkBuffer, spider: Spider | None) -> None:
        self._marks, self._spider = marks, spider
        self._skipped: defaultdict[Callback, list[Request]] = defaultdict(list)
        self._not_kept: Counter[Callback] = Counter()
        self._notices = Occurrences()

    def includes(self, callback: Callback) -> bool:
        """Whether the callback reads listings. If so, that is logged once, and its skipped pages are queued again."""
        if not (evidence := self._evidence(callback)):
            return False
        if self._notices.is_first(callback.name):
            logger.info("deltafetch: %s reads listings, so none of its pages is skipped: %s.", callback.name, evidence)
        for skipped in list(filter(self._evidence, self._skipped)):
            self._requeue(skipped)
        return True

    def learn(self, visit: Visit) -> Callback | None:
        """Records a callback that gave items and requests, or several items, and then returns it."""
        if not visit.items or visit.items + visit.requests == 1:
            return None
        callback = callback_of(visit.request)
        if visit.requests or not callback.may_skip:
            self._marks.add_listing(callback.name + ("" if visit.requests else _SEVERAL))
        return callback

    def note_skip(self, callback: Callback, job: Job) -> None:
        """Keeps the request, in case the run finds out later that it is for a listing."""
        if len(self._skipped[callback]) < KEPT_PER_CALLBACK:
            self._skipped[callback].append(job.again())
        else:
            self._not_kept[callback] += 1
        self.includes(callback)  # Another page may have shown that while this request was under way.

    def _evidence(self, callback: Callback) -> str | None:
        if callback.name in self._marks.listings:
            return "one gave both items and requests. Give the pages of items a callback of their own"
        if not callback.may_skip and callback.name + _SEVERAL in self._marks.listings:
            return 'one gave several items. If it is no listing, request it with meta={"deltafetch": True}'
        return None

    def _requeue(self, callback: Callback) -> None:
        for request in self._skipped.pop(callback):
            if self._spider:
                self._spider.crawler.engine.crawl(request)
        if count := self._not_kept.pop(callback, 0):
            logger.warning(
                "deltafetch skipped %d pages of %s before it saw that they are listings. The next run reads them.",
                count,
                callback.name,
            )

"""Which callbacks read listings. None of their pages is skipped, since a listing's last page may grow."""

import logging
from collections import Counter, defaultdict
from typing import NamedTuple

from scrapy import Request, Spider

from foxmw.context import Visit
from foxmw.job import Job
from foxmw.meta import lenient_options_of
from foxmw.middleware.deltafetch.buffer import WriteBuffer
from foxmw.middleware.deltafetch.keys import callback_of
from foxmw.monitor.occurrences import Occurrences

logger = logging.getLogger(__name__)

KEPT_PER_CALLBACK = 1000
"""Bounds memory, since a run may skip millions of pages."""
_SEVERAL = " (several items)"
"""Ends the stored name of a callback whose only sign of listings was several items from one page."""


class Reader(NamedTuple):
    """How a request's page is read."""

    callback: str
    may_skip: bool | None
    """What the request's meta says, if anything."""


def reader_of(request: Request) -> Reader:
    meta = request.meta
    asked = meta.get("deltafetch", lenient_options_of(request).deltafetch)
    if not meta.get("deltafetch_enabled", True):  # As scrapy-deltafetch spells it.
        asked = False
    return Reader(callback_of(request), None if asked is None else bool(asked))


class Listings:
    def __init__(self, marks: WriteBuffer, spider: Spider | None) -> None:
        self._marks, self._spider = marks, spider
        self._skipped: defaultdict[Reader, list[Request]] = defaultdict(list)
        self._not_kept: Counter[Reader] = Counter()
        self._notices = Occurrences()

    def includes(self, reader: Reader) -> bool:
        """Whether the callback reads listings. If so, that is logged once, and its skipped pages are queued again."""
        if not (evidence := self._evidence(reader)):
            return False
        if self._notices.is_first(reader.callback):
            logger.info(
                "deltafetch: %s reads listings, so none of its pages is skipped: %s.", reader.callback, evidence
            )
        for skipped in list(filter(self._evidence, self._skipped)):
            self._requeue(skipped)
        return True

    def learn(self, visit: Visit) -> Reader | None:
        """Records a callback that gave items and requests, or several items, and then returns the page's reader."""
        if not visit.items or visit.items + visit.requests == 1:
            return None
        reader = reader_of(visit.request)
        if visit.requests or not reader.may_skip:
            self._marks.add_listing(reader.callback + ("" if visit.requests else _SEVERAL))
        return reader

    def note_skip(self, reader: Reader, job: Job) -> None:
        """Keeps the request, in case the run finds out later that it is for a listing."""
        if len(self._skipped[reader]) < KEPT_PER_CALLBACK:
            self._skipped[reader].append(job.again())
        else:
            self._not_kept[reader] += 1
        self.includes(reader)  # That may have come out while this request was under way.

    def _evidence(self, reader: Reader) -> str | None:
        if reader.callback in self._marks.listings:
            return "one gave both items and requests. Give the pages of items a callback of their own"
        if not reader.may_skip and reader.callback + _SEVERAL in self._marks.listings:
            return 'one gave several items. If it is no listing, request it with meta={"deltafetch": True}'
        return None

    def _requeue(self, reader: Reader) -> None:
        for request in self._skipped.pop(reader):
            if self._spider:
                self._spider.crawler.engine.crawl(request)
        if count := self._not_kept.pop(reader, 0):
            logger.warning(
                "deltafetch skipped %d pages of %s before it saw that they are listings. The next run reads them.",
                count,
                reader.callback,
            )

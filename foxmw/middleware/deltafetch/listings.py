"""Which callbacks read listings. None of their pages is skipped, since a listing's last page may grow."""

import logging
from collections import Counter, defaultdict

from scrapy import Request, Spider

from foxmw.context import Visit
from foxmw.job import Job
from foxmw.meta import lenient_options_of
from foxmw.middleware.deltafetch.buffer import WriteBuffer
from foxmw.middleware.deltafetch.keys import callback_of

logger = logging.getLogger(__name__)

KEPT_PER_CALLBACK = 1000
"""Bounds memory, since a run may skip millions of pages."""
_SEVERAL = " (several items)"
"""Ends the stored name of a callback whose only sign of listings was several items from one page."""


class Listings:
    def __init__(self, marks: WriteBuffer, spider: Spider | None) -> None:
        self._marks, self._spider = marks, spider
        self._skipped: defaultdict[tuple[str, ...], list[Request]] = defaultdict(list)
        self._not_kept: Counter[tuple[str, ...]] = Counter()
        self._announced: set[str] = set()

    def includes(self, request: Request) -> bool:
        """If it does, the log says so once, and the pages skipped so far are queued again."""
        name = next((name for name in _names(request) if name in self._marks.listings), None)
        if name and name not in self._announced:
            self._announced.add(name)
            sign, cure = "both items and requests", "give them a callback of their own"
            if name.endswith(_SEVERAL):
                sign, cure = "several items", 'set meta={"deltafetch": True} in their requests'
            logger.info(
                "deltafetch: %s gave %s from one page, so it reads listings, and none of its pages is skipped. "
                "To skip the pages of items, %s.",
                name.removesuffix(_SEVERAL),
                sign,
                cure,
            )
        for names in [names for names in self._skipped if name in names]:
            self._undo(names)
        return name is not None

    def learn(self, visit: Visit) -> None:
        if visit.items and visit.requests:
            self._marks.add_listing(callback_of(visit.request))
        elif visit.items > 1 and not asks_to_skip(visit.request):
            self._marks.add_listing(callback_of(visit.request) + _SEVERAL)

    def note_skip(self, job: Job) -> None:
        """Keeps the request, in case the run finds out later that it is for a listing."""
        if len(self._skipped[names := _names(job.original)]) < KEPT_PER_CALLBACK:
            self._skipped[names].append(job.again())
        else:
            self._not_kept[names] += 1
        self.includes(job.original)  # That may have come out while this request was under way.

    def _undo(self, names: tuple[str, ...]) -> None:
        for request in self._skipped.pop(names):
            if self._spider:
                self._spider.crawler.engine.crawl(request)
        if count := self._not_kept.pop(names, 0):
            logger.warning(
                "deltafetch skipped %d pages of %s before it saw that they are listings. The next run reads them.",
                count,
                names[0],
            )


def asks_to_skip(request: Request) -> bool | None:
    """What the request's meta says, if anything. `deltafetch_enabled` is scrapy-deltafetch's key."""
    if not request.meta.get("deltafetch_enabled", True):
        return False
    asked = request.meta.get("deltafetch", lenient_options_of(request).deltafetch)
    return None if asked is None else bool(asked)


def _names(request: Request) -> tuple[str, ...]:
    """Any of these among the stored listings makes the request's page one."""
    callback = callback_of(request)
    return (callback,) if asks_to_skip(request) else (callback, callback + _SEVERAL)

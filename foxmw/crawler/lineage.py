"""Which response, if any, led to a request."""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass, field

from scrapy import Request
from scrapy.crawler import Crawler

from foxmw.context import Visit
from foxmw.meta import ATTEMPT_KEYS, SOURCE, Source, source_of


@dataclass(slots=True)
class Parent:
    """The response whose callback and items the current task works on."""

    crawler: Crawler
    visit: Visit
    retries: list[Request] = field(default_factory=list)
    """Made by `foxmw.retry`: they are the same page again, not its links."""
    spoiled: bool = False
    """Whether anything of the response was lost."""
    output_is_ready: bool = False
    """Whether the callback's output comes without waiting for anything."""

    def spoil(self) -> None:
        self.spoiled = self.visit.failed = True

    def is_retried_by(self, request: Request) -> bool:
        """True of what `foxmw.retry` and Scrapy's `get_retry_request` make."""
        return "skip_dupefilter_once" in request.meta and request.url == self.visit.request.url


PARENT: ContextVar[Parent | None] = ContextVar("foxmw_parent", default=None)


def note_source(request: Request) -> None:
    """Records what led to a request that is about to be queued or downloaded."""
    meta, parent = request.meta, PARENT.get()
    # Outside a task, the context is only that of whoever last set a timer.
    if parent is None or asyncio.current_task(asyncio.get_event_loop()) is None:
        if request.parent_id is not None and meta.get("is_start_request"):
            meta.setdefault(SOURCE, "user")
    elif parent.is_retried_by(request):
        parent.spoil()
        meta.setdefault(SOURCE, source_of(parent.visit.request))
    else:
        for key in ATTEMPT_KEYS:
            meta.pop(key, None)
        source: Source = "page" if parent.visit.request.url[:4].lower() == "http" else _source_after(parent.visit)
        if source_of(request) != source:
            meta[SOURCE] = source


def _source_after(visit: Visit) -> Source:
    """A page that is not from the web is as trusted as whatever led to it."""
    from_here = visit.request.url.startswith(("file:", "s3:", "gs:", "data:"))
    return "local" if from_here and source_of(visit.request) in ("user", "local") else "page"

"""Each page once a run."""

from collections.abc import Awaitable, Callable, Iterable
from math import inf
from typing import Any

from scrapy import Request
from scrapy.http import Response
from xxhash import xxh3_128_digest

from foxmw.config.schema import DEFAULTS, DedupOptions
from foxmw.context import Context, Visit
from foxmw.errors import DepthExceeded, Duplicate
from foxmw.identity import request_key
from foxmw.job import Fetcher, Job
from foxmw.meta import REVISIT
from foxmw.middleware.keyset import KeySet
from foxmw.middleware.layer import Layer
from foxmw.urls import redact


class Dedup(Layer[DedupOptions]):
    """Skips a request whose method, canonical URL, body and cookie jar were seen before."""

    section = "dedup"

    def __init__(self, ignore_params: Iterable[str] = DEFAULTS.dedup.ignore_params, **options: Any) -> None:
        super().__init__(ignore_params=ignore_params, **options)
        self.deepest: Callable[[Request], float] = lambda request: inf
        """The crawl's depth limit. A page first met there is read again if it turns up nearer."""

    def open(self, context: Context) -> None:
        super().open(context)
        self._seen = KeySet(context.jobdir and context.jobdir / "seen")

    async def close(self) -> None:
        self._seen.close()

    def key(self, request: Request) -> bytes | None:
        """None for a request that is never a duplicate."""
        options = None if request.dont_filter else self.options_of(request)
        if options is None:
            return None
        if self.context.fingerprint:
            return xxh3_128_digest(self.context.fingerprint(request))
        return request_key(request, options.ignore_params)

    def was_seen(self, request: Request) -> bool:
        """Whether the request is a duplicate at any depth. It records nothing."""
        key = self.key(request)
        return key is not None and key in self._seen and not request.meta.get("skip_dupefilter_once")

    def admit(self, request: Request) -> bool:
        """Records the request, and says whether it is to be sent."""
        if (key := self.key(request)) is None:
            return True
        deepest = self.deepest(request)
        if request.meta.get("depth", 0) >= deepest:
            return key not in self._seen and self._seen.add(_at_limit(key))
        if not self._seen.add(key):
            return False
        if deepest < inf and _at_limit(key) in self._seen:
            request.meta[REVISIT] = True
        return True

    def visited(self, visit: Visit) -> None:
        # A page without links gains nothing from a second, nearer visit.
        at_limit = visit.request.meta.get("depth", 0) >= self.deepest(visit.request)
        if at_limit and not (visit.requests or visit.failed) and (key := self.key(visit.request)):
            self._seen.add(key)

    def handle(self, job: Job, fetch: Fetcher, options: DedupOptions) -> Awaitable[Response]:
        # A crawl has run the check before the request was queued.
        return fetch(job) if self.context.in_crawl else self._fetch_once(job, fetch)

    async def _fetch_once(self, job: Job, fetch: Fetcher) -> Response:
        key = self.key(job.request)
        exempt = job.original.meta.pop("skip_dupefilter_once", False)
        if not (self.admit(job.request) or exempt):
            raise Duplicate(f"{redact(job.request.url)} was already requested")
        try:
            return await fetch(job)
        except DepthExceeded:
            if key:
                self._seen.discard(key)
            raise


def _at_limit(key: bytes) -> bytes:
    """The key of the same page, met at the depth limit."""
    return key[::-1]

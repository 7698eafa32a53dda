"""Skips what earlier runs scraped."""

import logging
from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple
from weakref import WeakKeyDictionary

from pydantic import Field
from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings

from foxmw.config.options import OptInOptions
from foxmw.config.values import Duration
from foxmw.context import Context, Visit
from foxmw.errors import BLOCKED, AlreadyScraped
from foxmw.job import Fetcher, Job
from foxmw.layer import Layer
from foxmw.meta import REVISIT, source_of
from foxmw.middleware.deltafetch.buffer import WriteBuffer
from foxmw.middleware.deltafetch.changes import conditions_for, version_of
from foxmw.middleware.deltafetch.feeds import warn_of_feeds
from foxmw.middleware.deltafetch.keys import Keys, callback_of
from foxmw.middleware.deltafetch.mark import Mark
from foxmw.middleware.deltafetch.redirects import Redirects, pass_on, redirects_of
from foxmw.middleware.deltafetch.skips import Skips
from foxmw.middleware.deltafetch.stores import open_store
from foxmw.middleware.deltafetch.stores.memory import Memory
from foxmw.urls import redact

logger = logging.getLogger(__name__)

# Each crawl builds a new layer, so `store: memory` keeps the marks of crawls here.
_MEMORY_OF_CRAWLS = Memory()


class _Fetched(NamedTuple):
    """A page whose callback has yet to end."""

    keys: tuple[bytes, ...]
    version: tuple[bytes, ...]
    """The fields of its mark from `target` on."""


class DeltaFetchOptions(OptInOptions):
    strategy: Literal["skip_seen", "skip_recent", "skip_unchanged"] = Field(
        "skip_seen", description="Skip a scraped page for good, within `ttl`, or while its text is the same."
    )
    ttl: Duration = Field(86400.0, description="How long `skip_recent` skips a page.")
    store: Literal["memory", "sqlite", "redis"] = Field("sqlite", description="Where marks are kept.")
    pages: Literal["leaves", "all"] = Field("leaves", description="`leaves` always reads listings again.")
    checkpoint: Annotated[Duration, Field(gt=0)] | None = Field(
        None, description="Make marks final this often. Only for pipelines that store each item at once."
    )

    not_by_domain = ("store", "checkpoint")

    def differences(self, settings: BaseSettings) -> Iterator[str]:
        yield f"pages that earlier runs scraped are skipped ({self.strategy})"


class DeltaFetch(Layer[DeltaFetchOptions]):
    """Skips a scraped page for good, for `ttl` seconds, or while its text stays the same."""

    section = "deltafetch"
    pages_only = True

    def __init__(self, *values: Any, **options: Any) -> None:
        super().__init__(*values, **options)
        self._memory = Memory()
        # Not in meta, which spiders copy into the requests of other pages.
        self._fetched: WeakKeyDictionary[Request, _Fetched] = WeakKeyDictionary()
        self._announced: set[str] = set()

    def open(self, context: Context) -> None:
        super().open(context)
        kind, checkpoint = self.options.store, self.options.checkpoint
        store = open_store(kind, context.config, _MEMORY_OF_CRAWLS if context.in_crawl else self._memory)
        self._marks = WriteBuffer(store, context.name, at_once=not context.in_crawl, checkpoint=checkpoint)
        self._keys, self._skips = Keys(context), Skips()
        self._caching = context.settings.getbool("HTTPCACHE_ENABLED")
        warn_of_feeds(context.settings, checkpoint)

    async def handle(self, job: Job, fetch: Fetcher, options: DeltaFetchOptions) -> Response:
        meta = job.original.meta
        if (self.context.in_crawl and not job.scheduled) or meta.get(REVISIT):
            return await fetch(job)
        callback = callback_of(job.original)
        try:
            return await self._fetch_or_skip(job, fetch, callback, options)
        except AlreadyScraped:
            if self.context.spider and options.pages == "leaves":
                self._skips.add(callback, job)
                self._reads_listings(callback, options)  # That may have come out while this request was under way.
            raise

    async def _fetch_or_skip(self, job: Job, fetch: Fetcher, callback: str, options: DeltaFetchOptions) -> Response:
        request, in_crawl = job.original, self.context.in_crawl
        key = self._keys.of(job, callback)
        redirects = redirects_of(request) or Redirects(key, permanent=True)
        keys = (key,) if redirects.first_key == key else (redirects.first_key, key)
        known = None
        if self._marks.has_marks and self._may_skip(job):
            known = await self._find(keys if redirects.permanent else keys[:1], callback, options)
        if known and options.strategy != "skip_unchanged":
            raise _already_scraped(request)

        response = await self._fetch(job, fetch, redirects, known)
        flagged = any(flag.startswith(BLOCKED) for flag in response.flags)
        if job.follow_up or job.fault or flagged or not (in_crawl or 200 <= response.status < 300):
            return response
        version: tuple[bytes, ...] = ()
        if options.strategy == "skip_unchanged":
            version = (self._keys.page_at(request.url), *await version_of(request, response))
        elif len(keys) > 1:
            version = (self._keys.page_at(request.url),)
        if known and known.digest and known.digest == version[1]:
            # New validators are worth keeping: they may save the next run the body.
            if known[2:] != version:
                await self._keep(keys, Mark(known.time, known.leaf, *version))
            raise _already_scraped(request)
        if in_crawl:
            self._fetched[request] = _Fetched(keys, version)
        else:
            await self._keep(keys, Mark(self.context.clock.wall(), True, *version))
        return response

    def visited(self, visit: Visit) -> None:
        if visit.items and visit.requests:
            callback = callback_of(visit.request)
            if callback not in self._marks.listings:
                self._marks.add_listing(callback)
            self._reads_listings(callback, self.options)
        fetched = self._fetched.pop(visit.request, None)
        if fetched and not visit.failed:
            mark = Mark(self.context.clock.wall(), visit.items > 0 and not visit.requests, *fetched.version)
            for key in fetched.keys:
                self._marks.add(key, mark)

    async def commit(self) -> None:
        await self._marks.commit()

    async def close(self) -> None:
        await self._marks.close()

    def _may_skip(self, job: Job) -> bool:
        if (asked := job.original.meta.get("deltafetch", job.meta.deltafetch)) is not None:
            return bool(asked)
        return not self.context.in_crawl or source_of(job.original) not in ("user", "hop")

    async def _find(self, keys: tuple[bytes, ...], callback: str, options: DeltaFetchOptions) -> Mark | None:
        """The first mark that allows a skip."""
        for key in keys:
            if self._reads_listings(callback, options):
                break
            mark = await self._marks.find(key)
            # The look-up also loads the callbacks that earlier runs found to read listings.
            if mark is None or self._reads_listings(callback, options):
                continue
            expired = options.strategy == "skip_recent" and self.context.clock.wall() - mark.time >= options.ttl
            if not expired and (mark.leaf or options.pages == "all"):
                return mark
        return None

    def _reads_listings(self, callback: str, options: DeltaFetchOptions) -> bool:
        """If it does, the log says so once, and the pages skipped so far are queued again."""
        if options.pages != "leaves" or callback not in self._marks.listings:
            return False
        if spider := self.context.spider:
            self._skips.undo(callback, spider)
        if callback not in self._announced:
            self._announced.add(callback)
            logger.info(
                "deltafetch: %s gave both items and requests from one page, so it reads listings, and none "
                "of its pages is skipped. To skip the pages of items, give them a callback of their own.",
                callback,
            )
        return True

    async def _fetch(self, job: Job, fetch: Fetcher, redirects: Redirects, known: Mark | None) -> Response:
        """Asks conditionally where that is safe, and tells the next hop of the redirects so far."""
        request, conditions, status = job.request, {}, 0
        # The HTTP cache would store the 304, and give it to later requests in place of the page.
        cached = self._caching and not request.meta.get("dont_cache")
        if known and not cached and known.target == self._keys.page_at(request.url):
            conditions = conditions_for(request, known)
            request.headers.update(conditions)
        try:
            response = await fetch(job)
            status = response.status
        finally:
            pass_on(job, redirects, status)
            # A spider may build its next request from this one.
            for name in conditions:
                request.headers.pop(name, None)
        if conditions and status == 304 and not job.follow_up:
            raise _already_scraped(request)
        return response

    async def _keep(self, keys: tuple[bytes, ...], mark: Mark) -> None:
        if self.context.in_crawl:
            for key in keys:
                self._marks.add(key, mark)
        else:
            await self._marks.keep(dict.fromkeys(keys, mark))


def _already_scraped(request: Request) -> AlreadyScraped:
    return AlreadyScraped(f"{redact(request.url)} is already scraped")

"""Skips what earlier runs scraped."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.http import Response

from foxmw.context import Context, Visit
from foxmw.errors import BLOCKED, AlreadyScraped
from foxmw.job import Fetcher, Job
from foxmw.layer import Layer
from foxmw.meta import REVISIT, is_from_user
from foxmw.middleware.deltafetch import changes, sitemaps
from foxmw.middleware.deltafetch.buffer import MarkBuffer
from foxmw.middleware.deltafetch.feeds import check_feeds
from foxmw.middleware.deltafetch.keys import MarkKeys
from foxmw.middleware.deltafetch.listings import Callback, Listings, callback_of
from foxmw.middleware.deltafetch.mark import Mark
from foxmw.middleware.deltafetch.options import DeltaFetchOptions, asks_for_reset, replace_package
from foxmw.middleware.deltafetch.redirects import Redirects, note_in_next_hop, redirects_of
from foxmw.middleware.deltafetch.stores import open_store
from foxmw.middleware.deltafetch.stores.memory import Memory
from foxmw.middleware.sign_in import asks_to_sign_in
from foxmw.urls import origin_of, redact

# Each crawl builds a new layer, so `store: memory` keeps the marks of crawls here.
_MEMORY_OF_CRAWLS = Memory()


class _PendingMark(NamedTuple):
    """The mark of a page whose callback has yet to end."""

    keys: tuple[bytes, ...]
    mark: Mark
    items: changes.ItemComparison | None


class DeltaFetch(Layer[DeltaFetchOptions]):
    """Skips a scraped page for good, for `ttl` seconds, or while its items (in a `Client`, its text) stay the same.

    Comparisons ignore the order of keys and sets. The bodies of HEAD and `body_file` requests are not compared. A
    Client marks any 2xx at once.

    CrawlSpider rules with the same `callback` and `follow` count as one callback. The run that finds a callback to read
    listings goes back for up to 1,000 pages that it had skipped. A redirected page is marked at its first and last URL.
    A new URL that redirects to a marked page is skipped only if each hop is a 301 or 308 of a GET.

    The SQLite store is marks.sqlite3, with pending marks in TMPDIR. Redis's key is
    `<prefix>:deltafetch:1:marks:<spider>`. The memory store is shared by a process's crawls, and a Client has its own.
    """

    section = "deltafetch"
    pages_only = True

    def __init__(self, *values: Any, **options: Any) -> None:
        super().__init__(*values, **options)
        self._memory = Memory()
        # Not in meta, which spiders copy into the requests of other pages.
        self._pending: WeakKeyDictionary[Request, _PendingMark] = WeakKeyDictionary()

    def open(self, context: Context) -> None:
        super().open(context)
        options, config, settings, spider = self.options, context.config, context.settings, context.spider
        memory = _MEMORY_OF_CRAWLS if context.in_crawl else self._memory
        self._marks = MarkBuffer(
            open_store(options.store, options.dir or config.state_dir, config.redis, memory),
            context.name,
            at_once=not context.in_crawl,
            checkpoint=check_feeds(settings, options.checkpoint),
            reset=spider is not None and asks_for_reset(settings, spider),
        )
        self._keys, self._listings = MarkKeys(context), Listings(self._marks, spider)
        self._caching = settings.getbool("HTTPCACHE_ENABLED")
        if spider:
            replace_package(settings)
            sitemaps.follow_sitemaps(spider)

    async def handle(self, job: Job, fetch: Fetcher, options: DeltaFetchOptions) -> Response:
        # A crawl's unscheduled downloads reach no callback. So past this test, an unscheduled job is a Client's.
        if (self.context.in_crawl and not job.scheduled) or job.original.meta.get(REVISIT):
            return await fetch(job)
        callback = callback_of(job.original)
        if response := await self._fetch_or_skip(job, fetch, callback, options):
            return response
        if job.scheduled and options.pages == "leaves":
            self._listings.note_skip(callback, job)
        raise AlreadyScraped(f"{redact(job.original.url)} is already scraped")

    async def _fetch_or_skip(
        self, job: Job, fetch: Fetcher, callback: Callback, options: DeltaFetchOptions
    ) -> Response | None:
        request, compares = job.original, options.strategy == "skip_unchanged"
        key = self._keys.of(job, callback.name)
        redirects = redirects_of(request) or Redirects(key, permanent=True)
        keys = (key,) if redirects.first_key == key else (redirects.first_key, key)
        lastmod = sitemaps.lastmod_of(request) if options.lastmod else ""
        # When comparing, even a page that is never skipped needs its mark, which lists its last items.
        needs_mark = callback.may_skip is not False if compares else self._may_skip(job, callback, options)
        last = await self._find(keys if redirects.permanent else keys[:1]) if needs_mark else None
        # Asked again, since the first look-up loads the callbacks that earlier runs found to read listings.
        may_skip = last and self._allows_skip(last, options) and self._may_skip(job, callback, options)
        passed = changes.passed_digest(request, options.ignore_fields) if compares and job.scheduled else b""
        # If the request passes other data to its callback than last time, the same page may give other items.
        known = last if last and may_skip and (not compares or last.passed == passed) else None
        if known:
            changed = sitemaps.has_changed(lastmod, known)
            if changed is False or (changed is None and not compares):
                await self._update_mark(keys, known, lastmod)
                return None

        response = await self._fetch(job, fetch, redirects, known if compares else None)
        if response is None:
            await self._update_mark(keys, known, lastmod)
            return None
        if not _is_page(job, response):
            return response
        target = self._keys.page_at(request.url) if compares or len(keys) > 1 else b""
        mark, items = Mark(self.context.clock.wall(), True, target, lastmod=sitemaps.lastmod_digest(lastmod)), None
        if compares:
            digest = await changes.page_digest(request, response, by_text=not job.scheduled)
            validators = changes.validators_of(response)
            if known and digest and known.digest == digest:
                await self._update_mark(keys, known, lastmod, target=target, **validators)
                return None
            mark = mark._replace(digest=digest, passed=passed, **validators)
            items = changes.ItemComparison(last.items if last else b"", options.ignore_fields)
            if job.scheduled and last and may_skip and last.digest and not (last.items or last.passed):
                # A mark of format 1 knows only the text. While that is the same, the items count as given.
                items.all_given = last.digest == await changes.page_digest(request, response, by_text=True)
        if job.scheduled:
            self._pending[request] = _PendingMark(keys, mark, items)
        else:
            await self._marks.save(dict.fromkeys(keys, mark))
        return response

    def keeps_item(self, request: Request, item: Any) -> bool:
        pending = self._pending.get(request)
        if not (pending and pending.items) or pending.items.is_new(item):
            return True
        if spider := self.context.spider:
            spider.crawler.stats.inc_value("foxmw/unchanged_items")
        return False

    def visited(self, visit: Visit) -> None:
        callback = self._listings.learn(visit)
        if callback and self.options_at(origin_of(visit.request.url).host).pages == "leaves":
            self._listings.includes(callback)
        pending = self._pending.pop(visit.request, None)
        if pending and not visit.failed:
            items = pending.items.joined() if pending.items else b""
            mark = pending.mark._replace(leaf=visit.items > 0 and not visit.requests, items=items)
            for key in pending.keys:
                self._marks.add(key, mark)

    async def commit(self) -> None:
        await self._marks.commit()

    async def close(self) -> None:
        await self._marks.close()

    def _may_skip(self, job: Job, callback: Callback, options: DeltaFetchOptions) -> bool:
        if (asked := callback.may_skip) is None:
            asked = not job.scheduled or not is_from_user(job.original)
        return asked and not (options.pages == "leaves" and self._listings.includes(callback))

    def _allows_skip(self, mark: Mark, options: DeltaFetchOptions) -> bool:
        expired = options.strategy == "skip_recent" and self.context.clock.wall() - mark.time >= options.ttl
        return not expired and (mark.leaf or options.pages == "all")

    async def _find(self, keys: tuple[bytes, ...]) -> Mark | None:
        """The newest of their marks."""
        marks = [mark for key in keys if self._marks.has_marks and (mark := await self._marks.find(key))]
        return max(marks, key=lambda mark: mark.time, default=None)

    async def _fetch(self, job: Job, fetch: Fetcher, redirects: Redirects, known: Mark | None) -> Response | None:
        """Asks conditionally where that is safe, and gives None for a 304. Tells the next hop of the redirects."""
        request, conditions, status = job.request, {}, 0
        # The HTTP cache would store the 304, and give it to later requests in place of the page.
        cached = self._caching and not request.meta.get("dont_cache")
        if known and not cached and known.target == self._keys.page_at(request.url):
            conditions = changes.conditions_for(request, known)
            request.headers.update(conditions)
        try:
            response = await fetch(job)
            status = response.status
        finally:
            note_in_next_hop(job, redirects, status)
            # A spider may build its next request from this one.
            for name in conditions:
                request.headers.pop(name, None)
        return None if conditions and status == 304 and not job.follow_up else response

    async def _update_mark(self, keys: tuple[bytes, ...], mark: Mark | None, lastmod: str, **fields: Any) -> None:
        """Keeps a skipped page's new date and validators, which may save the next run the request or the body."""
        if lastmod:
            fields["lastmod"] = sitemaps.lastmod_digest(lastmod)
        if mark and fields and (fresh := mark._replace(**fields)) != mark:
            await self._marks.save(dict.fromkeys(keys, fresh))


def _is_page(job: Job, response: Response) -> bool:
    """Whether the response is what was asked for, and so may earn a mark."""
    if job.follow_up or job.fault or any(flag.startswith(BLOCKED) for flag in response.flags):
        return False
    if response.status == 200 and changes.has_body(job.original) and (not response.body or response.body.isspace()):
        return False
    return (job.scheduled or 200 <= response.status < 300) and not asks_to_sign_in(response.body)

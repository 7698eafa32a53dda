"""Folds a crawl's downloader middlewares, Scrapy's and foxmw's alike, into one fetcher."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.httpcache import HttpCacheMiddleware
from scrapy.downloadermiddlewares.redirect import MetaRefreshMiddleware, RedirectMiddleware
from scrapy.downloadermiddlewares.retry import RetryMiddleware
from scrapy.http import Response

from foxmw.chain import Chain, Middleware
from foxmw.crawler.hooks import Hook, HookedJob, Hooks, Shield
from foxmw.crawler.internals import DeferredCache, Downloads, disconnect
from foxmw.crawler.lineage import note_source
from foxmw.crawler.wire import LATE_SLOTS, Wire
from foxmw.driver import Driver
from foxmw.job import Job
from foxmw.middleware import Redirect, Retry


class Onion:
    def __init__(
        self, crawler: Crawler, driver: Driver, members: Mapping[object, Chain], retired: Mapping[str, type]
    ) -> None:
        """`members` maps foxmw's entries in DOWNLOADER_MIDDLEWARES to their layers.

        `retired` maps a layer's name to the stock class that it replaces.
        """
        self._crawler, self._driver, self._downloads = crawler, driver, Downloads(crawler)
        cache = crawler.get_downloader_middleware(HttpCacheMiddleware)
        self._cache = DeferredCache(cache) if cache else None
        names = {stock: name for name, stock in retired.items()}
        listed = [
            self._retire(each, names[type(each)]) if type(each) in names else each
            for each in self._downloads.middlewares
        ]
        self._fetch = self._arrange(listed, members).wrap(Wire(crawler, self._downloads, driver))
        self._downloads.take_over(self._download)

    def _retire(self, retired: object, name: str) -> Shield | None:
        disconnect(self._crawler, retired)
        for layer in self._driver.chain:
            if layer.name == name and hasattr(layer, "take_over"):
                layer.take_over(retired)
        redirect, retry = self._driver.chain.find(Redirect), self._driver.chain.find(Retry)
        if redirect and isinstance(retired, RedirectMiddleware):
            return Shield(partial(_is_redirected, redirect))
        if retry and isinstance(retired, RetryMiddleware):
            return Shield(partial(_is_retried, retry, retired.retry_http_codes))
        return None

    def _arrange(self, listed: Sequence[object], members: Mapping[object, Chain]) -> Chain:
        """Runs of Scrapy's middlewares become `Hooks`, and there is always one at each end."""
        ours = {id(member): chain for member, chain in members.items()}
        runs = [list(run) for _, run in groupby([None, *listed, None], key=lambda each: id(each) in ours)]
        outward: list[Middleware] = []
        hooks = None
        for run in reversed(runs):
            if id(run[0]) in ours:
                outward += [ours[id(member)] for member in reversed(run)]
            else:
                outward.append(hooks := Hooks(run, self._downloads, self._rerouted, hooks))
        return Chain(*reversed(outward))

    def _rerouted(self, hook: Hook, job: Job, request: Request, response: Response) -> None:
        """A meta refresh gets the header rules of a redirect."""
        if isinstance(getattr(hook, "__self__", None), MetaRefreshMiddleware) and (
            redirect := self._driver.chain.find(Redirect)
        ):
            redirect.prepare(job, request, response)

    async def _download(self, request: Request, scheduled: bool) -> Response | Request:
        if scheduled:
            return await self._attempt(request, scheduled=True)
        note_source(request)
        while isinstance(result := await self._attempt(request, scheduled=False), Request):
            self._downloads.note_unscheduled(request := result)
        return result

    async def _attempt(self, request: Request, *, scheduled: bool) -> Response | Request:
        job, had_slot, sound = None, "download_slot" in request.meta, False
        try:
            job = self._driver.job(request, scheduled=scheduled, cls=HookedJob)
            result = await self._driver.attempt(job, self._fetch)
            sound = not (job.fault or (isinstance(result, Request) and result.url == request.url))
            return result
        finally:
            self._driver.gate.reservations.release(request)
            if job and job.lane.slot and not had_slot:
                job.host.state[LATE_SLOTS] = True
            if job and self._cache:
                # The cache cannot delete, so it stores only what is not about to be asked for again.
                self._cache.settle(job.request, store=sound)


def _is_redirected(layer: Redirect, job: Job, outcome: Response | Exception) -> bool:
    return (
        isinstance(outcome, Response)
        and layer.follows(job, outcome)
        and layer.options_for(job.lane.host, job.lane.skip) is not None
    )


def _is_retried(layer: Retry, stock_statuses: set[int], job: Job, outcome: Response | Exception) -> bool:
    """A status that only foxmw retries, such as 403, stays in sight of the middlewares that handle it today."""
    return (not isinstance(outcome, Response) or outcome.status in stock_statuses) and layer.will_retry(job, outcome)

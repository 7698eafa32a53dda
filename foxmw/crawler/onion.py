"""Folds a crawl's downloader middlewares, Scrapy's and foxmw's alike, into one fetcher."""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.redirect import MetaRefreshMiddleware
from scrapy.http import Response

from foxmw.chain import Chain, Middleware
from foxmw.crawler.hooks import Hook, Hooks
from foxmw.crawler.internals import Downloads
from foxmw.crawler.lineage import note_source
from foxmw.crawler.wire import Wire
from foxmw.driver import Driver
from foxmw.hops import prepare_hop
from foxmw.job import Job
from foxmw.middleware import Redirect


class Onion:
    def __init__(
        self, crawler: Crawler, driver: Driver, members: Mapping[object, Chain], retired: Sequence[type]
    ) -> None:
        """`members` maps foxmw's entries in DOWNLOADER_MIDDLEWARES to their layers."""
        self._driver, self._downloads = driver, Downloads(crawler)
        self._answers: dict[Job, Response] = {}
        self._cache_stores: dict[Request, Callable[[], None]] = {}
        listed = [each for each in self._downloads.middlewares if type(each) not in retired]
        self._fetch = self._arrange(listed, members).wrap(Wire(crawler, self._downloads, driver))
        self._downloads.defer_cache_stores(self._cache_stores.__setitem__)
        self._downloads.take_over(self._download)

    def _arrange(self, listed: Sequence[object], members: Mapping[object, Chain]) -> Chain:
        """Runs of Scrapy's middlewares become `Hooks`, and there is always one at each end."""
        ours = {id(member): chain for member, chain in members.items()}
        runs = [list(run) for _, run in groupby([None, *listed, None], key=lambda each: id(each) in ours)]
        layers: list[Middleware] = []
        for run in runs:
            if id(run[0]) in ours:
                layers += [ours[id(member)] for member in run]
            else:
                layers.append(
                    Hooks(run, self._downloads, self._answers, self._rerouted, innermost=run is runs[-1])
                )
        return Chain(*layers)

    def _rerouted(self, hook: Hook, job: Job, request: Request, response: Response) -> None:
        """A meta refresh gets the header rules of a redirect."""
        if isinstance(getattr(hook, "__self__", None), MetaRefreshMiddleware) and (
            redirect := self._driver.chain.find(Redirect)
        ):
            options = redirect.options_for(job.lane.host) or redirect.options
            prepare_hop(job.request, request, response, options.keep_headers, self._driver.context.settings)

    async def _download(self, request: Request, scheduled: bool) -> Response | Request:
        if scheduled:
            return await self._attempt(request, scheduled=True)
        note_source(request)
        while isinstance(result := await self._attempt(request, scheduled=False), Request):
            self._downloads.note_unscheduled(request := result)
        return result

    async def _attempt(self, request: Request, *, scheduled: bool) -> Response | Request:
        job = None
        try:
            job = self._driver.job(request, scheduled=scheduled)
            result = await self._driver.attempt(job, self._fetch)
            # The cache cannot delete, so it stores only what is not about to be asked for again.
            asked_again = isinstance(result, Request) and result.url == request.url
            if self._cache_stores and job.request in self._cache_stores and not (job.fault or asked_again):
                self._cache_stores[job.request]()
            return result
        finally:
            self._driver.gate.forecast.drop_claim(request)
            if job:
                self._answers.pop(job, None)
                self._cache_stores.pop(job.request, None)

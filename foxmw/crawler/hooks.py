"""Joins a crawl's downloader middlewares, Scrapy's and foxmw's alike, into one fetcher.

Scrapy's three hooks do not nest: a returned Request skips the other response hooks, and an error in one skips the
exception hooks. A layer could then never be sure to release what it took. So foxmw calls the hooks itself.
"""

import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.redirect import MetaRefreshMiddleware
from scrapy.exceptions import CloseSpider, IgnoreRequest
from scrapy.http import Response
from scrapy.utils.defer import ensure_awaitable

from foxmw.chain import Chain, Middleware, overrides
from foxmw.compat import SKIP_DUPEFILTER, size_counter
from foxmw.crawler.seams import disconnect
from foxmw.driver import Driver
from foxmw.errors import NOT_SENT, Postponed, Skipped
from foxmw.job import Cause, Fetcher, FollowUp, Job
from foxmw.layer import Layer
from foxmw.urls import canonical

logger = logging.getLogger(__name__)

Hook = Callable[..., Any]
# A request that one of these ends is still to be fetched. A `process_exception` that answered it would lose its page.
_NOT_FAILURES = (CloseSpider, *NOT_SENT)


class CrawlJob(Job):
    """A job, with how far it has come among Scrapy's middlewares and handlers."""

    reached: "Hooks | None" = None
    """The innermost group of Scrapy's middlewares that it has entered."""
    outcome: Response | Exception | None = None
    """What a `process_request` gave or raised in place of a download. The layers see it as if it were one."""
    responded = False
    errors_are_final = False
    """Whether Scrapy would no longer offer an error to `process_exception`."""
    reused_connection = needs_new_connection = False
    """Kept for Scrapy's own handlers."""


@dataclass(frozen=True)
class Placeholder:
    """Stands where a replaced middleware stood, so that those before it still do not see what it dealt with."""

    hides: Callable[[Job, Response | Exception], bool]


class ChainAssembler:
    """Joins foxmw's layers and Scrapy's middlewares into one chain, and holds what its `Hooks` share."""

    def __init__(self, crawler: Crawler, driver: Driver, stand_ins: Mapping[Hook, Hook]) -> None:
        self._crawler, self._stand_ins = crawler, stand_ins
        self.count_size = size_counter(crawler.engine.downloader)
        self._chain, self._context = driver.chain, driver.context
        self.offers_response_errors = crawler.settings.getbool("DOWNLOADER_MIDDLEWARE_RESPONSE_EXCEPTIONS")
        self._answering: set[Hook] = set()

    def assemble(self, entries: Mapping[object, Chain], replaced: Mapping[type, str]) -> Chain:
        """`entries` maps foxmw's entries in DOWNLOADER_MIDDLEWARES to their layers. The others become `Hooks`.

        `replaced` maps each stock class that is left out to the name of the layer that does its work.
        """
        listed = self._crawler.engine.downloader.middleware.middlewares
        # The Nones put a group of hooks at each end, even if it is empty.
        padded = [
            None,
            *(self._replace(each, replaced[type(each)]) if type(each) in replaced else each for each in listed),
            None,
        ]
        ours = {id(entry): chain for entry, chain in entries.items()}
        groups = [list(group) for _, group in groupby(padded, key=lambda each: id(each) in ours)]
        outward: list[Middleware] = []
        hooks = None
        for group in reversed(groups):
            if id(group[0]) in ours:
                outward += [ours[id(entry)] for entry in reversed(group)]
            else:
                outward.append(hooks := Hooks(group, self, hooks))
        return Chain(*reversed(outward))

    def _replace(self, stock: object, layer_name: str) -> Placeholder | None:
        disconnect(self._crawler, stock)
        for layer in self._chain:
            if isinstance(layer, Layer) and layer.name == layer_name:
                layer.take_over(stock)
                return Placeholder(partial(layer.hides, stock=stock)) if overrides(layer, Layer.hides) else None
        return None

    def hook(self, middleware: object, name: str) -> Hook | None:
        method: Hook | None = getattr(middleware, name, None)
        spider = method and inspect.signature(method).parameters.get("spider")
        if method and spider and spider.default is spider.empty:
            return partial(method, spider=self._crawler.spider)
        return self._stand_ins.get(method, method) if inspect.ismethod(method) else method

    def note_answer(self, hook: Hook, request: Request, response: Response) -> None:
        """A `process_request` gave a response. Whether it downloaded that cannot be known, so it is only logged."""
        self.count_size(response, request)
        if hook not in self._answering and "cached" not in response.flags:
            self._answering.add(hook)
            logger.info(
                "%s answers requests by itself. If it downloads them, no limit and no check of addresses applies, "
                "as they would to a download handler.",
                _name(hook),
            )

    def note_redirect(self, hook: Hook, job: Job, request: Request, response: Response) -> None:
        """A `process_response` gave a request. If it is a meta refresh, it gets the header rules of a redirect."""
        if isinstance(getattr(hook, "__self__", None), MetaRefreshMiddleware):
            self._context.prepare_hop(job, request, response)


class Hooks(Middleware):
    """Runs neighbouring Scrapy middlewares as Scrapy would. A Request that one returns is the follow-up."""

    def __init__(self, middlewares: Sequence[object], assembler: ChainAssembler, inner: "Hooks | None") -> None:
        """`inner` is the next group of hooks, beyond foxmw's layers."""
        self._on_request = [hook for each in middlewares if (hook := assembler.hook(each, "process_request"))]
        self._on_response = _outward(middlewares, assembler, "process_response")
        self._on_exception = _outward(middlewares, assembler, "process_exception")
        self._assembler, self._inner = assembler, inner

    def wrap(self, fetch: Fetcher) -> Fetcher:
        async def hooked(job: Job) -> Response:
            assert isinstance(job, CrawlJob)
            job.end_edits()
            job.reached = self
            try:
                if job.outcome is None:
                    job.outcome = await self._process_request(job)
                if self._inner:
                    job.start_edits()
                    response = await fetch(job)
                elif isinstance(job.outcome, Exception):
                    raise job.outcome
                else:
                    response = job.outcome or await fetch(job)
            except Exception as error:
                job.outcome = None
                return await self._process_exception_in_all(job, error)
            return await self._process_response(job, response)

        return hooked

    async def _process_request(self, job: Job) -> Response | Exception | None:
        request = job.request
        for hook in self._on_request:
            try:
                if (result := hook(request=request)) is None or (result := await _awaited(hook, result)) is None:
                    continue
            except (IgnoreRequest, CloseSpider):
                raise  # At once, since a request that was turned down should not even cost a robots.txt.
            except Exception as error:
                return error
            if isinstance(result, Response):
                self._assembler.note_answer(hook, request, result)
                return result
            _follow(job, result, Postponed)
            raise Postponed
        return None

    async def _process_exception_in_all(self, job: CrawlJob, error: Exception) -> Response:
        """Scrapy shows an error to every middleware, also those that the request did not reach."""
        if self._inner and job.reached is self and not isinstance(error, Postponed | Skipped):
            job.reached = self._inner
            try:
                response = await self._inner._process_exception_in_all(job, error)
            except Exception as unhandled:
                return await self._process_exception_in_all(job, unhandled)
            return await self._process_response(job, response)
        response, resume = await self._process_exception(job, error, 0)
        if job.responded:
            return await self._process_response(job, response, resume)
        return await self._process_response_in_all(job, response)

    async def _process_response_in_all(self, job: CrawlJob, response: Response) -> Response:
        if self._inner:
            response = await self._inner._process_response_in_all(job, response)
        return await self._process_response(job, response)

    async def _process_response(self, job: CrawlJob, response: Response, resume: int = 0) -> Response:
        request = job.request
        job.responded, job.errors_are_final = True, not self._assembler.offers_response_errors
        for place, hook in self._on_response:
            if job.follow_up:
                break
            if place < resume:
                continue
            if isinstance(hook, Placeholder):
                if hook.hides(job, response):
                    break
                continue
            try:
                if (result := hook(request=request, response=response)) is response:
                    continue
                if (result := await _awaited(hook, result)) is None:
                    raise TypeError(f"Middleware {_name(hook)} must return Response or Request, got None")
            except Exception as error:
                response, resume = await self._process_exception(job, error, place + 1)
                continue
            if isinstance(result, Request):
                self._assembler.note_redirect(hook, job, _follow(job, result, None), response)
            elif result is not response:
                self._assembler.count_size(response := result, request)
        return response

    async def _process_exception(self, job: CrawlJob, error: Exception, start: int) -> tuple[Response, int]:
        """A response in place of the error, and the place after the middleware that gave it."""
        try:
            answered = job.follow_up and job.follow_up.error is type(error)
            if answered or job.errors_are_final or isinstance(error, _NOT_FAILURES):
                raise error
            # An error that one of these hooks raises goes to none of the others.
            job.follow_up, job.errors_are_final = None, True
            found = await self._first_replacement(job, error, start)
            job.errors_are_final = False
            if found is None:
                raise error
            return found
        finally:
            del error  # Its traceback holds this frame, and the cycle would keep a response alive.

    async def _first_replacement(self, job: Job, error: Exception, start: int) -> tuple[Response, int] | None:
        for place, hook in self._on_exception:
            if place < start:
                continue
            if isinstance(hook, Placeholder):
                if hook.hides(job, error):
                    break
            elif result := await _awaited(hook, hook(request=job.request, exception=error)):
                if isinstance(result, Request):
                    _follow(job, result, type(error))
                    break
                self._assembler.count_size(result, job.request)
                return result, place + 1
        return None


def _outward(
    middlewares: Sequence[object], assembler: ChainAssembler, name: str
) -> list[tuple[int, Hook | Placeholder]]:
    """The hooks of one kind from the inside out, each with its middleware's place."""
    found = (each if isinstance(each, Placeholder) else assembler.hook(each, name) for each in reversed(middlewares))
    hooks = [(place, hook) for place, hook in enumerate(found) if hook]
    while hooks and isinstance(hooks[-1][1], Placeholder):
        hooks.pop()
    return hooks


async def _awaited(hook: Hook, result: Any) -> Request | Response | None:
    # A Request is awaitable too, so it is told apart first.
    if result is not None and not isinstance(result, Request | Response):
        result = await ensure_awaitable(result)
    if result is not None and not isinstance(result, Request | Response):
        raise TypeError(f"Middleware {_name(hook)} must return None, Response or Request, got {type(result).__name__}")
    return result


def _follow(job: Job, request: Request, error: type[Exception] | None) -> Request:
    # Another spelling of the same page, such as the URL without its credentials, is not a duplicate of itself.
    if request.url != job.original.url and canonical(request.url) == canonical(job.original.url):
        request.meta[SKIP_DUPEFILTER] = True
    job.follow(FollowUp(job.without_edits(request), Cause.HOOK, error=error))
    return request


def _name(hook: Hook) -> str:
    return str(getattr(hook, "func", hook).__qualname__)

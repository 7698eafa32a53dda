"""Scrapy's three-hook middlewares, as one layer of the onion."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from scrapy import Request
from scrapy.exceptions import CloseSpider
from scrapy.http import Response
from scrapy.utils.defer import ensure_awaitable

from foxmw.chain import Middleware
from foxmw.crawler.internals import Downloads
from foxmw.errors import Postponed, Skipped
from foxmw.job import Cause, Fetcher, FollowUp, Job
from foxmw.urls import canonical

Hook = Callable[..., Any]


class HookedJob(Job):
    """A job, with how far it has come among Scrapy's middlewares."""

    reached: "Hooks | None" = None
    """The innermost run that it has entered."""
    answer: Response | None = None
    """From an outer `process_request`. It goes in and comes back out, as it would pass every `process_response`."""
    responded = False
    errors_are_final = False
    """Whether Scrapy would no longer offer an error to `process_exception`."""


@dataclass(frozen=True)
class Shield:
    """Stands where a retired middleware stood, so that those before it still do not see what it dealt with."""

    hides: Callable[[Job, Response | Exception], bool]


class Hooks(Middleware):
    """Runs neighbouring Scrapy middlewares as Scrapy would. A Request that one returns is the follow-up."""

    def __init__(
        self,
        middlewares: Sequence[object],
        downloads: Downloads,
        on_reroute: Callable[[Hook, Job, Request, Response], None],
        inner: "Hooks | None",
    ) -> None:
        """`inner` is the next run inward, beyond foxmw's layers."""
        self._on_request = [hook for each in middlewares if (hook := downloads.hook(each, "process_request"))]
        self._on_response = _outward(middlewares, downloads, "process_response")
        self._on_exception = _outward(middlewares, downloads, "process_exception")
        self._downloads, self._on_reroute, self._inner = downloads, on_reroute, inner

    def wrap(self, fetch: Fetcher) -> Fetcher:
        async def hooked(job: Job) -> Response:
            assert isinstance(job, HookedJob)
            job.end_edits()
            job.reached = self
            try:
                job.answer = job.answer or await self._requested(job)
                if self._inner:
                    job.start_edits()
                    response = await fetch(job)
                else:
                    response = job.answer or await fetch(job)
            except Exception as error:
                return await self._rescue(job, error)
            return await self._responded(job, response)

        return hooked

    async def _requested(self, job: Job) -> Response | None:
        request = job.request
        for hook in self._on_request:
            if (result := hook(request=request)) is None or (result := await _settled(hook, result)) is None:
                continue
            if isinstance(result, Response):
                self._downloads.count_size(result, request)
                return result
            _follow(job, result, Postponed)
            raise Postponed
        return None

    async def _rescue(self, job: HookedJob, error: Exception) -> Response:
        """Scrapy shows an error to every middleware, also those that the request did not reach."""
        if self._inner and job.reached is self and not isinstance(error, Postponed | Skipped):
            job.reached = self._inner
            try:
                response = await self._inner._rescue(job, error)
            except Exception as unhandled:
                return await self._rescue(job, unhandled)
            return await self._responded(job, response)
        response, resume = await self._recover(job, error, 0)
        if job.responded:
            return await self._responded(job, response, resume)
        return await self._responded_by_all(job, response)

    async def _responded_by_all(self, job: HookedJob, response: Response) -> Response:
        if self._inner:
            response = await self._inner._responded_by_all(job, response)
        return await self._responded(job, response)

    async def _responded(self, job: HookedJob, response: Response, resume: int = 0) -> Response:
        request = job.request
        job.responded, job.errors_are_final = True, not self._downloads.response_exceptions
        for place, hook in self._on_response:
            if job.follow_up:
                break
            if place < resume:
                continue
            if isinstance(hook, Shield):
                if hook.hides(job, response):
                    break
                continue
            try:
                if (result := hook(request=request, response=response)) is response:
                    continue
                if (result := await _settled(hook, result)) is None:
                    raise TypeError(f"Middleware {_name(hook)} must return Response or Request, got None")
            except Exception as error:
                response, resume = await self._recover(job, error, place + 1)
                continue
            if isinstance(result, Request):
                self._on_reroute(hook, job, _follow(job, result, None), response)
            elif result is not response:
                self._downloads.count_size(response := result, request)
        return response

    async def _recover(self, job: HookedJob, error: Exception, start: int) -> tuple[Response, int]:
        """A response in place of the error, and the place after the middleware that gave it."""
        try:
            answered = job.follow_up and job.follow_up.error is type(error)
            if answered or job.errors_are_final or isinstance(error, CloseSpider):
                raise error
            # An error that one of these hooks raises goes to none of the others.
            job.follow_up, job.errors_are_final = None, True
            found = await self._first_answer(job, error, start)
            job.errors_are_final = False
            if found is None:
                raise error
            return found
        finally:
            del error  # Its traceback holds this frame, and the cycle would keep a response alive.

    async def _first_answer(self, job: Job, error: Exception, start: int) -> tuple[Response, int] | None:
        for place, hook in self._on_exception:
            if place < start:
                continue
            if isinstance(hook, Shield):
                if hook.hides(job, error):
                    break
            elif result := await _settled(hook, hook(request=job.request, exception=error)):
                if isinstance(result, Request):
                    _follow(job, result, type(error))
                    break
                self._downloads.count_size(result, job.request)
                return result, place + 1
        return None


def _outward(middlewares: Sequence[object], downloads: Downloads, name: str) -> list[tuple[int, Hook | Shield]]:
    """The hooks of one kind from the inside out, each with its middleware's place."""
    found = (each if isinstance(each, Shield) else downloads.hook(each, name) for each in reversed(middlewares))
    hooks = [(place, hook) for place, hook in enumerate(found) if hook]
    while hooks and isinstance(hooks[-1][1], Shield):
        hooks.pop()
    return hooks


async def _settled(hook: Hook, result: Any) -> Request | Response | None:
    # A Request is awaitable too, so it is told apart first.
    if result is not None and not isinstance(result, Request | Response):
        result = await ensure_awaitable(result)
    if result is not None and not isinstance(result, Request | Response):
        raise TypeError(f"Middleware {_name(hook)} must return None, Response or Request, got {type(result).__name__}")
    return result


def _follow(job: Job, request: Request, error: type[Exception] | None) -> Request:
    # Another spelling of the same page, such as the URL without its credentials, is not a duplicate of itself.
    if request.url != job.original.url and canonical(request.url) == canonical(job.original.url):
        request.meta["skip_dupefilter_once"] = True
    job.follow(FollowUp(job.without_edits(request), Cause.HOOK, error=error))
    return request


def _name(hook: Hook) -> str:
    return str(getattr(hook, "func", hook).__qualname__)

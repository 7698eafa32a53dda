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
from foxmw.errors import Postponed
from foxmw.identity import request_key
from foxmw.job import Cause, Fetcher, FollowUp, Job

Hook = Callable[..., Any]


@dataclass(frozen=True)
class Shield:
    """Stands where a retired middleware stood, so that those before it still do not see what it dealt with."""

    hides: Callable[[Job, Response | Exception], bool]


class Hooks(Middleware):
    """Runs neighbouring Scrapy middlewares as Scrapy would. A Request that one returns is the follow-up.

    `answers` is shared by all the `Hooks` of a crawl. A response from an outer `process_request` is left there,
    and comes back out from the innermost, since in Scrapy it would pass every `process_response`.
    """

    def __init__(
        self,
        middlewares: Sequence[object],
        downloads: Downloads,
        answers: dict[Job, Response],
        on_reroute: Callable[[Hook, Job, Request, Response], None],
        *,
        innermost: bool,
    ) -> None:
        self._on_request = [hook for each in middlewares if (hook := downloads.hook(each, "process_request"))]
        self._on_response = _outward(middlewares, downloads, "process_response")
        self._on_exception = _outward(middlewares, downloads, "process_exception")
        self._downloads, self._answers, self._on_reroute, self._innermost = (
            downloads,
            answers,
            on_reroute,
            innermost,
        )

    def wrap(self, fetch: Fetcher) -> Fetcher:
        async def hooked(job: Job) -> Response:
            job.end_edits()
            try:
                response = self._answers.get(job) or await self._requested(job)
                if response is None or not self._innermost:
                    if response is not None:
                        self._answers[job] = response
                    if not self._innermost:
                        job.start_edits()
                    response = await fetch(job)
            except Exception as error:
                response, _ = await self._recover(job, error, 0)
            return await self._responded(job, response) if self._on_response else response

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

    async def _responded(self, job: Job, response: Response) -> Response:
        request, resume = job.request, 0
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
                if not self._downloads.response_exceptions:
                    raise
                response, resume = await self._recover(job, error, place + 1)
                continue
            if isinstance(result, Request):
                self._on_reroute(hook, job, _follow(job, result, None), response)
            elif result is not response:
                self._downloads.count_size(response := result, request)
        return response

    async def _recover(self, job: Job, error: Exception, start: int) -> tuple[Response, int]:
        """A response in place of the error, and the place after the middleware that gave it."""
        try:
            if isinstance(error, CloseSpider) or (job.follow_up and job.follow_up.error is type(error)):
                raise error
            job.follow_up = None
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
            raise error
        finally:
            del error  # Its traceback holds this frame, and the cycle would keep a response alive.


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
    if request.url != job.original.url and request_key(request) == request_key(job.original):
        request.meta["skip_dupefilter_once"] = True
    job.follow(FollowUp(job.without_edits(request), Cause.HOOK, error=error))
    return request


def _name(hook: Hook) -> str:
    return str(getattr(hook, "func", hook).__qualname__)

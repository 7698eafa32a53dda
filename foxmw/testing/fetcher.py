"""A fetcher that answers from a script."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from scrapy import Request
from scrapy.http import Headers, Response
from scrapy.responsetypes import responsetypes

from foxmw.job import Job
from foxmw.urls import split


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes
    headers: Headers
    delay: float


Step = Reply | Exception | Callable[[Request], "Reply | Exception"]
Steps = Step | list[Step]


def reply(status: int = 200, body: str | bytes = "<p>A page.</p>", headers: Any = None, delay: float = 0.0) -> Reply:
    """A response that arrives after `delay` seconds. It is HTML unless `headers` say otherwise."""
    headers = Headers(headers)
    headers.setdefault("Content-Type", "text/html; charset=utf-8")
    return Reply(status, body.encode() if isinstance(body, str) else body, headers, delay)


def _listed(steps: Steps) -> list[Step]:
    return [*steps] if isinstance(steps, list) else [steps]


class ScriptedFetcher:
    """Answers by URL, else by path, else with `default`.

    A step is a `reply(...)`, an error to raise, or a function of the request that gives one.
    A list gives its steps in turn and repeats the last.
    """

    def __init__(self, script: Mapping[str, Steps] | None = None, default: Steps | None = None) -> None:
        self._script = {key: _listed(steps) for key, steps in (script or {}).items()}
        self._default = _listed(default or reply())
        self.requests: list[Request] = []
        self.times: list[float] = []
        """When each request arrived, by the event loop's clock."""

    @property
    def urls(self) -> list[str]:
        return [request.url for request in self.requests]

    async def __call__(self, job: Job) -> Response:
        request = job.request
        self.requests.append(request)
        self.times.append(asyncio.get_running_loop().time())
        path = split(request.url)[1].partition("#")[0].partition("?")[0]
        steps = self._script.get(request.url) or self._script.get(path) or self._default
        step = steps.pop(0) if len(steps) > 1 else steps[0]
        answer = step(request) if callable(step) else step
        if isinstance(answer, Exception):
            raise answer
        await asyncio.sleep(answer.delay)
        response_class = responsetypes.from_args(answer.headers, request.url, body=answer.body)
        return response_class(request.url, status=answer.status, headers=answer.headers, body=answer.body)

"""The one contract: a middleware wraps a fetcher. A chain is a middleware made of others."""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, Self

from scrapy import Request
from scrapy.http import Response
from scrapy.utils.misc import load_object

from foxmw.context import Context, Visit
from foxmw.errors import ConfigError, Skipped
from foxmw.job import Fetcher, Job

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

MiddlewareFunction = Callable[[Job, Fetcher], Awaitable[Response]]


class Middleware:
    """Override `wrap`. The other methods are optional."""

    @property
    def name(self) -> str:
        """What the log, `before` and `after` call this middleware."""
        return type(self).__name__

    def wrap(self, fetch: Fetcher) -> Fetcher:
        """Returns a fetcher that does this middleware's work around `fetch`. Called once, after `open`."""
        raise NotImplementedError

    def open(self, context: Context) -> None:
        """Called once at the start, perhaps outside the event loop. An error here stops the start."""

    async def close(self) -> None:
        """Called once at the end."""

    def screen(self, request: Request) -> type[Skipped] | None:
        """A cheap check before the request is queued, or a Client sends it. Returns the reason to skip it."""
        return None

    def keeps_item(self, request: Request, item: Any) -> bool:
        """In a crawl, whether an item of the request's callback goes on to the spider middlewares and pipelines."""
        return True

    def visited(self, visit: Visit) -> None:
        """In a crawl, called when a response's callback and its items are done."""

    async def commit(self) -> None:
        """Called when all that was scraped so far is safely stored: before `close`, and with JOBDIR every second."""

    @classmethod
    def from_crawler(cls, crawler: "Crawler") -> Self:
        """Scrapy calls this on a class listed in DOWNLOADER_MIDDLEWARES."""
        # By path, as Scrapy loads any component: the crawl's side of foxmw is built on this module.
        joined: Self = load_object("foxmw.crawler.runtime.Runtime").of(crawler).join(cls)
        return joined


class FunctionMiddleware(Middleware):
    """A plain `async def f(job, fetch)`."""

    def __init__(self, function: MiddlewareFunction) -> None:
        self.function = function

    @property
    def name(self) -> str:
        return str(getattr(getattr(self.function, "func", self.function), "__name__", "function"))

    def wrap(self, fetch: Fetcher) -> Fetcher:
        return lambda job: self.function(job, fetch)


def overrides(middleware: Middleware, method: Callable[..., Any]) -> bool:
    """Whether the middleware has its own version of a base class's method. Only then is it worth a call."""
    return getattr(type(middleware), method.__name__) is not method


def as_middleware(candidate: Middleware | MiddlewareFunction) -> Middleware:
    if isinstance(candidate, Middleware):
        if not overrides(candidate, Middleware.wrap):
            raise ConfigError(f"{type(candidate).__name__} must define wrap(fetch)")
        return candidate
    if inspect.isclass(candidate) or not callable(candidate):
        raise ConfigError(f"Expected a Middleware instance or an `async def f(job, fetch)`, not {candidate!r}")
    return FunctionMiddleware(candidate)


class Chain(Middleware):
    """Middlewares in order, the first outermost."""

    def __init__(self, *middlewares: Middleware | MiddlewareFunction) -> None:
        self.middlewares: list[Middleware] = []
        for middleware in map(as_middleware, middlewares):
            self.middlewares += middleware if isinstance(middleware, Chain) else [middleware]

    def __iter__(self) -> Iterator[Middleware]:
        return iter(self.middlewares)

    def __repr__(self) -> str:
        return f"Chain({', '.join(middleware.name for middleware in self)})"

    def wrap(self, fetch: Fetcher) -> Fetcher:
        for middleware in reversed(self.middlewares):
            fetch = middleware.wrap(fetch)
        return fetch

    def open(self, context: Context) -> None:
        for middleware in self:
            middleware.open(context)

    async def commit(self) -> None:
        for middleware in self:
            await middleware.commit()

    async def close(self) -> None:
        # One failure may not keep the others from saving their state.
        async with AsyncExitStack() as stack:
            for middleware in self:
                stack.push_async_callback(middleware.close)

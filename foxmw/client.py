"""The chain outside a crawl."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from random import Random
from typing import Any, Self

from scrapy import Request
from scrapy.http import Response
from scrapy.settings import Settings

from foxmw.builder import build_chain, load_config
from foxmw.chain import Chain, Middleware, MiddlewareFunction
from foxmw.clock import Clock
from foxmw.compat import SKIP_DUPEFILTER, exact_copy
from foxmw.config.schema import Config
from foxmw.driver import Driver
from foxmw.errors import Duplicate
from foxmw.events import Events, Listener
from foxmw.job import Fetcher, Job
from foxmw.monitor.reporter import Reporter
from foxmw.transport import WebFetcher
from foxmw.urls import redact


class Client:
    """Runs a chain around foxmw's own fetcher, or yours. Use it with `async with`.

    With no chain, it runs the one that `config` describes. `name` is what its cookies and marks are stored under.
    """

    def __init__(
        self,
        chain: Middleware | MiddlewareFunction | None = None,
        fetcher: Fetcher | None = None,
        *,
        config: Config | None = None,
        name: str = "client",
        clock: Clock | None = None,
        random: Random | None = None,
    ) -> None:
        self.config = config or load_config({})
        self.chain = build_chain(self.config) if chain is None else Chain(chain)
        self._fetcher, self._name, self._clock, self._random = fetcher, name, clock, random
        self._events = Events()
        self._reload: Callable[[], Config] | None = None
        self._running: tuple[Driver, Fetcher] | None = None
        self._cleanup = AsyncExitStack()

    @classmethod
    def from_config(
        cls, source: str | Path | Mapping[str, Any], fetcher: Fetcher | None = None, **options: Any
    ) -> Self:
        """Builds the chain from a YAML file, whose edits it follows, or from a dict of the same shape."""
        load = partial(load_config, source, spider=options.get("name"))
        client = cls(None, fetcher, config=load(), **options)
        client._reload = load
        return client

    def on(self, kind: str, listener: Listener) -> None:
        """Calls `listener(event)` for each event of a kind, such as "response" or "retry-after"."""
        self._events.on(kind, listener)

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as cleanup:
            fetcher = self._fetcher
            if fetcher is None:
                fetcher = await asyncio.to_thread(WebFetcher, self.config.client)
                cleanup.push_async_callback(fetcher.close)
            driver = await asyncio.to_thread(
                Driver,
                self.config,
                settings=Settings(),
                name=self._name,
                send=self._send,
                events=self._events,
                clock=self._clock,
                random=self._random,
            )
            cleanup.push_async_callback(driver.close, commit=True)
            await asyncio.to_thread(driver.add, self.chain)
            reporter = await asyncio.to_thread(Reporter, driver.context)
            reporter.start()
            cleanup.push_async_callback(reporter.close, "finished")
            if self._reload:
                driver.watch(self._reload)
            self._running = driver, self.chain.wrap(driver.gate.wrap(fetcher))
            self._cleanup = cleanup.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._running = None
        await self._cleanup.aclose()

    async def fetch(self, request: str | Request) -> Response:
        """The response that a request ends in, after its redirects and retries.

        Raises a `FoxmwError` for a refusal, a skip, a block or a status that has no retry left,
        and the fetcher's last error if the network kept failing.
        """
        request = Request(request, dont_filter=True) if isinstance(request, str) else exact_copy(request)
        response, job = await self._follow(request, screened=True)
        if job.fault:
            raise job.fault
        return response

    async def _send(self, request: Request) -> Response:
        return (await self._follow(request, screened=False))[0]

    async def _follow(self, request: Request, *, screened: bool) -> tuple[Response, Job]:
        if self._running is None:
            raise RuntimeError("The Client is not open: use it as `async with Client(...) as client:`")
        driver, fetch = self._running
        while True:
            job = driver.job(request)
            if screened:
                _screen(driver, job)
            request.headers.setdefault(b"User-Agent", self.config.client.user_agent)
            job.start_edits()
            result = await driver.attempt(job, fetch)
            if isinstance(result, Response):
                return result, job
            request = result


def _screen(driver: Driver, job: Job) -> None:
    """Runs the checks that a crawl runs before it queues a request, and raises what the crawl would count."""
    request = job.request
    exempt = request.meta.pop(SKIP_DUPEFILTER, False)  # In a crawl, Scrapy's scheduler reads this key.
    if skip := driver.screen(request) or (Duplicate if driver.is_duplicate(request) and not exempt else None):
        driver.events.about(job, "skip", reason=skip.kind)
        raise skip(f"Skipped {redact(request.url)} ({skip.kind})")

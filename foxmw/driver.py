"""Sends requests through a chain. A crawl and a `Client` each own one driver."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from random import Random
from typing import Any

from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings

from foxmw.builder import built_in_layers
from foxmw.chain import Chain, Middleware, overrides
from foxmw.clock import Clock
from foxmw.config.problems import problem, suggestion
from foxmw.config.schema import Config
from foxmw.config.watch import watch
from foxmw.context import Context
from foxmw.errors import NOT_SENT, Skipped, classify
from foxmw.events import Events
from foxmw.job import Cause, Fetcher, FollowUp, Job
from foxmw.layer import Layer
from foxmw.meta import NOT_BEFORE, SOURCE, source_of
from foxmw.pacing.gate import Gate
from foxmw.pacing.limiter import open_limiter
from foxmw.tasks import Tasks
from foxmw.urls import origin_of

logger = logging.getLogger(__name__)


class Driver:
    """The constructor blocks, since it checks the limiter's health."""

    def __init__(
        self,
        config: Config,
        *,
        settings: BaseSettings,
        name: str,
        send: Callable[[Request], Awaitable[Response]],
        events: Events,
        in_crawl: bool = False,
        jobdir: Path | None = None,
        clock: Clock | None = None,
        random: Random | None = None,
    ) -> None:
        clock, random = clock or Clock(), random or Random()
        self.context = Context(config, settings, name, in_crawl, jobdir, clock, random, events, send)
        self.gate = Gate(open_limiter(config, clock, events), self.context)
        self.context.hold, self.context.pause_of = self.gate.hold, self.gate.pause_of
        self.events, self.hosts = events, self.gate.hosts
        self.chain = Chain()
        self.on_edit: list[Callable[[], None]] = []
        self._tasks = Tasks()
        self._layers: list[Layer[Any]] = []
        self._skippable: dict[str, None] = {}
        self.screening: list[Middleware] = []
        """The middlewares that override `screen`."""
        # A layer that is off still shares its options. Those of a layer in the chain replace them later.
        for layer in built_in_layers(config):
            self._add_layer(layer)

    def add(self, chain: Chain) -> None:
        """Opens middlewares. Those that opened are closed with the driver, even if a later one fails."""
        for middleware in chain:
            if isinstance(middleware, Layer):
                self._add_layer(middleware)
            middleware.open(self.context)
            self.chain.middlewares.append(middleware)
            if overrides(middleware, Middleware.screen):
                self.screening.append(middleware)

    def _add_layer(self, layer: Layer[Any]) -> None:
        layer.share(self.context)
        self._layers.append(layer)
        if layer.skippable:
            self._skippable[layer.name] = None
        if layer.pages_only and layer.name not in self.context.page_layers:
            self.context.page_layers += (layer.name,)

    def watch(self, load: Callable[[], Config]) -> None:
        """Follows edits of the config's file, if it has one."""
        if self.context.config.file:
            self._tasks.spawn(watch(self.context.config, load, self.reconfigure))

    async def reconfigure(self, config: Config) -> None:
        # With thousands of domains this takes too long for the event loop.
        for layer, edited in await asyncio.to_thread(self._rebuild, config):
            layer.options, layer.domains = edited.options, edited.domains
        self.context.config = config
        await self.gate.reconfigure()
        for notify in self.on_edit:
            notify()

    def _rebuild(self, config: Config) -> list[tuple[Layer[Any], Layer[Any]]]:
        """Each layer that follows the config, beside one with the edited options. No edit can add to the chain."""
        _ = config.by_domain  # Built on first use.
        pairs = [(layer, layer.rebuild(config)) for layer in self._layers if layer.rebuild]
        switched_on = {layer.name for layer, edited in pairs if edited.enabled and not layer.enabled}
        late = sorted(switched_on - {each.name for each in self.chain})
        listed = [each.target for each in self.context.config.middleware.custom]
        late += [str(each.target) for each in config.middleware.custom if each.target not in listed]
        if late:
            logger.warning("The edit switches on %s, which needs a restart.", ", ".join(late))
        return pairs

    async def close(self, *, commit: bool) -> None:
        """`commit` says that all scraped items are stored, so the layers may record their pages as done."""
        self.gate.interrupt()
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self.gate.close)
            stack.push_async_callback(self.chain.close)
            await self._tasks.cancel()
            if commit:
                await self.chain.commit()

    def job(self, request: Request, *, scheduled: bool = False, cls: type[Job] = Job) -> Job:
        origin = origin_of(request.url)
        job = cls(request, origin, self.hosts[origin.host], scheduled=scheduled)
        for name in job.meta.skip:
            if name not in self._skippable:
                names = list(self._skippable)
                raise problem('meta["foxmw"]', ("skip",), f"expected {', '.join(names)}{suggestion(name, names)}")
        return job

    def screen(self, request: Request) -> type[Skipped] | None:
        """The first reason that a middleware gives to skip a request."""
        for middleware in self.screening:
            if skip := middleware.screen(request):
                return skip
        return None

    def is_duplicate(self, request: Request) -> bool:
        """Records the request, and says whether its page had been asked for."""
        return not self.context.seen.admit(request)

    async def attempt(self, job: Job, fetch: Fetcher) -> Response | Request:
        """Runs one attempt, to its response or its follow-up."""
        job.host.users += 1
        try:
            # Before the chain, so that the layers judge the request as things stand when it is due.
            if NOT_BEFORE in job.request.meta:
                await self.gate.wait_until_due(job)
            response = await fetch(job)
            if job.follow_up and job.follow_up.delay:
                self.gate.check_hold(job)
        except Exception as error:
            if job.scheduled and isinstance(error, NOT_SENT):
                return job.again()
            if job.follow_up and job.follow_up.error is type(error):
                return self.follow(job, job.follow_up)
            if isinstance(error, Skipped):
                self.events.about(job, "skip", reason=error.kind)
            elif not job.is_robots:
                self.events.about(job, "failed", reason=classify(error), detail=str(error) or type(error).__name__)
            raise
        finally:
            job.host.users -= 1
            if job.give_up and not job.follow_up:
                job.give_up()
            job.give_up = None  # It refers to the job, and the cycle would keep both alive.
        if job.follow_up:
            return self.follow(job, job.follow_up, response.status)
        if response.request is None:
            response.request = job.request
        if not job.is_robots:
            self.events.about(job, "done", status=response.status, reason=job.fault.kind if job.fault else "")
        return response

    def follow(self, job: Job, follow_up: FollowUp, status: int = 0) -> Request:
        """The follow-up's request, ready to be sent in."""
        request, source = follow_up.request, source_of(job.original)
        if status and request.url != job.original.url:
            # A response chose this URL, so the user did not name it and no local file led to it.
            source = "hop" if source in ("user", "hop") else "page"
        request.meta[SOURCE] = source
        if follow_up.delay:
            now = self.context.clock.wall()
            request.meta[NOT_BEFORE] = (now, now + follow_up.delay)
            self.gate.long_waits.log(job.sender, "backoff", follow_up.delay)
        if follow_up.cause in (Cause.RETRY, Cause.BLOCK):
            self.events.about(job, "retry", status=status, seconds=follow_up.delay, reason=follow_up.reason)
        elif follow_up.cause is Cause.REDIRECT:
            self.events.about(job, "redirect", status=status, detail=request.url)
        return request

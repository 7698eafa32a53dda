"""foxmw's life in one crawl: it joins, installs itself, and closes."""

import asyncio
import logging
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from scrapy import Request, signals
from scrapy.core.scheduler import Scheduler
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.pqueues import DownloaderAwarePriorityQueue
from scrapy.utils.asyncio import is_asyncio_available
from scrapy.utils.misc import load_object
from scrapy.utils.request import RequestFingerprinter

from foxmw.builder import build_chain, build_layer
from foxmw.chain import Chain, Middleware
from foxmw.config.components import STOCK, has_whole_chain, listed_layers
from foxmw.config.describe import differences
from foxmw.config.load import load_config
from foxmw.crawler import stats
from foxmw.crawler.callbacks import Callbacks
from foxmw.crawler.holds import load_holds, save_holds
from foxmw.crawler.internals import Engine, check_version, prefer, remember_links
from foxmw.crawler.onion import Onion
from foxmw.crawler.robots_signals import RobotsSignals
from foxmw.crawler.screens import Screens
from foxmw.crawler.storage import Storage
from foxmw.driver import Driver
from foxmw.errors import ConfigError, LimiterUnavailable, StateError
from foxmw.events import Event, Events
from foxmw.middleware import AutoThrottle, Concurrency, DeltaFetch, RateLimit, RobotsTxt
from foxmw.middleware.layer import Layer
from foxmw.monitor.reporter import Reporter

logger = logging.getLogger("foxmw")

M = TypeVar("M", bound=Middleware)
# The gate replaces Scrapy's slots, so their work is done even when only other layers are listed.
SLOT_LAYERS: tuple[type[Layer[Any]], ...] = (Concurrency, RateLimit, AutoThrottle)


class Runtime:
    """Built while Scrapy builds its middlewares, the one time when an error ends the process with a failure."""

    @classmethod
    def of(cls, crawler: Crawler) -> "Runtime":
        if "foxmw" not in vars(crawler):
            vars(crawler)["foxmw"] = cls(crawler)
        runtime: Runtime = vars(crawler)["foxmw"]
        return runtime

    def __init__(self, crawler: Crawler) -> None:
        check_version()
        if not is_asyncio_available():
            raise ConfigError("foxmw needs Scrapy's default asyncio reactor, or none: remove TWISTED_REACTOR.")
        self._crawler, settings = crawler, crawler.settings
        self._singles, self._has_chain = listed_layers(settings), has_whole_chain(settings)
        name = (crawler.spider or crawler.spidercls).name
        load = partial(load_config, settings=settings, spider=name, spidercls=crawler.spidercls, enable=self._singles)
        self._config = load()
        self._reload = partial(load, self._config.file)
        self._left_to_scrapy = set(self._config.use_scrapy) - self._singles
        jobdir = Path(settings["JOBDIR"], "foxmw") if settings["JOBDIR"] else None
        if jobdir:
            jobdir.mkdir(parents=True, exist_ok=True)
        self.driver = Driver(
            self._config,
            settings=settings,
            name=name,
            send=self._send,
            events=Events(),
            in_crawl=True,
            jobdir=jobdir,
        )
        context = self.driver.context
        context.spider = crawler.spider
        if type(crawler.request_fingerprinter) is not RequestFingerprinter:
            context.fingerprint = crawler.request_fingerprinter.fingerprint
        if jobdir:
            load_holds(jobdir / "holds.json", self.driver)
        self._members: dict[object, Chain] = {}
        self._engine: Engine | None = None
        self._reporter = Reporter(context, lambda: self._engine.queued() if self._engine else 0)
        stats.connect(crawler, context.events)
        context.events.on("degraded", self._degraded)
        self._choose_scheduling()
        crawler.signals.connect(self.install, signals.spider_opened)
        crawler.signals.connect(self._reporter.start, signals.engine_started)

    def _choose_scheduling(self) -> None:
        """Puts in the host-aware queue and Dedup, unless the project chose its own."""
        settings = self._crawler.settings
        # A job that Scrapy began remembers its pages by Scrapy's fingerprints.
        if settings["JOBDIR"] and Path(settings["JOBDIR"], "requests.seen").exists():
            self._left_to_scrapy.add("dedup")
        if "dedup" in self._config.use_scrapy and "dedup" in self._singles:
            raise ConfigError("foxmw's Dedup cannot run beside the project's own SCHEDULER or DUPEFILTER_CLASS.")
        if self._replaces("dedup"):
            prefer(settings, "DUPEFILTER_CLASS", "foxmw.crawler.dupefilter.DupeFilter")
        scheduler, queue = (
            load_object(settings["SCHEDULER"]),
            load_object(settings["SCHEDULER_PRIORITY_QUEUE"]),
        )
        if scheduler is Scheduler and queue is DownloaderAwarePriorityQueue:
            prefer(settings, "SCHEDULER_PRIORITY_QUEUE", "foxmw.crawler.queue.HostQueue")

    def _replaces(self, section: str) -> bool:
        return section not in self._left_to_scrapy and (self._has_chain or section in self._singles)

    def join_chain(self, member: object) -> None:
        self._add(member, build_chain(self._config, without=self._left_to_scrapy | self._singles))

    def join(self, cls: type[M]) -> M:
        """Adds a middleware that is listed singly."""
        middleware = cast(M, build_layer(cls, self._config)) if issubclass(cls, Layer) else cls()
        if self._has_chain or self._members:
            self._add(middleware, Chain(middleware))
        else:
            implied = (build_layer(each, self._config) for each in SLOT_LAYERS if each.section not in self._singles)
            self._add(middleware, Chain(*(layer for layer in implied if layer.enabled), middleware))
        return middleware

    def _add(self, member: object, chain: Chain) -> None:
        self.driver.add(chain)
        self._members[member] = chain

    def install(self) -> Engine:
        """Takes over the engine's steps. The first of several hooks to run, as the spider opens, calls this."""
        if self._engine:
            return self._engine
        crawler, driver = self._crawler, self.driver
        self._engine = engine = Engine(crawler)
        driver.context.spider = crawler.spider
        retired = {section: load_object(path) for section, (_, path) in STOCK.items() if self._replaces(section)}
        Onion(crawler, driver, self._members, retired)
        self.screens = Screens(crawler, engine, driver, limits_depth="depth_limit" in retired)
        Callbacks(crawler, engine, self.screens, driver.chain)
        Storage(crawler, engine, self._close)
        if robots := driver.chain.find(RobotsTxt):
            RobotsSignals(crawler, robots)
        remember_links()
        engine.before_closing(driver.gate.drain)
        driver.watch(self._reload)
        self._introduce()
        return engine

    def _introduce(self) -> None:
        running = [each.name for each in self.driver.chain if not isinstance(each, Layer) or each.enabled]
        lines = [f"Chain: {' > '.join(running)}"]
        if replaced := [path.rpartition(".")[2] for section, (_, path) in STOCK.items() if self._replaces(section)]:
            lines.append(f"In place of Scrapy's {', '.join(replaced)}")
        if self._has_chain:
            lines += differences(self._config, self._crawler.settings)
        logger.info("%s", "\n  ".join(lines), extra={"spider": self._crawler.spider})

    async def _send(self, request: Request) -> Response:
        return await self._crawler.engine.download_async(request)

    def _degraded(self, event: Event) -> None:
        if event.reason == "gave_up":
            self.driver.gate.interrupt()
            closing = self._crawler.engine.close_spider_async(reason=LimiterUnavailable.kind, error=True)
            self._closing = asyncio.create_task(closing)

    async def _close(self, reason: str, safe: bool) -> None:
        if not safe and self.driver.chain.find(DeltaFetch):
            logger.warning("A pipeline or a feed failed, so this run's pages do not count as scraped.")
        try:
            await self.driver.close(commit=safe)
            if jobdir := self.driver.context.jobdir:
                await asyncio.to_thread(save_holds, jobdir / "holds.json", self.driver)
        except StateError as error:
            logger.error("%s", error)
        finally:
            await self._reporter.close(reason)

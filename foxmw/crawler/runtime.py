"""foxmw's life in one crawl: it joins, installs itself, and closes."""

import logging
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TypeVar, cast

from scrapy import Request, signals
from scrapy.core.scheduler import Scheduler
from scrapy.crawler import Crawler
from scrapy.extensions import throttle
from scrapy.http import Response
from scrapy.pqueues import DownloaderAwarePriorityQueue
from scrapy.spidermiddlewares.depth import DepthMiddleware
from scrapy.utils.asyncio import is_asyncio_available
from scrapy.utils.misc import load_object
from scrapy.utils.request import RequestFingerprinter

from foxmw.builder import build_chain, built_in_layers, load_config
from foxmw.chain import Chain, Middleware
from foxmw.config.components import has_whole_chain, listed_sections
from foxmw.config.differences import differences
from foxmw.config.sources import script_settings
from foxmw.crawler import speedups, stats
from foxmw.crawler.accounting import Accounting
from foxmw.crawler.callbacks import OutputFilter
from foxmw.crawler.downloader import Downloader
from foxmw.crawler.hooks import ChainAssembler, Hook
from foxmw.crawler.robots_signals import RobotsSignals
from foxmw.crawler.screens import Screens
from foxmw.crawler.seams import Engine, check_seams, disconnect, override_setting
from foxmw.crawler.stock_handlers import redacted_logs
from foxmw.driver import Driver
from foxmw.errors import ConfigError
from foxmw.events import Events
from foxmw.layer import Layer
from foxmw.monitor.progress import Backlog
from foxmw.monitor.reporter import Reporter
from foxmw.monitor.verdict import Verdict

logger = logging.getLogger("foxmw")

HOST_QUEUE = "foxmw.crawler.queue.HostQueue"
M = TypeVar("M", bound=Middleware)


class Runtime:
    """Built while Scrapy builds its middlewares, the one time when an error ends the process with a failure."""

    @classmethod
    def of(cls, crawler: Crawler) -> "Runtime":
        if "foxmw" not in vars(crawler):
            vars(crawler)["foxmw"] = cls(crawler)
        runtime: Runtime = vars(crawler)["foxmw"]
        return runtime

    def __init__(self, crawler: Crawler) -> None:
        check_seams()
        if not is_asyncio_available():
            raise ConfigError("foxmw needs Scrapy's default asyncio reactor, or none: remove TWISTED_REACTOR.")
        self.crawler, settings = crawler, crawler.settings
        self._has_chain = has_whole_chain(settings)
        self._listed_layers = {each.name for each in listed_sections(settings)}
        """Those with their own entry in DOWNLOADER_MIDDLEWARES."""
        name = (crawler.spider or crawler.spidercls).name
        load = partial(
            load_config, settings=settings, spider=name, spidercls=crawler.spidercls, script=script_settings(crawler)
        )
        self._config = load()
        self._reload = partial(load, self._config.file)
        self._left_to_scrapy = set(self._config.use_scrapy) - self._listed_layers
        jobdir = Path(settings["JOBDIR"], "foxmw") if settings["JOBDIR"] else None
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
        self._entries: dict[object, Chain] = {}
        self._engine: Engine | None = None
        self.output_filters: list[OutputFilter] = []
        """For speed-ups: each gets a callback's output once it is counted, before the spider middlewares."""
        self.faster_hooks: dict[Hook, Hook] = {}
        """For speed-ups: the stand-ins for hooks of downloader middlewares."""
        self.at_close = ExitStack()
        """Undoes whatever the crawl changed beyond its own objects."""
        if not self._config.loaded.keeps_slots and (stock_throttle := crawler.get_extension(throttle.AutoThrottle)):
            # The delays that it writes to the slots would count as limits, beside those of the layer.
            disconnect(crawler, stock_throttle)
        self._reporter = Reporter(context, self._backlog)
        stats.connect(crawler, context.events)
        own_queue = self._choose_scheduling()
        self.accounting = Accounting(crawler, self.driver, own_queue=own_queue, own_dupefilter=self._replaces("dedup"))
        crawler.signals.connect(self.install, signals.spider_opened)
        crawler.signals.connect(self.accounting.start, signals.engine_started)
        crawler.signals.connect(self._reporter.start, signals.engine_started)

    def _choose_scheduling(self) -> bool:
        """Puts in the host-aware queue and Dedup, unless the project chose its own. Says whether the queue is in."""
        settings = self.crawler.settings
        # A job that Scrapy began remembers its pages by Scrapy's fingerprints.
        if settings["JOBDIR"] and Path(settings["JOBDIR"], "requests.seen").exists():
            self._left_to_scrapy.add("dedup")
        if "dedup" in self._config.use_scrapy and "dedup" in self._listed_layers:
            raise ConfigError("foxmw's Dedup cannot run beside the project's own SCHEDULER or DUPEFILTER_CLASS.")
        if self._replaces("dedup"):
            override_setting(settings, "DUPEFILTER_CLASS", "foxmw.crawler.dupefilter.DupeFilter")
        scheduler = load_object(settings["SCHEDULER"])
        # The job's database takes the place of Scrapy's disk queues, but not of a project's.
        disk_queues = [settings[f"SCHEDULER_{kind}_QUEUE"] for kind in ("DISK", "START_DISK") if settings["JOBDIR"]]
        is_stock = all(load_object(each).__module__ == "scrapy.squeues" for each in disk_queues if each)
        queue = load_object(settings["SCHEDULER_PRIORITY_QUEUE"])
        if scheduler is Scheduler and queue is DownloaderAwarePriorityQueue and is_stock:
            override_setting(settings, "SCHEDULER_PRIORITY_QUEUE", HOST_QUEUE)
        return issubclass(load_object(settings["SCHEDULER_PRIORITY_QUEUE"]), load_object(HOST_QUEUE))

    def _replaces(self, section: str) -> bool:
        return section not in self._left_to_scrapy and (self._has_chain or section in self._listed_layers)

    def _replaced(self) -> dict[type, str]:
        """The stock components that are left out, each with the name of the layer that does its work."""
        stock = {each.name: each.options.replaces for each in self._config.loaded.sections}
        return {
            load_object(each.path): name for name, each in stock.items() if each and each.path and self._replaces(name)
        }

    def join_chain(self, entry: object) -> None:
        self._add(entry, build_chain(self._config, without=self._left_to_scrapy | self._listed_layers))

    def join(self, cls: type[M]) -> M:
        """Adds a middleware that has its own entry in DOWNLOADER_MIDDLEWARES."""
        middleware = cast(M, cls.from_config(self._config)) if issubclass(cls, Layer) else cls()
        implied = []
        if not (self._has_chain or self._entries):
            # The gate replaces Scrapy's slots, so their work is done even when only other layers are listed.
            unlisted = (each for each in built_in_layers(self._config) if each.name not in self._listed_layers)
            implied = [each for each in unlisted if each.options.replaces_slots and each.enabled]
        self._add(middleware, Chain(*implied, middleware))
        return middleware

    def _add(self, entry: object, chain: Chain) -> None:
        self.driver.add(chain)
        self._entries[entry] = chain

    def install(self) -> Engine:
        """Attaches to the engine. The first of several hooks to run, as the spider opens, calls this."""
        if self._engine:
            return self._engine
        crawler, driver = self.crawler, self.driver
        driver.context.spider = crawler.spider
        replaced = self._replaced()
        self.screens = Screens(crawler, driver, limits_depth=DepthMiddleware in replaced)
        if self._config.speedups:
            speedups.apply_all(self)
        self._engine = engine = Engine(crawler)
        self.accounting.install(engine, self.output_filters, self._close)
        keeps_slots, on_attempt = self._config.loaded.keeps_slots, self.accounting.outcomes.attempted
        chain = ChainAssembler(crawler, driver, self.faster_hooks).assemble(self._entries, replaced)
        self.downloader = Downloader(crawler, driver, chain, keeps_slots=keeps_slots, on_attempt=on_attempt)
        engine.before_closing(driver.gate.drain)
        self._robots_signals = RobotsSignals(crawler, driver.context)
        self.at_close.enter_context(redacted_logs())
        driver.watch(self._reload)
        self._log_chain()
        return engine

    def _log_chain(self) -> None:
        running = [each.name for each in self.driver.chain if not isinstance(each, Layer) or each.enabled]
        lines = [f"Chain: {' > '.join(running)}"]
        if replaced := [cls.__name__ for cls in self._replaced()]:
            lines.append(f"In place of Scrapy's {', '.join(replaced)}")
        if self._has_chain:
            lines += differences(self._config, self.crawler.settings)
        logger.info("%s", "\n  ".join(lines), extra={"spider": self.crawler.spider})

    def _backlog(self) -> Backlog:
        return Backlog(self._engine.queued() if self._engine else 0, self.driver.gate.long_waits.latest)

    async def _send(self, request: Request) -> Response:
        return await self.crawler.engine.download_async(request)

    async def _close(self, reason: str, verdict: Verdict) -> None:
        self.at_close.close()
        await self._reporter.close(reason, verdict)

"""The Scrapy project around the working directory, if there is one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from scrapy import Spider
from scrapy.settings import Settings
from scrapy.spiderloader import get_spider_loader
from scrapy.utils.project import get_project_settings

from foxmw.builder import build_chain
from foxmw.config.components import has_whole_chain, listed_layers
from foxmw.config.load import Source, trace_config
from foxmw.config.problems import suggestion
from foxmw.config.resolve import Resolved
from foxmw.errors import ConfigError
from foxmw.middleware.layer import Layer

SWITCH_ON = """Add one of these lines to settings.py:
    ADDONS = {"foxmw.Addon": 100}
    DOWNLOADER_MIDDLEWARES = {"foxmw.ChainMiddleware": 540}"""


@dataclass(frozen=True)
class Setup:
    """What a crawl of one spider would start with."""

    settings: Settings
    resolved: Resolved

    def chain(self, host: str | None = None) -> list[str]:
        """The middlewares that run, for one host or for any."""
        config, listed = self.resolved.config, listed_layers(self.settings)
        whole = not listed or has_whole_chain(self.settings)
        return [
            each.name
            for each in build_chain(config, without=set(config.use_scrapy) - listed)
            if whole or each.name in listed
            if not isinstance(each, Layer) or (each.enabled if host is None else each.options_for(host))
        ]


class Project:
    def __init__(self, source: Source) -> None:
        self._source = source
        with _running("the project's settings"):
            self.settings = get_project_settings()

    @property
    def exists(self) -> bool:
        return bool(self.settings.get("SETTINGS_MODULE"))

    @property
    def uses_foxmw(self) -> bool:
        return has_whole_chain(self.settings) or bool(listed_layers(self.settings))

    @cached_property
    def spiders(self) -> dict[str, type[Spider]]:
        with _running("the project's spiders"):
            loader = get_spider_loader(self.settings)
            return {name: loader.load(name) for name in sorted(loader.list())}

    def require_spider(self, name: str) -> None:
        known = [*self.spiders, *self.setup().resolved.spiders]
        if self.spiders and name not in known:
            raise ConfigError(f"The project has no spider {name!r}{suggestion(name, known)}")

    def setup(self, spider: str | None = None) -> Setup:
        settings, spidercls = self.settings.copy(), self.spiders.get(spider) if spider else None
        if spidercls:
            with _running(f"the settings of spider {spider}"):
                spidercls.update_settings(settings)
        listed = listed_layers(settings)
        return Setup(
            settings,
            trace_config(self._source, settings=settings, spider=spider, spidercls=spidercls, enable=listed),
        )


@contextmanager
def _running(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The user's code can raise anything.
        raise ConfigError(f"Cannot load {what}: {type(error).__name__}: {error}") from error

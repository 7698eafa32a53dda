"""The Scrapy project around the working directory, if there is one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from scrapy import Spider
from scrapy.settings import Settings
from scrapy.spiderloader import get_spider_loader
from scrapy.utils.misc import load_object
from scrapy.utils.project import get_project_settings

from foxmw.builder import ORDER, build_chain, load_config
from foxmw.config.components import has_whole_chain, listed_sections
from foxmw.config.entries import branch
from foxmw.config.load import FileOrDict
from foxmw.config.problems import suggestion
from foxmw.config.schema import Config
from foxmw.errors import ConfigError
from foxmw.layer import Layer

ADDON_LINE = 'ADDONS = {"foxmw.Addon": 100}'
_COMPONENTS = ("ADDONS", "DOWNLOADER_MIDDLEWARES", "SPIDER_MIDDLEWARES", "EXTENSIONS", "ITEM_PIPELINES")


@dataclass(frozen=True)
class Setup:
    """What a crawl of one spider would start with."""

    settings: Settings
    config: Config

    @property
    def uses_foxmw(self) -> bool:
        return has_whole_chain(self.settings) or bool(listed_sections(self.settings))

    def chain(self, host: str | None = None) -> list[str]:
        """The middlewares that run once foxmw is on, for one host or for any."""
        listed = {section.name for section in listed_sections(self.settings)}
        whole = not listed or has_whole_chain(self.settings)
        running = [
            each.name
            for each in build_chain(self.config, without=set(self.config.use_scrapy) - listed)
            if whole or each.name in listed
            if not isinstance(each, Layer) or (each.enabled if host is None else each.options_at(host).runs)
        ]
        return running + sorted(listed - {cls.section for cls in ORDER} - {*running})

    def import_components(self) -> None:
        """Raises ConfigError for a component that a crawl could not load."""
        for name in _COMPONENTS:
            for component, order in self.settings.getdict(name).items():
                if order is not None:
                    with _loading(f"{component}, in {name}"):
                        load_object(component)


class Project:
    def __init__(self, source: FileOrDict) -> None:
        self._source = source
        with _loading("the project's settings"):
            self.settings = get_project_settings()

    @property
    def exists(self) -> bool:
        return bool(self.settings.get("SETTINGS_MODULE"))

    @cached_property
    def spiders(self) -> dict[str, type[Spider]]:
        with _loading("the project's spiders"):
            loader = get_spider_loader(self.settings)
            return {name: loader.load(name) for name in sorted(loader.list())}

    @cached_property
    def base(self) -> Setup:
        """For a spider with no settings or section of its own."""
        return Setup(self.settings, load_config(self._source, settings=self.settings))

    @property
    def sections(self) -> list[str]:
        """The spiders that have a section in the config."""
        return list(branch(self.base.config.loaded.tree, "spiders"))

    def require_spider(self, name: str) -> None:
        known = [*self.spiders, *self.sections]
        if self.spiders and name not in known:
            raise ConfigError(f"The project has no spider {name!r}{suggestion(name, known)}")

    def setup(self, spider: str | None) -> Setup:
        if spider is None:
            return self.base
        settings, spidercls = self.settings.copy(), self.spiders.get(spider)
        if spidercls:
            with _loading(f"the settings of spider {spider}"):
                spidercls.update_settings(settings)
        return Setup(settings, load_config(self._source, settings=settings, spider=spider, spidercls=spidercls))


@contextmanager
def _loading(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The user's code can raise anything.
        raise ConfigError(f"Cannot load {what}: {type(error).__name__}: {error}") from error

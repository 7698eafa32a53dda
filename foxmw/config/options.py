"""How a layer describes itself: its options, the Scrapy settings that feed them, and what it replaces."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

from pydantic import Field
from scrapy.settings import BaseSettings

from foxmw.config.entries import Entry, Tree, leaves
from foxmw.config.scrapy_settings import setting
from foxmw.config.section import Section


class Stock(NamedTuple):
    """The part of Scrapy whose work a layer does, and the signs that a project still needs Scrapy's."""

    path: str = ""
    """The component. If the project lists a subclass, that stays in charge, and if None, the layer is off."""
    listed_in: str = "DOWNLOADER_MIDDLEWARES"
    order_matters: bool = False
    """Projects move this component so that their own middlewares see an answer first. It then stays in charge."""
    overridden_by: tuple[str, ...] = ()
    """Settings that name a class. Any but the default stays in charge."""
    needed_by: tuple[str, ...] = ()
    """Packages whose downloader middleware works through Scrapy's component."""


class LayerOptions(Section):
    """The options of one layer. Give each a default and a description."""

    enabled: bool = Field(True, description="Whether the layer runs.")

    settings: ClassVar[Mapping[str, str]] = {}
    """Scrapy's settings that carry over, each with its option."""
    replaces: ClassVar[Stock | None] = None
    replaces_slots: ClassVar[bool] = False
    """Whether Scrapy's download slots do this layer's work. While they run, its settings do not carry over."""
    not_by_domain: ClassVar[tuple[str, ...]] = ()
    only_by_domain: ClassVar[bool] = False
    """Whether the section may stand only under `domains`, as one that holds a host's secrets must."""

    @classmethod
    def carried(cls, settings: BaseSettings) -> Iterator[tuple[str, str, Any]]:
        """Each setting that carries over in this project, with its option and value. Later ones win."""
        return (cls.carry(settings, name) for name in cls.settings if settings.getpriority(name))

    @classmethod
    def carry(cls, settings: BaseSettings, name: str) -> tuple[str, str, Any]:
        option = cls.settings[name]
        return name, option, setting(settings, name, type(cls.model_fields[option].default)).value

    @classmethod
    def implied(cls, given: Tree | None, settings: BaseSettings | None) -> Tree:
        """Options that follow from the given ones. `given` is None with no section, and `settings` outside a crawl."""
        if cls.model_fields["enabled"].default or not given or "enabled" in given:
            return {}
        # Scrapy's settings, such as AUTOTHROTTLE_MAX_DELAY, switch nothing on.
        cause = next((entry for _, entry in leaves(given) if not entry.from_scrapy), None)
        return {"enabled": Entry(True, cause.where)} if cause else {}

    @classmethod
    def is_on_in_scrapy(cls, settings: BaseSettings) -> bool:
        """Whether stock Scrapy with these settings does the layer's work. Its first setting says."""
        return bool(cls.carry(settings, next(iter(cls.settings)))[2]) if cls.settings else cls.replaces is not None

    @property
    def runs(self) -> bool:
        """Whether the layer has anything to do."""
        return self.enabled

    def differences(self, settings: BaseSettings) -> Iterator[str]:
        """Lines for the start of the log: what the running layer does that Scrapy with these settings would not."""
        return iter(())

    def limits(self, host: str) -> dict[str, Any]:
        """The options that limit a host, with their values, for `foxmw explain`."""
        return {}


class LayerSection(NamedTuple):
    """Where a layer's options stand in the config. A layer class has one, as `config_section`."""

    name: str
    options: type[LayerOptions]
    parent: str = "middleware"


class OptInOptions(LayerOptions):
    enabled: bool = Field(False, description="Whether the layer runs. Setting any other option switches it on.")

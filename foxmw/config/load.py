"""Merges the layers of config into one."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from scrapy import Spider
from scrapy.settings import BaseSettings

from foxmw.config.resolve import Resolved, resolve
from foxmw.config.schema import Config
from foxmw.config.sources import find_file, ordered_layers

Source = str | Path | Mapping[str, Any] | None


def load_config(
    source: Source = None,
    *,
    settings: BaseSettings | None = None,
    spider: str | None = None,
    spidercls: type[Spider] | None = None,
    enable: Iterable[str] = (),
) -> Config:
    """The config of one spider or client. Raises ConfigError.

    `source` is a YAML file or a dict of its shape; without it, `settings` lead to the project's file.
    `enable` names the layers that are listed singly in DOWNLOADER_MIDDLEWARES.
    """
    return trace_config(source, settings=settings, spider=spider, spidercls=spidercls, enable=enable).config


def trace_config(
    source: Source = None,
    *,
    settings: BaseSettings | None = None,
    spider: str | None = None,
    spidercls: type[Spider] | None = None,
    enable: Iterable[str] = (),
) -> Resolved:
    """The same, with the place where each key was set."""
    if source is None and settings is not None:
        source = find_file(settings)
    document = Path(source).absolute() if isinstance(source, str | Path) else source
    layers = ordered_layers(document, BaseSettings() if settings is None else settings, spider, spidercls, enable)
    return resolve(layers, settings, document if isinstance(document, Path) else None)

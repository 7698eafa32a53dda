"""Finds every source of config, and puts them in order."""

import os
from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from scrapy import Spider
from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings
from scrapy.utils.conf import closest_scrapy_cfg

from foxmw.config.entries import Entries, Entry, below
from foxmw.config.reader import Reader
from foxmw.config.scrapy_settings import CMDLINE, SPIDER, carried_over, label, priority_of
from foxmw.config.yaml_file import parse_yaml, read_yaml
from foxmw.errors import ConfigError

FILE_NAME = "foxmw.yaml"
_PROJECT = SETTINGS_PRIORITIES["project"]
_KEPT = "FOXMW_OF_PROJECT"


def keep_project_dict(settings: BaseSettings) -> None:
    """Call it before a spider's FOXMW replaces a script's, which no settings module holds."""
    if 0 < (priority := priority_of(settings, "FOXMW")) < SPIDER:
        settings.set(_KEPT, settings["FOXMW"], priority)


def project_root() -> Path:
    """Where scrapy.cfg is, else the working directory."""
    marker = closest_scrapy_cfg()
    return Path(marker).parent if marker else Path.cwd()


def named_file(settings: BaseSettings) -> Path | None:
    """The file that FOXMW_CONFIG names, as a setting or else in the environment."""
    name = settings.get("FOXMW_CONFIG") or os.environ.get("FOXMW_CONFIG")
    if name and not isinstance(name, str | os.PathLike):
        raise ConfigError("FOXMW_CONFIG: expected the path of a YAML file. A dict goes in FOXMW")
    return project_root() / os.path.expanduser(name) if name else None  # noqa: PTH111


def find_file(settings: BaseSettings) -> Path | None:
    if file := named_file(settings):
        if not os.path.isfile(file):  # noqa: PTH113
            raise ConfigError(f"FOXMW_CONFIG: there is no file {file}")
        return file
    file = project_root() / FILE_NAME
    return file if file.is_symlink() or file.exists() else None


def short_path(file: Path) -> str:
    return str(file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file)


def ordered_layers(
    source: Path | Mapping[str, Any] | None,
    settings: BaseSettings,
    spider: str | None,
    spidercls: type[Spider] | None,
    enable: Iterable[str],
) -> list[Entries]:
    """Later layers win."""
    listed = frozenset(enable)
    if isinstance(source, Path):
        file = Reader(short_path(source), spider).read(read_yaml(source, short_path(source)))
    else:
        file = Reader("config", spider).read(source)
    scrapy = carried_over(settings, listed)
    dicts = [(priority, _read_dict(value, priority, spider)) for priority, value in _dicts(settings, spidercls)]

    def sections(documents: list[Entries]) -> list[Entries]:
        return [below(document, "spiders", spider) for document in documents] if spider else []

    return [
        *_between(scrapy, 0, SPIDER),
        {_switch(layer): Entry(True, "DOWNLOADER_MIDDLEWARES") for layer in listed},
        file,
        *_between(dicts, 0, SPIDER),
        *_between(scrapy, SPIDER, CMDLINE),
        *_between(dicts, SPIDER, CMDLINE),
        *sections([file, *_between(dicts, 0, CMDLINE)]),
        *_between(scrapy, CMDLINE),
        *_between(dicts, CMDLINE),
        *sections(_between(dicts, CMDLINE)),
    ]


def _between(layers: list[tuple[int, Entries]], low: int, high: float = float("inf")) -> list[Entries]:
    return [entries for priority, entries in layers if low <= priority < high]


def _switch(layer: str) -> tuple[str, ...]:
    return "monitor" if layer == "metrics" else "middleware", layer, "enabled"


def _dicts(settings: BaseSettings, spidercls: type[Spider] | None) -> Iterator[tuple[int, Any]]:
    """Scrapy keeps only the FOXMW of the highest priority, so the others are read where they were written."""
    top = priority_of(settings, "FOXMW")
    if 0 < priority_of(settings, _KEPT) < top:
        yield priority_of(settings, _KEPT), settings[_KEPT]
    elif top > _PROJECT and (module := settings.get("SETTINGS_MODULE")):
        yield _PROJECT, getattr(import_module(module), "FOXMW", None)
    if top > SPIDER and spidercls:
        yield SPIDER, (spidercls.custom_settings or {}).get("FOXMW")
    yield top, settings.get("FOXMW")


def _read_dict(value: Any, priority: int, spider: str | None) -> Entries:
    name = label("FOXMW", priority or _PROJECT)
    if isinstance(value, str):
        value = parse_yaml(value.encode(errors="surrogatepass"), name)
    return Reader(name, spider).read(value)

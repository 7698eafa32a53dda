"""Finds the sources of config: the file, and the FOXMW settings."""

import os
from collections.abc import Iterator, Mapping
from importlib import import_module
from pathlib import Path
from traceback import walk_stack
from typing import Any

from scrapy import Spider
from scrapy.crawler import Crawler, CrawlerRunnerBase
from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings

from foxmw.config.document import Document
from foxmw.config.scrapy_settings import SPIDER, label, priority_of
from foxmw.config.values import project_root
from foxmw.config.yaml_file import parse_yaml, read_yaml
from foxmw.errors import ConfigError

FILE_NAME = "foxmw.yaml"
_PROJECT = SETTINGS_PRIORITIES["project"]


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
    if file.is_symlink() or file.exists():
        return file
    if (misnamed := file.with_suffix(".yml")).exists():
        raise ConfigError(f"{short_path(misnamed)}: rename it to {FILE_NAME}, or name it in FOXMW_CONFIG")
    return None


def short_path(file: Path) -> str:
    return str(file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file)


def main_document(source: Path | Mapping[str, Any] | None) -> Document:
    if isinstance(source, Path):
        return Document(short_path(source), read_yaml(source, short_path(source)))
    return Document("config", source)


def script_settings(crawler: Crawler) -> BaseSettings | None:
    """The settings of the crawler's runner, if a spider's FOXMW may have replaced the one there."""
    if priority_of(crawler.settings, "FOXMW") != SPIDER:
        return None
    # A crawler keeps no reference to its runner, which is among the callers while the crawl starts.
    callers = (frame.f_locals.get("self") for frame, _ in walk_stack(None))
    return next((each.settings for each in callers if isinstance(each, CrawlerRunnerBase)), None)


def setting_documents(
    settings: BaseSettings, spidercls: type[Spider] | None, script: BaseSettings | None
) -> Iterator[tuple[int, Document]]:
    """Scrapy keeps only the FOXMW of the highest priority, so the others are read where they were written."""
    top = priority_of(settings, "FOXMW")
    found = {}
    if module := settings.get("SETTINGS_MODULE"):
        found[_PROJECT] = getattr(import_module(module), "FOXMW", None)
    if script and "FOXMW" in script:
        found[priority_of(script, "FOXMW")] = script["FOXMW"]
    if spidercls:
        found[SPIDER] = (spidercls.custom_settings or {}).get("FOXMW")
    found[top] = settings.get("FOXMW")
    for priority, value in sorted(found.items()):
        if priority <= top:
            name = label("FOXMW", priority or _PROJECT)
            data = parse_yaml(value.encode(errors="surrogatepass"), name) if isinstance(value, str) else value
            yield priority, Document(name, data)

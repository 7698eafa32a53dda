"""Merges the layers of config into one."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from scrapy.settings import BaseSettings

from foxmw.config.schema import Config


def load_config(
    source: str | Path | Mapping[str, Any] | None = None,
    *,
    settings: BaseSettings | None = None,
    spider: str | None = None,
    enable: Iterable[str] = (),
) -> Config:
    if isinstance(source, str | Path):
        source = yaml.safe_load(Path(source).read_bytes())
    return Config.checked(source or {}, "config")

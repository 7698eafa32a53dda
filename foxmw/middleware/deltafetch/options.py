"""DeltaFetch's options, and what carries over from the scrapy-deltafetch package."""

import logging
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field
from scrapy import Spider
from scrapy.settings import BaseSettings
from scrapy.utils.project import data_path

from foxmw.config.components import components, in_charge
from foxmw.config.options import OptInOptions, Stock
from foxmw.config.scrapy_settings import SPIDER, priority_of, setting
from foxmw.config.values import Duration, FilePath, SetOf

logger = logging.getLogger(__name__)

_PACKAGE = Stock("scrapy_deltafetch.middleware.DeltaFetch", "SPIDER_MIDDLEWARES")


class DeltaFetchOptions(OptInOptions):
    strategy: Literal["skip_seen", "skip_recent", "skip_unchanged"] = Field(
        "skip_seen", description="When to skip a scraped page."
    )
    ttl: Duration = Field(86400.0, description="How long `skip_recent` skips a page.")
    store: Literal["memory", "sqlite", "redis"] = Field("sqlite", description="`memory`, `sqlite` or `redis`.")
    pages: Literal["leaves", "all"] = Field("leaves", description="Skip only item pages (`leaves`), or `all`.")
    checkpoint: Annotated[Duration, Field(gt=0)] | None = Field(
        None, description="Make marks final this often. Only for pipelines that store each item at once."
    )
    ignore_fields: SetOf[str] = Field(frozenset({"scraped_at"}), description="Item fields whose changes do not count.")
    lastmod: bool = Field(True, description="Whether to believe a sitemap's dates.")
    dir: FilePath | None = Field(None, description="The SQLite store's folder, if not `state_dir`.")

    not_by_domain = ("store", "checkpoint", "dir")

    @classmethod
    def carried(cls, settings: BaseSettings) -> Iterator[tuple[str, str, Any]]:
        if in_charge(_PACKAGE, settings):
            return
        enabled = setting(settings, "DELTAFETCH_ENABLED", bool).value
        # A project sets it to False to stop using the package, which must not switch this layer off.
        if enabled or priority_of(settings, "DELTAFETCH_ENABLED") >= SPIDER:
            yield "DELTAFETCH_ENABLED", "enabled", enabled
        if settings["DELTAFETCH_DIR"] and settings.getbool("DELTAFETCH_ENABLED"):
            yield "DELTAFETCH_DIR", "dir", data_path(settings["DELTAFETCH_DIR"])

    def differences(self, settings: BaseSettings) -> Iterator[str]:
        yield f"pages that earlier runs scraped are skipped ({self.strategy})"


def replace_package(settings: BaseSettings) -> None:
    """Removes the package's spider middleware: it would skip pages too, and Scrapy 2.20 cannot load it."""
    for component, (path, *_), order in components(settings, _PACKAGE.listed_in):
        if order is not None and path in (_PACKAGE.path, "scrapy_deltafetch.DeltaFetch"):
            del settings[_PACKAGE.listed_in][component]
            logger.info("deltafetch runs in place of scrapy-deltafetch, whose database it does not read.")


def asks_for_reset(settings: BaseSettings, spider: Spider) -> bool:
    argument = str(getattr(spider, "deltafetch_reset", "")).lower()
    return setting(settings, "DELTAFETCH_RESET", bool).value or argument not in ("", "0", "false", "no", "none")

"""How far a crawl may go from its start."""

from collections.abc import Iterator
from math import inf

from pydantic import Field
from scrapy import Request
from scrapy.settings import BaseSettings

from foxmw.config.options import LayerOptions, Stock
from foxmw.config.values import Count
from foxmw.context import Context
from foxmw.errors import DepthExceeded, Skipped
from foxmw.layer import Layer


class DepthLimitOptions(LayerOptions):
    max: Count = Field(0, description="The most links from a start request; 0 is no limit.")

    settings = {"DEPTH_LIMIT": "max"}
    replaces = Stock("scrapy.spidermiddlewares.depth.DepthMiddleware", "SPIDER_MIDDLEWARES")

    @property
    def runs(self) -> bool:
        return self.enabled and self.max > 0

    def differences(self, settings: BaseSettings) -> Iterator[str]:
        if self.max != (stock := settings.getint("DEPTH_LIMIT")):
            yield f"{self.max} (Scrapy: {stock or 'none'})"


class DepthLimit(Layer[DepthLimitOptions]):
    """Skips requests whose `meta["depth"]` is over `max`; 0 is no limit. Redirects and retries add no depth."""

    section = "depth_limit"

    def open(self, context: Context) -> None:
        super().open(context)
        context.max_depth = self._max_depth

    def screen(self, request: Request) -> type[Skipped] | None:
        return DepthExceeded if request.meta.get("depth", 0) > self._max_depth(request) else None

    def _max_depth(self, request: Request) -> float:
        options = self.options_of(request)
        return options.max or inf if options else inf

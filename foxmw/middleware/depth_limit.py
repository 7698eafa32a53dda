"""How far a crawl may go from its start."""

from collections.abc import Awaitable
from math import inf
from typing import Any

from scrapy import Request
from scrapy.http import Response

from foxmw.config.schema import DEFAULTS, DepthLimitOptions
from foxmw.errors import DepthExceeded, Skipped
from foxmw.job import Fetcher, Job
from foxmw.middleware.layer import Layer
from foxmw.urls import redact


class DepthLimit(Layer[DepthLimitOptions]):
    """Skips requests whose `meta["depth"]` is over `max`; 0 is no limit. Redirects and retries add no depth."""

    section = "depth_limit"

    def __init__(self, max: int = DEFAULTS.depth_limit.max, **options: Any) -> None:
        super().__init__(max=max, **options)

    @property
    def enabled(self) -> bool:
        return any(options.enabled and options.max for options in self.all_options)

    def deepest(self, request: Request) -> float:
        """The greatest depth at which the request would still be sent."""
        options = self.options_of(request)
        return options.max or inf if options else inf

    def screen(self, request: Request) -> type[Skipped] | None:
        return DepthExceeded if request.meta.get("depth", 0) > self.deepest(request) else None

    def handle(self, job: Job, fetch: Fetcher, options: DepthLimitOptions) -> Awaitable[Response]:
        # A crawl has run the check before the request was queued.
        if not self.context.in_crawl and self.screen(job.request):
            raise DepthExceeded(f"{redact(job.request.url)} is deeper than depth_limit.max ({options.max})")
        return fetch(job)

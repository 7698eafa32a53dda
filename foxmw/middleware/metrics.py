"""A Prometheus endpoint."""

import asyncio
from collections.abc import Awaitable
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any

from scrapy.http import Response

from foxmw.config.schema import DEFAULT_CONFIG, Config, MetricsOptions
from foxmw.context import Context
from foxmw.events import Event, Listener
from foxmw.job import Fetcher, Job
from foxmw.middleware.layer import Layer

if TYPE_CHECKING:
    from foxmw.monitor.endpoint import Endpoint

# A job, not a flag: tasks that an attempt starts, such as the fetch of robots.txt, inherit the value.
_UNCOUNTED: ContextVar[Job | None] = ContextVar("foxmw_uncounted", default=None)


class Metrics(Layer[MetricsOptions]):
    """Serves the series on `port` (0: any free one) from `open` to `close`. The events feed them."""

    section = "metrics"

    def __init__(self, port: int = DEFAULT_CONFIG.monitor.metrics.port, **options: Any) -> None:
        super().__init__(port=port, **options)
        self._endpoint: Endpoint | None = None

    @classmethod
    def options_in(cls, config: Config) -> MetricsOptions:
        return config.monitor.metrics

    @property
    def url(self) -> str | None:
        """Where the metrics are served, while they are."""
        return self._endpoint.url if self._endpoint else None

    def open(self, context: Context) -> None:
        super().open(context)
        if not self.enabled:
            return
        # Only those who use prometheus_client pay for its import.
        from foxmw.monitor.endpoint import Endpoint
        from foxmw.monitor.series import Series

        series = Series(self.options.namespace, context.config.domains)
        self._endpoint = Endpoint(series, self.options.host, self.options.port)
        for kind, listener in series.listeners().items():
            context.events.on(kind, partial(_unless_skipped, listener))

    async def close(self) -> None:
        endpoint, self._endpoint = self._endpoint, None
        if endpoint:
            await asyncio.to_thread(endpoint.close)

    def wrap(self, fetch: Fetcher) -> Fetcher:
        async def uncounted(job: Job) -> Response:
            token = _UNCOUNTED.set(job)
            try:
                return await fetch(job)
            finally:
                _UNCOUNTED.reset(token)

        def run(job: Job) -> Awaitable[Response]:
            return uncounted(job) if self.section in job.lane.skip else fetch(job)

        return run


def _unless_skipped(listener: Listener, event: Event) -> None:
    job = _UNCOUNTED.get()
    if job is None or job.request.url != event.url:
        listener(event)

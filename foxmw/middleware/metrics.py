"""A Prometheus endpoint."""

import asyncio
from collections.abc import Awaitable
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Annotated

from pydantic import Field
from scrapy.http import Response

from foxmw.config.options import OptInOptions
from foxmw.config.values import Line, Port
from foxmw.context import Context
from foxmw.events import Event, Listener
from foxmw.job import Fetcher, Job
from foxmw.layer import Layer

if TYPE_CHECKING:
    from foxmw.monitor.endpoint import Endpoint

# A job, not a flag: tasks that an attempt starts, such as the fetch of robots.txt, inherit the value.
_UNCOUNTED: ContextVar[Job | None] = ContextVar("foxmw_uncounted", default=None)


class MetricsOptions(OptInOptions):
    port: Port = Field(9090, description="The Prometheus endpoint's port; 0 is any free one.")
    host: Line = Field("127.0.0.1", description="The address that it listens on.")
    namespace: Annotated[str, Field(pattern="^[A-Za-z_][A-Za-z0-9_]*$")] = Field(
        "foxmw", description="The prefix of every series."
    )


class Metrics(Layer[MetricsOptions]):
    """Serves the series on `port` (0: any free one) from `open` to `close`. The events feed them.

    After 100 hosts, a new one counts under its entry in `domains`, or as "(other)". `identity` takes 200 values, and
    other labels 50. The histogram's buckets go from 5 ms to 60 s. A request that skips this layer still counts among
    retries, skips, failures and waits in the queue.
    """

    section = "metrics"
    parent = "monitor"

    _endpoint: "Endpoint | None" = None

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

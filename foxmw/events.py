"""What happened, told once to stats, signals, metrics, the report and users' own code."""

import inspect
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

from scrapy import Request

from foxmw.errors import ConfigError
from foxmw.job import Job
from foxmw.meta import lenient_options_of
from foxmw.urls import origin_of

logger = logging.getLogger(__name__)

KINDS = (
    "attempt", "response", "error", "wait", "retry-after", "rate", "retry", "gave-up", "redirect", "block", "robots",
    "identity", "skip", "done", "failed", "lost", "degraded",
)  # fmt: skip


class Event(NamedTuple):
    """docs/monitoring.md says when each kind comes, and which fields it fills."""

    kind: str
    host: str = ""
    url: str = ""
    label: str | None = None
    status: int = 0
    seconds: float = 0.0
    rate: float = 0.0
    reason: str = ""
    detail: str = ""
    count: int = 1  # type: ignore[assignment]


Listener = Callable[[Event], object]


class Events:
    def __init__(self) -> None:
        self._listeners: dict[str, list[Listener]] = {kind: [] for kind in KINDS}

    def on(self, kind: str, listener: Listener) -> None:
        if kind not in KINDS:
            raise ConfigError(f"There is no event {kind!r}. The events are: {', '.join(KINDS)}.")
        if inspect.iscoroutinefunction(listener):
            raise ConfigError("A listener must be a plain function. It can start a task for work that waits.")
        self._listeners[kind].append(listener)

    def emit(self, event: Event) -> None:
        for listener in self._listeners[event.kind]:
            try:
                listener(event)
            except Exception:
                # A broken listener may not cost a page or a permit.
                logger.exception("A listener of %r events failed", event.kind)

    def about(
        self,
        job: Job,
        kind: str,
        *,
        status: int = 0,
        seconds: float = 0.0,
        rate: float = 0.0,
        reason: str = "",
        detail: str = "",
    ) -> None:
        """Emits an event about an attempt."""
        if self._listeners[kind]:
            url = job.request.url
            self.emit(Event(kind, job.lane.host, url, job.meta.label, status, seconds, rate, reason, detail))

    def about_request(self, request: Request, kind: str, **fields: Any) -> None:
        """Emits an event about a request that has no job, such as one that is queued."""
        url = request.url
        self.emit(Event(kind, origin_of(url).host, url, lenient_options_of(request).label, **fields))

"""What happened, told once to stats, signals, metrics, the report and users' own code."""

import inspect
import logging
from collections.abc import Callable
from typing import NamedTuple

from foxmw.errors import ConfigError
from foxmw.job import Job

logger = logging.getLogger(__name__)

KINDS = {
    "attempt": "A request goes on the wire. `rate` is the most a second that its limits allow (0: no limit).",
    "response": "A response came off the wire, with `status`, after `seconds`.",
    "error": "The wire failed after `seconds`. `reason` is the kind of error.",
    "wait": "A wait of `seconds` on the limit `detail` ended. `reason` is acquired, canceled or budget_exceeded.",
    "retry-after": "The host is held for `seconds`.",
    "rate": "The learned `rate` changed (0: lifted), for `reason`.",
    "retry": "The request will be sent again in `seconds`, for `reason`.",
    "gave-up": "The retries are used up. `reason` is the last failure.",
    "redirect": "The request is redirected to `detail`, with `status`.",
    "block": "The pattern `reason` matched a response. `detail` is its action.",
    "robots": "A robots.txt fetch ended, with `status`, or with the error `reason`.",
    "identity": "The proxy or key `detail` was used for `seconds`. `reason` is served, refused or failed.",
    "skip": "`count` requests were skipped. `reason` is the kind of skip, such as duplicate.",
    "done": "A request ended with a response of `status`. `reason` is set if it is a block or out of retries.",
    "failed": "A request ended with an error. `reason` is its kind and `detail` its message.",
    "lost": "`count` scheduled requests are lost, for `reason`. `status` is set if their response had no fault.",
    "degraded": "The shared limiter changed state. `reason` is closed, local, open, recovered or gave_up.",
}


class Event(NamedTuple):
    """`KINDS` says which fields each kind fills."""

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

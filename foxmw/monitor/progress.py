"""One line on how far a crawl is, and on what it is waiting."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from math import inf
from typing import NamedTuple

from foxmw.context import Context
from foxmw.events import Event
from foxmw.monitor.host_stats import StatsByHost
from foxmw.monitor.text import duration, per_second, plural, safe_line

_PACED = ("rate", "delay", "quota", "learned", "autothrottle", "its limits")


class Backlog(NamedTuple):
    queued: int = 0
    latest_wait: tuple[float, str, str] = (-inf, "", "")
    """When it ends, its host, and the limit."""


class Progress:
    """The speed is averaged over the last `window` readings. Waits count since the previous reading."""

    def __init__(self, context: Context, stats: StatsByHost, backlog: Callable[[], Backlog], window: int) -> None:
        self._now, self._hosts, self._backlog = context.clock.now, stats, backlog
        self._readings = deque([(self._now(), 0)], maxlen=window)
        self._waited: dict[str, float] = defaultdict(float)
        self._longest: dict[str, Event] = {}
        self._bottleneck: Event | None = None
        self._attempts, self._limiter_down = 0, False
        # For holds and for retry backoffs: the latest end time, and its host.
        self._ends = {"retry-after": (-inf, ""), "retry": (-inf, "")}
        context.events.on("wait", self._wait)
        context.events.on("degraded", self._degraded)
        for kind in self._ends:
            context.events.on(kind, self._pause)

    def _wait(self, event: Event) -> None:
        self._waited[event.detail] += event.seconds
        if event.seconds >= self._longest.get(event.detail, event).seconds:
            self._longest[event.detail] = event

    def _degraded(self, event: Event) -> None:
        self._limiter_down = event.reason != "recovered"

    def _pause(self, event: Event) -> None:
        self._ends[event.kind] = max(self._ends[event.kind], (self._now() + event.seconds, event.host))

    def read(self) -> str:
        now, total, (queued, latest_wait) = self._now(), self._hosts.total(), self._backlog()
        then, pages_then = self._readings[0]
        self._readings.append((now, total.pages))
        speed = (total.pages - pages_then) / (now - then) if now > then else 0.0
        self._find_bottleneck(total.attempts, queued)
        pace = f"{plural(total.pages, 'page')} ({per_second(speed)})"
        failed, lost = total.failures.total(), total.lost.total()
        # What matters most comes first, since a narrow terminal cuts the line.
        parts = [
            f"{pace}, {queued:,} queued" if queued else pace,
            *self._causes(now, total.in_flight, queued, latest_wait),
            f"{lost:,} lost" if lost else "",
            f"{failed:,} failed" if failed else "",
            plural(total.retries, "retry", "retries") if total.retries else "",
        ]
        return "; ".join(filter(None, parts))

    def _find_bottleneck(self, attempts: int, queued: int) -> None:
        """A wait is reported only when it ends, so the last bottleneck stands until requests go out without waiting."""
        if self._waited:
            self._bottleneck = self._longest[max(self._waited, key=self._waited.__getitem__)]
        elif attempts > self._attempts or not queued:
            self._bottleneck = None
        self._attempts = attempts
        self._waited.clear()
        self._longest.clear()

    def _causes(self, now: float, in_flight: int, queued: int, latest_wait: tuple[float, str, str]) -> Iterator[str]:
        held_until, held = self._ends["retry-after"]
        retry_at, retried = self._ends["retry"]
        if self._limiter_down:
            yield "the shared limiter is down"
        if held_until > now:
            yield f"{safe_line(held)} is held for {duration(held_until - now)} more"
        until, host, limit = latest_wait
        if until > now and not in_flight and limit not in ("hold", "backoff"):
            yield self._waiting_on(host, limit)
        elif self._bottleneck and self._bottleneck.detail not in ("hold", "backoff"):
            yield self._waiting_on(self._bottleneck.host, self._bottleneck.detail)
        elif in_flight:
            yield f"waiting on {plural(in_flight, 'response')}"
        elif self._limiter_down or held_until > now:
            return
        elif retry_at > now:
            yield f"waiting {duration(retry_at - now)} more to retry at {safe_line(retried)}"
        elif queued and self._hosts.last_host:
            yield self._waiting_on(self._hosts.last_host, "its limits")

    def _waiting_on(self, host: str, limit: str) -> str:
        # A rate beside a limit of another kind would seem to be the cause.
        rate = self._hosts[host].rate if limit in _PACED and host in self._hosts else 0.0
        cause = f"{limit}, {per_second(rate)}" if rate else limit
        return f"waiting on {safe_line(host)} ({cause})"

"""What happened on each host, in bounded memory."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from math import inf

from foxmw.clock import Clock
from foxmw.errors import Blocked
from foxmw.events import Event, Events
from foxmw.monitor.text import Labels
from foxmw.monitor.timeline import Timeline

MAX_HOSTS = 1000
MAX_REASONS = 50
OTHER_HOSTS = "(other hosts)"
_SUMMED = ("attempts", "in_flight", "responses", "download_seconds", "pages", "retries", "blocks", "status_429")


@dataclass(slots=True)
class HostStats:
    name: str
    attempts: int = 0
    in_flight: int = 0
    responses: int = 0
    download_seconds: float = 0.0
    pages: int = 0
    retries: int = 0
    blocks: int = 0
    status_429: int = 0
    rate: float = 0.0
    """Requests a second that the last attempt was allowed; 0 is no limit."""
    skips: Counter[str] = field(default_factory=Counter)
    failures: Counter[str] = field(default_factory=Counter)
    lost: Counter[str] = field(default_factory=Counter)
    waits: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """Seconds spent waiting, by limit. Overlapping waits count once."""
    waited_until: float = -inf
    timeline: Timeline | None = None

    @property
    def activity(self) -> int:
        return self.attempts + self.pages + sum(self.failures.values()) + bool(self.skips or self.lost)

    def add(self, other: "HostStats") -> None:
        for name in _SUMMED:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.skips.update(other.skips)
        self.failures.update(other.failures)
        self.lost.update(other.lost)
        for limit, seconds in other.waits.items():
            self.waits[limit] += seconds


def failure_of(event: Event) -> str:
    """Why a "done" or "failed" event gave no page; empty if it gave one."""
    if event.status >= 400 and event.reason != Blocked.kind:
        return f"http_{event.status}"
    return event.reason


class StatsByHost(dict[str, HostStats]):
    """At `MAX_HOSTS`, the less active half is merged into one entry, so the totals stay exact."""

    def __init__(self, clock: Clock) -> None:
        self._now = clock.now
        self.last_host = ""
        """Where the last attempt went."""
        self._merged = HostStats(OTHER_HOSTS)
        self._reasons, self._limits = Labels(MAX_REASONS), Labels(MAX_REASONS)

    def listen(self, events: Events) -> None:
        events.on("attempt", self._attempt)
        events.on("response", self._response)
        events.on("error", self._error)
        events.on("done", self._ended)
        events.on("failed", self._ended)
        events.on("lost", self._lost)
        events.on("retry", self._retry)
        events.on("block", self._block)
        events.on("skip", self._skip)
        events.on("wait", self._wait)

    def __missing__(self, host: str) -> HostStats:
        if len(self) >= MAX_HOSTS:
            for quiet in self._by_activity()[MAX_HOSTS // 2 :]:
                self._merged.add(self.pop(quiet.name))
        stats = self[host] = HostStats(host)
        return stats

    def _by_activity(self) -> list[HostStats]:
        return sorted(self.values(), key=lambda host: -host.activity)

    def busiest(self, count: int) -> list[HostStats]:
        """The `count` most active hosts, then the sum of any others."""
        hosts = self._by_activity()
        others = _summed(OTHER_HOSTS, [self._merged, *hosts[count:]])
        return [*hosts[:count], others] if others.activity else hosts[:count]

    def total(self) -> HostStats:
        return _summed("total", [self._merged, *self.values()])

    def _attempt(self, event: Event) -> None:
        host = self[event.host]
        host.attempts += 1
        host.in_flight += 1
        host.rate, self.last_host = event.rate, event.host

    def _response(self, event: Event) -> None:
        host = self[event.host]
        host.in_flight -= 1
        host.responses += 1
        host.download_seconds += event.seconds
        if event.status == 429:
            host.status_429 += 1

    def _error(self, event: Event) -> None:
        self[event.host].in_flight -= 1

    def _ended(self, event: Event) -> None:
        if failure := failure_of(event):
            self[event.host].failures[self._reasons[failure]] += 1
        else:
            self[event.host].pages += 1

    def _lost(self, event: Event) -> None:
        host = self[event.host]
        host.lost[self._reasons[event.reason]] += event.count
        if 0 < event.status < 400:
            host.pages -= 1  # It was counted as a page when its response came.

    def _retry(self, event: Event) -> None:
        self[event.host].retries += 1

    def _block(self, event: Event) -> None:
        self[event.host].blocks += 1

    def _skip(self, event: Event) -> None:
        self[event.host].skips[event.reason] += event.count

    def _wait(self, event: Event) -> None:
        if event.seconds:
            host, now = self[event.host], self._now()
            host.waits[self._limits[event.detail]] += min(event.seconds, now - host.waited_until)
            host.waited_until = now


def _summed(name: str, hosts: list[HostStats]) -> HostStats:
    total = HostStats(name)
    for host in hosts:
        total.add(host)
    return total

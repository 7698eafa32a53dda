"""What happened on each host, in bounded memory."""

from collections import defaultdict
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


@dataclass(slots=True)
class HostTally:
    name: str
    attempts: int = 0
    in_flight: int = 0
    responses: int = 0
    wire_seconds: float = 0.0
    pages: int = 0
    retries: int = 0
    blocks: int = 0
    too_many: int = 0
    """Responses with status 429."""
    rate: float = 0.0
    """The limit on the last attempt, or 0."""
    skips: dict[str, int] = field(default_factory=lambda: defaultdict(int))
    failures: dict[str, int] = field(default_factory=lambda: defaultdict(int))
    waits: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """Seconds by limit. Requests that wait side by side count once."""
    waited_until: float = -inf
    timeline: Timeline | None = None

    @property
    def activity(self) -> int:
        return self.attempts + self.pages + sum(self.failures.values()) + bool(self.skips)

    def add(self, other: "HostTally") -> None:
        self.attempts += other.attempts
        self.in_flight += other.in_flight
        self.responses += other.responses
        self.wire_seconds += other.wire_seconds
        self.pages += other.pages
        self.retries += other.retries
        self.blocks += other.blocks
        self.too_many += other.too_many
        for reason, count in other.skips.items():
            self.skips[reason] += count
        for reason, count in other.failures.items():
            self.failures[reason] += count
        for limit, seconds in other.waits.items():
            self.waits[limit] += seconds


def failure_of(event: Event) -> str:
    """Why a "done" or "failed" event gave no page; empty if it gave one."""
    if event.status >= 400 and event.reason != Blocked.kind:
        return f"http_{event.status}"
    return event.reason


class Tally(dict[str, HostTally]):
    """Tallies by host. When it is full, the quieter half is summed, so the totals stay exact."""

    def __init__(self, clock: Clock) -> None:
        self._now = clock.now
        self.last_host = ""
        """Where the last attempt went."""
        self._forgotten = HostTally(OTHER_HOSTS)
        self._reasons, self._limits = Labels(MAX_REASONS), Labels(MAX_REASONS)

    def listen(self, events: Events) -> None:
        events.on("attempt", self._attempt)
        events.on("response", self._response)
        events.on("error", self._error)
        events.on("done", self._ended)
        events.on("failed", self._ended)
        events.on("retry", self._retry)
        events.on("block", self._block)
        events.on("skip", self._skip)
        events.on("wait", self._wait)

    def __missing__(self, host: str) -> HostTally:
        if len(self) >= MAX_HOSTS:
            for quiet in self._by_activity()[MAX_HOSTS // 2 :]:
                self._forgotten.add(self.pop(quiet.name))
        tally = self[host] = HostTally(host)
        return tally

    def _by_activity(self) -> list[HostTally]:
        return sorted(self.values(), key=lambda host: -host.activity)

    def busiest(self, count: int) -> list[HostTally]:
        """That many hosts, and then all the others as one, if there are any."""
        hosts = self._by_activity()
        others = _summed(OTHER_HOSTS, [self._forgotten, *hosts[count:]])
        return [*hosts[:count], others] if others.activity else hosts[:count]

    def total(self) -> HostTally:
        return _summed("total", [self._forgotten, *self.values()])

    def _attempt(self, event: Event) -> None:
        host = self[event.host]
        host.attempts += 1
        host.in_flight += 1
        host.rate, self.last_host = event.rate, event.host

    def _response(self, event: Event) -> None:
        host = self[event.host]
        host.in_flight -= 1
        host.responses += 1
        host.wire_seconds += event.seconds
        if event.status == 429:
            host.too_many += 1

    def _error(self, event: Event) -> None:
        self[event.host].in_flight -= 1

    def _ended(self, event: Event) -> None:
        if failure := failure_of(event):
            self[event.host].failures[self._reasons[failure]] += 1
        else:
            self[event.host].pages += 1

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


def _summed(name: str, hosts: list[HostTally]) -> HostTally:
    total = HostTally(name)
    for host in hosts:
        total.add(host)
    return total

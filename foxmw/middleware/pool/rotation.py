"""Whose turn it is, among the proxies or the keys that one host is asked with."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from itertools import count
from math import inf
from typing import Generic, TypeVar

from pqdict import pqdict

from foxmw.limits import Identity, Pause
from foxmw.pacing.backend import EPSILON

# A rest doubles up to this many seconds, or this share of the time that the failures have lasted if that is longer.
LONGEST_REST, OUTAGE_SHARE = 10.0, 0.08
# A rest also lasts this many times as long as the failure took, so that timeouts do not use up a host's concurrency.
SLOW_FAILURE = 3
# Seconds between checks during a wait that has no known end.
POLL = 0.05


@dataclass(slots=True, eq=False)
class MemberHealth:
    """Times are `Clock.now()`."""

    has_served: bool = False
    failures: int = 0
    """In a row."""
    failing_since: float = inf
    failure_took: float = 0.0
    cause: object = None
    """The status or the type of error of the last failure."""
    rest: float = 0.0
    """Seconds of the last rest; 0 while it is healthy."""
    rests_until: float = -inf
    in_flight: int = 0

    @property
    def is_failing(self) -> bool:
        """One failure among successes may be chance."""
        return self.failures > (1 if self.has_served else 0)

    def served(self) -> None:
        self.has_served, self.failures, self.failing_since, self.rest, self.rests_until = True, 0, inf, 0.0, -inf

    def failed(self, now: float, took: float, cause: object = None) -> None:
        self.cause = cause
        self.failures, self.failing_since, self.failure_took = self.failures + 1, min(self.failing_since, now), took

    def send_to_rest(self, now: float, resting: set["MemberHealth"], at_least: float = 0.0) -> None:
        """A rest lasts at least a second for each `resting` member, so a long dead list gets one probe a second."""
        resting.add(self)
        # Requests that were in flight together count as one failure.
        if now + EPSILON >= self.rests_until:
            longest = max(LONGEST_REST, OUTAGE_SHARE * (now - self.failing_since))
            self.rest = max(min(2 * self.rest, longest), SLOW_FAILURE * self.failure_took, len(resting), at_least)
            self.rests_until = now + self.rest

    def wait(self, now: float) -> float:
        """After a rest, one request at a time probes it."""
        return max(self.rests_until - now, POLL if self.rest and self.in_flight else 0.0)


@dataclass(slots=True, eq=False)
class Member:
    """A proxy or a key."""

    name: str
    """Stays the same from run to run, since limits are stored under it."""
    label: str
    """What a user reads. Neither holds a secret."""
    health: MemberHealth = field(default_factory=MemberHealth)


M = TypeVar("M", bound=Member)


@dataclass(slots=True, eq=False)
class HostMember(Generic[M]):
    """A member, with how it fares at one host."""

    member: M
    health: MemberHealth = field(default_factory=MemberHealth)
    identity: Identity | None = None
    """The proxy and key of its last request."""
    turn: int = 0
    """Grows with each use; 0 before the first."""


class Rotation(Generic[M]):
    """Each member is either ready or waiting. A choice takes O(log n), amortized.

    Members join as their first turn comes, so a host with few requests takes little memory.
    """

    def __init__(self, members: Sequence[M], first: int) -> None:
        self._not_yet_used = (members[(first + index) % len(members)] for index in range(len(members)))
        self.entries: dict[str, HostMember[M]] = {}
        self.last_served: HostMember[M] | None = None
        self.resting: set[MemberHealth] = set()
        self._ready: pqdict[HostMember[M], tuple[int, int]] = pqdict()
        """By requests in flight, and then by the last use."""
        self._waiting: pqdict[HostMember[M], tuple[float, str]] = pqdict()
        """By the end of the wait, with its cause."""
        self._turns = count(1)

    def entry(self, member: M) -> HostMember[M]:
        if member.name not in self.entries:
            self.entries[member.name] = HostMember(member)
            self.mark_ready(self.entries[member.name])
        return self.entries[member.name]

    def choose(
        self, now: float, pause_of: Callable[[HostMember[M]], Pause], avoid: Container[str]
    ) -> tuple[HostMember[M], Pause]:
        """The next member that can go, else one to `avoid` that can, else the one that waits least."""
        while self._waiting and self._waiting.topvalue()[0] <= now + EPSILON:
            self.mark_ready(self._waiting.top())
        avoided = []
        while entry := self._next_ready():
            if (pause := pause_of(entry)).seconds:
                self._waiting[self._ready.pop()] = now + pause.seconds, pause.term
            elif entry.member.name in avoid:
                avoided.append(self._ready.pop())
            else:
                break
        for each in avoided:
            self.mark_ready(each)
        if entry or avoided:
            return entry or avoided[0], Pause()
        entry, (until, term) = self._waiting.topitem()
        return entry, Pause(until - now, term)

    def use(self, entry: HostMember[M]) -> None:
        entry.turn = next(self._turns)
        self.mark_ready(entry)

    def mark_ready(self, entry: HostMember[M]) -> None:
        """It counts as ready until `choose` finds that it must wait."""
        self._waiting.pop(entry, None)
        self._ready[entry] = entry.health.in_flight, entry.turn

    def _next_ready(self) -> HostMember[M] | None:
        while (not self._ready or self._ready.top().turn) and (member := next(self._not_yet_used, None)):
            self.entry(member)
        return self._ready.top(None)

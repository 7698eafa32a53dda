"""Which requests could go now, counting those already on their way to the gate."""

from collections.abc import Callable, Hashable
from math import inf

from foxmw.clock import Clock
from foxmw.limits import Host, Limits
from foxmw.pacing.backend import Limiter, Wait
from foxmw.pacing.budget import EPSILON

# A way from the queue to the gate that takes fewer seconds than this is not worth a head start.
SHORT_WAY = 0.05
WAYS = "ways"


def paused_line(host: str) -> str:
    """Local pauses have their own line, since not every request to the host is under them."""
    return f"paused:{host}"


def head_start(host: Host) -> float:
    """Seconds by which a request should leave the queue early."""
    # The shorter of the last two ways, since one alone may have waited for robots.txt.
    return float(min(host.state.get(WAYS, (0.0,))))


class Forecast:
    """A guess, and only ever a way to save time: the gate alone keeps the limits."""

    def __init__(self, limiter: Limiter, clock: Clock) -> None:
        self._limiter, self._now = limiter, clock.now
        self._claims: dict[Hashable, tuple[Limits, float]] = {}
        self.claimed: dict[str, int] = {}
        """For each budget, the requests that have left the queue and are not yet admitted."""
        self.watchers: list[Callable[[str], None]] = []
        """Told the name of each line that may have got room."""

    def wait(self, limits: Limits, ahead: Callable[[str], int]) -> Wait | None:
        """The longest wait that a request with these limits can expect."""
        host, longest = limits.host, None
        if limits.pause > EPSILON:
            longest = Wait(paused_line(host.name), limits.paused_by, limits.pause, limits.pause)
        elif limits.single and host.in_flight + ahead(host.name):
            longest = Wait(paused_line(host.name), limits.paused_by, 0.0, inf)
        for limit in limits.budgets:
            wait = self._limiter.peek(limit, ahead(limit.budget))
            if wait and (longest is None or wait.seconds > longest.seconds):
                longest = wait
        return longest

    def claims_on(self, budget: str) -> int:
        return self.claimed.get(budget, 0)

    def claim(self, owner: Hashable, limits: Limits) -> None:
        if owner not in self._claims:
            self._claims[owner] = limits, self._now()
            for limit in limits.budgets:
                self.claimed[limit.budget] = self.claimed.get(limit.budget, 0) + 1

    def arrived(self, owner: Hashable) -> None:
        """Times the way to the gate, which a project's own middlewares can make long."""
        if claim := self._claims.get(owner):
            state, seconds = claim[0].host.state, self._now() - claim[1]
            if seconds > SHORT_WAY:
                state[WAYS] = state.get(WAYS, (0.0, 0.0))[1], seconds
            else:
                state.pop(WAYS, None)

    def drop_claim(self, owner: Hashable) -> None:
        """Ends a claim, if there is one."""
        if (claim := self._claims.pop(owner, None)) is None:
            return
        limits, _ = claim
        for limit in limits.budgets:
            if left := self.claimed.pop(limit.budget) - 1:
                self.claimed[limit.budget] = left
        self.changed(limits)

    def changed(self, limits: Limits) -> None:
        for watcher in self.watchers:
            watcher(paused_line(limits.host.name))
            for limit in limits.budgets:
                watcher(limit.budget)

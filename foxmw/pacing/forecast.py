"""Which requests could go now, counting those already on their way to the gate."""

from collections.abc import Callable, Hashable
from math import inf

from foxmw.limits import Limits
from foxmw.pacing.backend import Limiter, Wait
from foxmw.pacing.budget import EPSILON


def paused_line(host: str) -> str:
    """Local pauses have their own line, since not every request to the host is under them."""
    return f"paused:{host}"


class Forecast:
    """A guess, and only ever a way to save time: the gate alone keeps the limits."""

    def __init__(self, limiter: Limiter) -> None:
        self._limiter = limiter
        self._claims: dict[Hashable, Limits] = {}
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
            self._claims[owner] = limits
            for limit in limits.budgets:
                self.claimed[limit.budget] = self.claimed.get(limit.budget, 0) + 1

    def drop_claim(self, owner: Hashable) -> None:
        """Ends a claim, if there is one."""
        if (limits := self._claims.pop(owner, None)) is None:
            return
        for limit in limits.budgets:
            if left := self.claimed.pop(limit.budget) - 1:
                self.claimed[limit.budget] = left
        self.changed(limits)

    def changed(self, limits: Limits) -> None:
        for watcher in self.watchers:
            watcher(paused_line(limits.host.name))
            for limit in limits.budgets:
                watcher(limit.budget)

"""The backend of a single process."""

from collections.abc import Sequence

from foxmw.clock import Clock
from foxmw.errors import GenerationRetired
from foxmw.idle import IdleMap
from foxmw.limits import Limit
from foxmw.pacing.backend import Outcome, Pace, Permit, Tally, Wait
from foxmw.pacing.budget import PACE_MEMORY, Budget


class MemoryBackend:
    def __init__(self, clock: Clock) -> None:
        self._now = clock.now
        self._retired = -1
        self.budgets = IdleMap(Budget, clock)

    def peek(self, limit: Limit, ahead: int) -> Wait | None:
        return self.budgets[limit.budget].wait(limit, self._now(), ahead)

    async def admit(self, limits: Sequence[Limit], generation: int, draw: float) -> Permit | Wait:
        self.check(generation)
        now, longest = self._now(), None
        for limit in limits:
            wait = self.budgets[limit.budget].wait(limit, now)
            if wait and (longest is None or wait.seconds > longest.seconds):
                longest = wait
        return longest or self.book(limits, draw)

    def check(self, generation: int) -> None:
        if generation <= self._retired:
            raise GenerationRetired(f"generation {generation} of the limits is retired")

    def book(self, limits: Sequence[Limit], draw: float) -> Permit:
        """Records a send, whatever the limits say."""
        now = self._now()
        for limit in limits:
            self.budgets[limit.budget].book(limit, now, draw)
        host = self.budgets.entries[limits[0].budget]
        return Permit(limits, now, host.admitted, host.in_flight, host.pace)

    async def release(self, permit: Permit, outcome: Outcome) -> Tally | None:
        now, budgets = self._now(), self.budgets.entries
        for limit in permit.limits:
            budgets[limit.budget].finish(limit, now, permit.at, outcome.late)
        host = budgets[permit.limits[0].budget]
        host.served += outcome.served
        host.refused += outcome.refused
        if outcome.hold:
            host.held_until = max(host.held_until, now + outcome.hold)
        if not (outcome.refused or host.pace.version):
            return None
        return Tally(
            now,
            host.since,
            host.admitted,
            host.served,
            host.refused,
            host.in_flight,
            host.mean_gap,
            host.pace,
        )

    async def hold(self, host: str, seconds: float, pace: Pace | None = None) -> None:
        now, budget = self._now(), self.budgets[host]
        budget.held_until = max(budget.held_until, now + seconds)
        if pace and pace.version > budget.pace.version:
            budget.pace, budget.expires = pace, max(budget.expires, now + PACE_MEMORY)

    async def retire(self, generation: int) -> None:
        self._retired = max(self._retired, generation)

    async def health(self) -> None:
        """Memory is always ready."""

    async def close(self) -> None:
        """Nothing is open."""

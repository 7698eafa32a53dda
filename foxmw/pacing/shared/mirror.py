"""A local mirror of this worker's use of a shared backend. It serves during an outage, and is written back after."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

from foxmw.clock import Clock
from foxmw.limits import IdleMap, Limit
from foxmw.pacing.backend import Backend, Outcome, Permit, Tally
from foxmw.pacing.memory import MemoryBackend
from foxmw.pacing.shared.fleet import FleetBackend
from foxmw.pacing.shared.health import Health, Unreachable
from foxmw.pacing.shared.replies import Replies

_BATCH = 100
_Call = Callable[[], Coroutine[Any, Any, object]]


@dataclass(slots=True)
class _Flight:
    own: Permit
    shared: Permit | None
    overdue: float


class Mirror:
    def __init__(self, backend: Backend, health: Health, clock: Clock) -> None:
        self._backend, self._health, self._now = backend, health, clock.now
        self.own, self.replies = MemoryBackend(clock), IdleMap(Replies, clock)
        self._flights: dict[str, _Flight] = {}
        self._numbers = count()
        self._owed: list[_Call] = []
        self._offset = 0.0

    def book(self, limits: Sequence[Limit], draw: float, shared: Permit | None = None, overdue: float = 0.0) -> Permit:
        """Records a send. `shared` is the backend's permit, if any, which came `overdue` seconds late."""
        lease, host = f"own{next(self._numbers)}", self.own.budgets[limits[0].budget]
        own = self.own.book(limits, draw)
        self._flights[lease] = _Flight(own, shared, overdue)
        if shared is None:
            return own._replace(at=own.at + self._offset, lease=lease)
        # The learner's state refers to the backend's counts and times, so the mirror continues from those.
        host.pace, host.admitted, self._offset = shared.pace, shared.number, shared.at - own.at
        return shared._replace(lease=lease)

    async def release(self, permit: Permit, outcome: Outcome) -> tuple[Tally | None, Coroutine[Any, Any, Tally | None]]:
        """Ends a permit here. Gives the counters to use in an outage, and the call that ends it in the backend."""
        flight = self._flights.pop(permit.lease)
        for limit in flight.own.limits:
            self.replies[limit.budget].released(self._now() - flight.own.at)
        tally = await self.own.release(flight.own, outcome)
        if tally and not self._health.reachable:
            return tally._replace(now=tally.now + self._offset, since=tally.since + self._offset), self._tell(
                flight, outcome
            )
        return None, self._tell(flight, outcome)

    async def _tell(self, flight: _Flight, outcome: Outcome) -> Tally | None:
        shared, health, name = flight.shared, self._health, flight.own.limits[0].budget
        with suppress(Unreachable):
            if shared and health.reachable:
                late = outcome._replace(late=outcome.late + flight.overdue)
                if tally := await health.call(self._backend.release(shared, late)):
                    host = self.own.budgets[name]
                    host.served, host.refused = tally.served, tally.refused
                return tally
            if shared:
                self._owed.append(partial(self._backend.release, shared, outcome._replace(hold=0.0, allowance=None)))
            elif outcome.hold and health.reachable:
                await health.call(self._backend.hold(name, outcome.hold))
        return None

    async def restore(self, *, drain: bool) -> None:
        """Tells the backend what it has missed or lost. Raises `Unreachable`."""
        while self._owed:
            await self._health.call(self._owed.pop()())
        now = self._now()
        calls: list[_Call] = [
            partial(self._backend.hold, name, max(budget.held_until - now, 0), budget.pace)
            for name, budget in self.own.budgets.entries.items()
            if budget.held_until > now or (budget.pace.version and budget.is_needed(now))
        ]
        if isinstance(self._backend, FleetBackend):
            calls += self._restore_budgets(self._backend, drain)
        for start in range(0, len(calls), _BATCH):
            batch = [self._health.call(call()) for call in calls[start : start + _BATCH]]
            if any(await asyncio.gather(*batch, return_exceptions=True)):
                raise Unreachable

    def _restore_budgets(self, fleet: FleetBackend, drain: bool) -> list[_Call]:
        flying = defaultdict(list)
        for lease, flight in self._flights.items():
            for limit in flight.own.limits:
                flying[limit.budget].append(lease)

        def shared(lease: str) -> Permit:
            flight = self._flights[lease]
            flight.shared = flight.shared or flight.own._replace(
                at=flight.own.at + fleet.membership.offset, lease=lease
            )
            return flight.shared

        async def restore(limit: Limit) -> None:
            permits = [shared(lease) for lease in flying[limit.budget] if lease in self._flights]
            await fleet.restore(limit, self.own.budgets[limit.budget], permits, drain=drain)

        now = self._now()
        return [
            partial(restore, replies.limit)
            for name, replies in self.replies.entries.items()
            if replies.is_needed(now) or name in flying
        ]

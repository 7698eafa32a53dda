"""Stands between the gate and a shared backend: spares it needless questions, and outlives its outages."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from math import inf
from random import randrange

from foxmw.clock import Clock
from foxmw.config.schema import LimiterOptions
from foxmw.errors import GenerationRetired, LimiterUnavailable
from foxmw.events import Events
from foxmw.limits import Limit
from foxmw.pacing.backend import Backend, Outcome, Pace, Permit, Tally, Wait
from foxmw.pacing.fleet import FleetBackend, Seat
from foxmw.pacing.ledger import Ledger
from foxmw.pacing.link import HEARTBEAT, Link, Unreachable
from foxmw.pacing.share import share_wait
from foxmw.tasks import Tasks

# Nothing announces the end of an outage to a waiting request, so it looks again within these seconds.
SHORTEST_NAP, LONGEST_NAP = 0.02, 1.0
# A permit that takes this many seconds longer than it should counts as a late send.
TOLERANCE = 0.005


class Failover:
    """A `Limiter`. Only `admit` raises, and only `GenerationRetired` and `LimiterUnavailable`."""

    def __init__(self, backend: Backend, options: LimiterOptions, clock: Clock, events: Events) -> None:
        self._backend, self._options, self._now = backend, options, clock.now
        self._fleet = fleet = backend if isinstance(backend, FleetBackend) else None
        self._lead = fleet.lead if fleet else 0.0
        self._link = Link(options, clock, events, fleet.renew if fleet else None, self._fell, self._recover)
        self._ledger = Ledger(backend, self._link, clock)
        self._own, self._answers = self._ledger.own, self._ledger.answers
        self._tasks = Tasks()
        workers = options.workers or 1
        self._seat = Seat(randrange(workers), workers, clock.wall() - clock.now())
        self._lost_state, self._handover_ends = False, -inf

    def peek(self, limit: Limit, ahead: int) -> Wait | None:
        return self._known_wait(limit, ahead) or self._answers[limit.budget].crowd(ahead, self._now())

    async def admit(self, limits: Sequence[Limit], generation: int, draw: float) -> Permit | Wait:
        async with self._answers[limits[0].budget].turn:
            while True:
                self._own.check(generation)
                if self._link.gave_up and not self._link.up:
                    raise LimiterUnavailable("The shared limiter is down, past limiter.give_up_after")
                if waits := [wait for limit in limits if (wait := self._known_wait(limit, 0))]:
                    return max(waits, key=lambda wait: (wait.seconds, wait.ask_in))
                for limit in limits:
                    self._answers[limit.budget].asked(limit, self._now())
                if not self._link.up:
                    lifted = self._options.failure_mode == "open"
                    return self._ledger.book([Limit(each.budget) for each in limits] if lifted else limits, draw)
                # The question runs to its end even if the caller leaves, so that a permit can be given back.
                asking = self._tasks.spawn(self._ask(limits, generation, draw))
                try:
                    if answer := await asyncio.shield(asking):
                        return answer
                except asyncio.CancelledError:
                    self._tasks.spawn(self._give_back(asking))
                    raise

    async def release(self, permit: Permit, outcome: Outcome) -> Tally | None:
        return await asyncio.shield(self._tasks.spawn(self._ledger.release(permit, outcome)))

    async def hold(self, host: str, seconds: float, pace: Pace | None = None) -> None:
        await self._own.hold(host, seconds, pace)
        if self._link.reachable:
            with suppress(Unreachable):
                await self._link.call(self._backend.hold(host, seconds, pace))

    async def retire(self, generation: int) -> None:
        await self._own.retire(generation)
        if self._link.reachable:
            with suppress(Unreachable):
                await self._link.call(self._backend.retire(generation))

    async def health(self) -> None:
        await self._backend.health()

    async def close(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)
        await self._link.close(self._backend.close())

    def _known_wait(self, limit: Limit, ahead: int) -> Wait | None:
        link, mode, now = self._link, self._options.failure_mode, self._now()
        if not link.up and (mode == "closed" or link.reachable):
            nap = min(max(link.next_probe - now, 0) + SHORTEST_NAP, LONGEST_NAP)
            return Wait(limit.budget, "limiter", 0.0, nap)
        if not link.up and mode == "open":
            return _napping(self._own.peek(Limit(limit.budget), ahead))
        # What this worker alone has used is a part of what the fleet has used.
        wait, answers = self._own.peek(limit, ahead), self._answers[limit.budget]
        if wait and wait.term == "rate" and link.up:
            wait = wait._replace(ask_in=wait.seconds - self._lead / 2) if wait.seconds > self._lead else None
        if not wait and self._seat.workers > 1 and (not link.up or now < self._handover_ends):
            wait = share_wait(limit, self._own.budgets[limit.budget], answers, self._seat, link.down_since, now)
        return _napping(wait) or (answers.refusal(limit, now) if link.up else None)

    async def _ask(self, limits: Sequence[Limit], generation: int, draw: float) -> Permit | Wait | None:
        asked_at = self._now()
        try:
            answer = await self._link.call(self._backend.admit(limits, generation, draw))
        except Unreachable:
            return None
        self._link.proven, now = True, self._now()
        if isinstance(answer, Wait):
            if answer.term == "hold":
                await self._own.hold(answer.budget, answer.seconds)
            return self._answers[answer.budget].refused(answer, now)
        for limit in limits:
            answers = self._answers[limit.budget]
            answers.room, answers.room_at = answer.room, asked_at
        return self._ledger.book(limits, draw, answer, max(now - asked_at - self._lead - TOLERANCE, 0))

    async def _give_back(self, asking: "asyncio.Task[Permit | Wait | None]") -> None:
        with suppress(GenerationRetired):
            if isinstance(answer := await asking, Permit):
                await self._ledger.release(answer, Outcome())

    def _fell(self) -> None:
        # Until the whole fleet is back, the backend counts too few workers.
        if self._fleet and self._now() >= self._handover_ends:
            rank, seen, offset = self._fleet.seat
            workers = self._options.workers or seen
            self._seat = Seat(rank % workers, workers, offset)

    async def _recover(self) -> None:
        link, options = self._link, self._options
        if not self._fleet:
            await link.call(self._backend.health())
        elif not await link.call(self._fleet.rejoin()):
            self._lost_state = True
        link.reachable = True
        if self._tasks:
            await asyncio.wait(self._tasks)
        await self._ledger.restore(drain=self._lost_state or options.failure_mode != "closed")
        if options.failure_mode != "open":
            # Others may still be on their own: until their next probe, or their next heartbeat if idle.
            longest_probe = min(2 * link.interval, options.cooldown)
            self._handover_ends = self._now() + longest_probe + HEARTBEAT * self._lost_state
        self._lost_state = False


def _napping(wait: Wait | None) -> Wait | None:
    """Bounds a wait of no known length, whose end the gate may not see."""
    return wait._replace(ask_in=min(wait.ask_in, LONGEST_NAP)) if wait and not wait.seconds else wait

"""Stands between the gate and a shared backend: saves needless calls, and handles outages."""

import asyncio
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from math import inf
from random import randrange

from foxmw.clock import Clock
from foxmw.config.schema import LimiterOptions
from foxmw.errors import GenerationRetired, LimiterUnavailable
from foxmw.events import Events
from foxmw.limits import Limit
from foxmw.pacing.backend import Backend, Outcome, Pace, Permit, Tally, Wait
from foxmw.pacing.shared.fleet import FleetBackend, Membership
from foxmw.pacing.shared.health import HEARTBEAT, Health, Unreachable
from foxmw.pacing.shared.local_quota import local_wait
from foxmw.pacing.shared.mirror import Mirror
from foxmw.tasks import Tasks

# Nothing announces the end of an outage to a waiting request, so it looks again within these seconds.
SHORTEST_POLL, LONGEST_POLL = 0.02, 1.0
# A permit that takes this many seconds longer than it should counts as a late send.
TOLERANCE = 0.005


class Failover:
    """A `Limiter`. Only `admit` raises, and only `GenerationRetired` and `LimiterUnavailable`."""

    def __init__(self, backend: Backend, options: LimiterOptions, clock: Clock, events: Events) -> None:
        self._backend, self._options, self._now = backend, options, clock.now
        self._fleet = fleet = backend if isinstance(backend, FleetBackend) else None
        self._lead = fleet.lead if fleet else 0.0
        self._health = Health(options, clock, events, fleet.renew if fleet else None, self._failed, self._recover)
        self._mirror = Mirror(backend, self._health, clock)
        self._own, self._replies = self._mirror.own, self._mirror.replies
        self._tasks = Tasks()
        workers = options.workers or 1
        self._membership = Membership(randrange(workers), workers, clock.wall() - clock.now())
        self._lost_state, self._handover_ends = False, -inf

    def peek(self, limit: Limit, ahead: int) -> Wait | None:
        return self._known_wait(limit, ahead) or self._replies[limit.budget].backlog(ahead, self._now())

    async def admit(self, limits: Sequence[Limit], generation: int, draw: float) -> Permit | Wait:
        replies, now = self._replies[limits[0].budget], self._now()
        # Calls that overlap share a round trip. Where a refusal is likely, one call's reply may spare the others.
        in_turn = any(self._replies[limit.budget].is_contended(now) for limit in limits) or not self._fleet
        async with replies.lock if in_turn else nullcontext():
            while True:
                self._own.check(generation)
                if self._health.gave_up and not self._health.up:
                    raise LimiterUnavailable("The shared limiter is down, past limiter.give_up_after")
                if waits := [wait for limit in limits if (wait := self._known_wait(limit, 0))]:
                    return max(waits, key=lambda wait: (wait.seconds, wait.ask_in))
                for limit in limits:
                    self._replies[limit.budget].asked(limit, self._now())
                if not self._health.up:
                    lifted = self._health.mode == "open"
                    return self._mirror.book([Limit(each.budget) for each in limits] if lifted else limits, draw)
                # The call runs to its end even if the caller is cancelled, so that a permit can be given back.
                asking = self._tasks.spawn(self._ask(limits, generation, draw))
                try:
                    if answer := await asyncio.shield(asking):
                        return answer
                except asyncio.CancelledError:
                    self._tasks.spawn(self._give_back(asking))
                    raise

    async def release(self, permit: Permit, outcome: Outcome) -> Tally | None:
        own_tally, tell_backend = await self._mirror.release(permit, outcome)
        told = self._tasks.spawn(tell_backend)
        # Nothing depends on the reply to a plain release, so it travels with the next admit.
        if self._fleet and outcome.served and not (outcome.allowance or permit.pace.version):
            return None
        return await asyncio.shield(told) or own_tally

    async def hold(self, host: str, seconds: float, pace: Pace | None = None) -> None:
        await self._own.hold(host, seconds, pace)
        if self._health.reachable:
            with suppress(Unreachable):
                await self._health.call(self._backend.hold(host, seconds, pace))

    async def retire(self, generation: int) -> None:
        await self._own.retire(generation)
        if self._health.reachable:
            with suppress(Unreachable):
                await self._health.call(self._backend.retire(generation))

    async def health(self) -> None:
        await self._backend.health()

    async def close(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)
        await self._health.close(self._backend.close())

    def _known_wait(self, limit: Limit, ahead: int) -> Wait | None:
        health, mode, now = self._health, self._health.mode, self._now()
        if not health.up and (mode == "closed" or health.reachable):
            poll = min(max(health.next_probe - now, 0) + SHORTEST_POLL, LONGEST_POLL)
            return Wait(limit.budget, "limiter", 0.0, poll)
        if not health.up and mode == "open":
            return _polling(self._own.peek(Limit(limit.budget), ahead))
        # If this worker's own sends already fill a limit, so do the fleet's.
        wait, replies = self._own.peek(limit, ahead), self._replies[limit.budget]
        if wait and wait.term == "rate" and health.up:
            wait = wait._replace(ask_in=wait.seconds - self._lead / 2) if wait.seconds > self._lead else None
        if not wait and self._membership.workers > 1 and (not health.up or now < self._handover_ends):
            wait = local_wait(limit, self._own.budgets[limit.budget], replies, self._membership, health.down_since, now)
        return _polling(wait) or (replies.refusal(limit, now) if health.up else None)

    async def _ask(self, limits: Sequence[Limit], generation: int, draw: float) -> Permit | Wait | None:
        asked_at = self._now()
        try:
            answer = await self._health.call(self._backend.admit(limits, generation, draw))
        except Unreachable:
            return None
        self._health.proven, now = True, self._now()
        if isinstance(answer, Wait):
            if answer.term == "hold":
                await self._own.hold(answer.budget, answer.seconds)
            return self._replies[answer.budget].refused(answer, now)
        for limit in limits:
            replies = self._replies[limit.budget]
            replies.room, replies.room_at = answer.room, asked_at
        return self._mirror.book(limits, draw, answer, max(now - asked_at - self._lead - TOLERANCE, 0))

    async def _give_back(self, asking: "asyncio.Task[Permit | Wait | None]") -> None:
        with suppress(GenerationRetired):
            if isinstance(answer := await asking, Permit):
                await self.release(answer, Outcome())

    def _failed(self) -> None:
        # Just after an outage the backend counts too few workers, so the earlier count is kept.
        if self._fleet and self._now() >= self._handover_ends:
            rank, seen, offset, known = self._fleet.membership
            workers = self._options.workers or seen
            self._membership = Membership(rank % workers, workers, offset)
            if self._options.failure_mode == "local":
                # The others split the limits without a worker that they have not counted, so it has no share.
                self._health.mode = "local" if known or self._options.workers else "closed"

    async def _recover(self) -> None:
        health, options = self._health, self._options
        if not self._fleet:
            await health.call(self._backend.health())
        elif not await health.call(self._fleet.rejoin()):
            self._lost_state = True
        health.reachable = True
        if self._tasks:
            await asyncio.wait(self._tasks)
        await self._mirror.restore(drain=self._lost_state or options.failure_mode != "closed")
        if options.failure_mode != "open":
            # Other workers keep to their shares until their next probe, or their next heartbeat if idle.
            longest_probe = min(2 * health.interval, options.cooldown)
            self._handover_ends = self._now() + longest_probe + HEARTBEAT * self._lost_state
        self._lost_state = False


def _polling(wait: Wait | None) -> Wait | None:
    """Makes the gate ask again soon about a wait of unknown length, since nothing may wake it when that ends."""
    return wait._replace(ask_in=min(wait.ask_in, LONGEST_POLL)) if wait and not wait.seconds else wait

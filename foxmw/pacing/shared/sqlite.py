"""The backend that the processes of one machine share, and that outlasts them."""

import asyncio
import logging
import sqlite3
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from math import inf
from secrets import randbits
from typing import TypeVar

from foxmw.clock import Clock
from foxmw.config.schema import Config
from foxmw.errors import GenerationRetired, LimiterUnavailable, StateError
from foxmw.events import Event, Events
from foxmw.limits import IdleMap, Limit
from foxmw.pacing.backend import Outcome, Pace, Permit, Tally, Wait
from foxmw.pacing.shared.replies import Replies
from foxmw.pacing.shared.sqlite_file import BudgetFile, StoredBudget
from foxmw.tasks import is_set_within

logger = logging.getLogger(__name__)
T = TypeVar("T")

FILE_NAME = "limits.sqlite3"
# The rest are seconds. Requests in flight stop counting after LEASE_TIME, unless a heartbeat renews them.
HEARTBEAT, LEASE_TIME = 2.0, 10.0
# How long an idle budget is kept, and one with a learned rate.
MEMORY, PACE_MEMORY = 60.0, 30 * 86400.0
# A request may be booked this long before its token is due, so that late timers do not lower a rate.
LEAD = 0.02
# A process that waits for a place asks every POLL, and is handed the next one after TURN.
POLL, TURN = 0.01, 0.2
# A process that is always late must still get its turn.
MAX_REBOOKINGS = 3
_HEARTBEATS_A_PURGE = 300


class SqliteBackend:
    """A `Limiter`. Building one blocks. While the file cannot be written, nothing is sent."""

    def __init__(self, config: Config, clock: Clock, events: Events | None = None) -> None:
        self._file = BudgetFile(config.state_dir / FILE_NAME)
        self._clock, self._events, self._give_up_after = clock, events or Events(), config.limiter.give_up_after
        self._worker, self._retired = randbits(62) + 1, -1
        self._in_flight: Counter[str] = Counter()
        self._replies = IdleMap(Replies, clock)
        self._down_since, self._gave_up = inf, False
        self._heart: asyncio.Task[None] | None = None
        self._closing, self._beats, self._was_used = asyncio.Event(), count(), False

    def peek(self, limit: Limit, ahead: int) -> Wait | None:
        replies, now, wall = self._replies[limit.budget], self._clock.now(), self._clock.wall()
        if (refusal := replies.refusal(limit, now)) and refusal.term == "rate":
            return refusal
        # What other processes have done since can only make a known wait longer.
        if (budget := self._file.last_seen(limit.budget)) and budget.saved_at <= wall:
            with suppress(sqlite3.Error):  # The admit will report it.
                if (wait := budget.wait(limit, wall, ahead)) and wait.seconds > LEAD:
                    # A process that was refused asks for the next token sooner than the one that got the last.
                    return wait._replace(ask_in=wait.seconds - LEAD / 2 * (wait.term == "rate"))
        if 0 < limit.concurrency <= self._in_flight[limit.budget] + ahead:
            return Wait(limit.budget, "concurrency", 0.0, inf)
        return refusal or replies.backlog(ahead, now)

    async def admit(self, limits: Sequence[Limit], generation: int, draw: float) -> Permit | Wait:
        for _ in range(MAX_REBOOKINGS):
            answer = await self._book(limits, generation, draw)
            if isinstance(answer, Wait) or not self._is_late(answer):
                return answer
            await self.release(answer, Outcome())
        return await self._book(limits, generation, draw)

    def _is_late(self, permit: Permit) -> bool:
        """Whether this process stalled after the booking, so that the request would arrive with the next ones."""
        if self._clock.wall() <= permit.at + LEAD:
            return False
        # A place in a quota is too dear to give up.
        return any(each.rate or each.delay for each in permit.limits) and not any(each.quota for each in permit.limits)

    async def _book(self, limits: Sequence[Limit], generation: int, draw: float) -> Permit | Wait:
        if generation <= self._retired:
            raise GenerationRetired(f"generation {generation} of the limits is retired")
        try:
            answer = await self._transact(partial(self._admit, limits, draw))
        except StateError as error:
            return self._while_down(limits[0].budget, error)
        now = self._clock.now()
        for limit in limits:
            self._replies[limit.budget].asked(limit, now)
        if isinstance(answer, Wait):
            return self._replies[answer.budget].refused(answer, now)
        self._in_flight.update(limit.budget for limit in limits)
        if (early := min(answer.at - self._clock.wall(), LEAD)) > 0:
            try:
                await asyncio.sleep(early)
            except asyncio.CancelledError:
                await self.release(answer, Outcome())
                raise
        return answer

    async def release(self, permit: Permit, outcome: Outcome) -> Tally | None:
        for limit in permit.limits:
            self._replies[limit.budget].released(0.0)
            if left := self._in_flight.pop(limit.budget) - 1:
                self._in_flight[limit.budget] = left
        with suppress(StateError):  # The lease ends by itself.
            return await self._transact(partial(self._release, permit, outcome))
        return None

    async def hold(self, host: str, seconds: float, pace: Pace | None = None) -> None:
        def work(now: float) -> None:
            budget = self._load(host, now)
            budget.hold(now, seconds, pace)
            self._save(budget, now)

        with suppress(StateError):
            await self._transact(work)

    async def retire(self, generation: int) -> None:
        self._retired = max(self._retired, generation)

    async def health(self) -> None:
        await self._transact(lambda now: None)

    async def close(self) -> None:
        self._closing.set()
        if self._heart:
            await self._heart
        await asyncio.to_thread(self._file.close)

    def _admit(self, limits: Sequence[Limit], draw: float, now: float) -> Permit | Wait:
        budgets, start, longest = [self._load(limit.budget, now) for limit in limits], now, None
        for budget, limit in zip(budgets, limits, strict=True):
            wait = budget.wait(limit, now)
            if wait and wait.term == "rate" and wait.seconds <= LEAD:
                start = max(start, now + wait.seconds)
                wait = budget.wait(limit, now + wait.seconds)
            wait = wait or self._wait_for_turn(budget, limit, start)
            if wait and (longest is None or wait.seconds > longest[0].seconds):
                longest = wait, budget
        if longest:
            return self._refuse(*longest, draw, now)
        for budget, limit in zip(budgets, limits, strict=True):
            budget.book(limit, start, draw)
            budget.expires = max(budget.expires, start + budget.lasts(limit))
            if budget.wanted_by == self._worker:
                budget.wanted_at = -inf
            self._save(budget, now, 1)
        return Permit(limits, start, budgets[0].admitted, budgets[0].in_flight, budgets[0].pace)

    def _wait_for_turn(self, budget: StoredBudget, limit: Limit, now: float) -> Wait | None:
        """Leaves the last free place to a process that has waited long. Otherwise a busy one would keep them all."""
        if budget.wanted_by == self._worker or not budget.wanted_since + TURN < now < budget.wanted_at + 3 * POLL:
            return None
        budget.in_flight += 1
        wait = budget.wait(limit, now)
        budget.in_flight -= 1
        return wait

    def _refuse(self, wait: Wait, budget: StoredBudget, draw: float, now: float) -> Wait:
        if wait.term == "rate":
            # Whoever asks first within the lead gets the token, and the random part makes that fair.
            wait = wait._replace(ask_in=max(wait.seconds - LEAD * (0.5 + draw / 2), wait.seconds / 100))
        elif not wait.seconds:
            wait = wait._replace(ask_in=POLL * (0.5 + draw))
            # The turn goes to a process with fewer places, or those that have some would keep it among themselves.
            places, _ = budget.leases.get(budget.wanted_by, (0, 0.0))
            if now > budget.wanted_at + TURN or self._in_flight[budget.name] < places:
                budget.wanted_by, budget.wanted_since = self._worker, now
            if budget.wanted_by == self._worker:
                budget.wanted_at = now
        self._save(budget, now)
        return wait

    def _release(self, permit: Permit, outcome: Outcome, now: float) -> Tally | None:
        tally = None
        for limit in permit.limits:
            budget = self._load(limit.budget, now)
            budget.in_flight += 1  # `finish` takes this request off, and `_load` has already left it out.
            budget.finish(limit, now, min(permit.at, now), outcome.late)
            if limit is permit.limits[0]:
                tally = budget.record(outcome, permit.at, now)
            self._save(budget, now)
        return tally

    def _renew(self, now: float) -> None:
        for name in self._in_flight:
            self._save(self._load(name, now), now)

    def _load(self, name: str, now: float) -> StoredBudget:
        budget = self._file.load(name, now)
        budget.leases.pop(self._worker, None)
        budget.in_flight = self._in_flight[name] + sum(count for count, _ in budget.leases.values())
        return budget

    def _save(self, budget: StoredBudget, now: float, admitted: int = 0) -> None:
        if mine := self._in_flight[budget.name] + admitted:
            budget.leases[self._worker] = mine, now + LEASE_TIME
        memory = PACE_MEMORY if budget.pace.gap or budget.pace.concurrency else MEMORY
        self._file.save(budget, now, max(now, budget.expires, budget.held_until, budget.reset_at) + memory)

    async def _transact(self, work: Callable[[float], T]) -> T:
        self._heart, self._was_used = self._heart or asyncio.create_task(self._beat()), True
        result = await self._file.transact(lambda: work(self._clock.wall()))
        if self._down_since < inf:
            self._events.emit(Event("degraded", reason="recovered", seconds=self._clock.now() - self._down_since))
            self._down_since, self._gave_up = inf, False
        return result

    def _while_down(self, budget: str, error: StateError) -> Wait:
        now = self._clock.now()
        if self._down_since == inf:
            self._down_since = now
            logger.error("%s. Nothing is sent until that changes, or limiter.give_up_after has passed.", error)
            self._events.emit(Event("degraded", reason="closed", detail=str(error)))
        if now - self._down_since < self._give_up_after:
            return Wait(budget, "limiter", 0.0, 1.0)
        if not self._gave_up:
            self._gave_up = True
            self._events.emit(Event("degraded", reason="gave_up", seconds=now - self._down_since))
        raise LimiterUnavailable(str(error))

    async def _beat(self) -> None:
        """Renews the leases and tidies the file, for as long as there is traffic."""
        while self._was_used or self._in_flight:
            self._was_used = False
            await is_set_within(self._closing, HEARTBEAT)
            if self._in_flight:
                with suppress(StateError):
                    await self._file.transact(lambda: self._renew(self._clock.wall()))
            purges = next(self._beats) % _HEARTBEATS_A_PURGE == 0
            await asyncio.to_thread(self._file.tidy, self._clock.wall() if purges else None)
            if self._closing.is_set():
                break
        self._heart = None

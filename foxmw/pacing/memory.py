"""The backend of a single process, and the arithmetic of a budget."""

from bisect import insort
from collections import deque
from collections.abc import Sequence
from math import inf

from foxmw.clock import Clock
from foxmw.errors import GenerationRetired
from foxmw.limits import IdleMap, Limit
from foxmw.pacing.backend import EPSILON, NO_PACE, Allowance, Outcome, Pace, Permit, Tally, Wait

# A learned pace is kept for this many seconds after its last use.
PACE_MEMORY = 600.0
# A published budget is kept for this many seconds after its reset.
BUDGET_MEMORY = 60.0


class Sends(deque[float]):
    """The times of the sends that count against a quota, oldest first."""

    def nth_last(self, n: int) -> float:
        return self[-n] if len(self) >= n else -inf

    def add(self, at: float, window: float) -> None:
        self.append(at)
        while self[0] <= at - window:
            self.popleft()

    def move(self, old: float, new: float) -> None:
        for back, sent in enumerate(reversed(self), 1):
            if sent <= old:
                if sent == old:
                    del self[-back]
                break
        insort(self, new)


class Budget:
    """The history of one budget. It stores no limit, so changing a limit does not reset its counters."""

    __slots__ = (
        "admitted", "burst", "done_at", "draw", "expires", "filled_at", "held_until", "in_flight", "mean_gap",
        "name", "pace", "paced_at", "published_at", "rate", "refused", "remaining", "reset_at", "sends", "sent_at",
        "served", "since", "tokens",
    )  # fmt: skip

    def __init__(self, name: str) -> None:
        self.name = name
        self.in_flight = self.admitted = self.served = self.refused = 0
        self.sent_at = self.done_at = self.paced_at = self.held_until = self.expires = -inf
        self.tokens = self.filled_at = self.rate = self.burst = 0.0
        self.draw = self.since = self.mean_gap = 0.0
        self.remaining, self.reset_at, self.published_at = -1, -inf, -inf
        """The budget that the site last published; -1 is none."""
        self.sends: Sends | None = None
        self.pace = NO_PACE

    def is_needed(self, now: float) -> bool:
        return self.in_flight > 0 or now < max(self.expires, self.held_until, self.reset_at + BUDGET_MEMORY)

    def wait(self, limit: Limit, now: float, ahead: int = 0) -> Wait | None:
        """The longest wait that any term asks for, if `ahead` requests go first."""
        waits = []
        if self.held_until > now:
            waits.append((self.held_until - now, "hold"))
        if limit.rate:
            # A request that costs more than the bucket holds goes when it is full, and leaves a debt.
            needed = min(limit.cost, limit.burst) + ahead * limit.cost
            if (missing := needed - self._tokens(limit, now)) > 0:
                waits.append((missing / limit.rate, "rate"))
        if limit.delay_max:
            due = self.sent_at + limit.delay + (limit.delay_max - limit.delay) * self.draw
            waits.append((max(due - now, 0) + ahead * (limit.delay or limit.delay_max / 2), "delay"))
        if limit.rest_max:
            due = self.done_at + limit.rest + (limit.rest_max - limit.rest) * self.draw
            waits.append((max(due - now, 0) + ahead * limit.rest, "delay"))
        if limit.quota:
            windows, place = divmod(ahead, limit.quota)
            due = now if self.sends is None else self.sends.nth_last(limit.quota - place) + limit.window
            waits.append((max(due - now, 0) + windows * limit.window, "quota"))
        if gap := self.pace.gap:
            waits.append((max(self.paced_at + gap - now, 0) + ahead * gap, "learned"))
        if self.remaining == 0:
            waits.append((self.reset_at - now, "budget"))
        if waits:
            seconds, term = max(waits)
            if seconds > EPSILON:
                return Wait(self.name, term, seconds, seconds)
        if 0 < limit.concurrency <= self.in_flight + ahead:
            return Wait(self.name, "concurrency", 0.0, inf)
        if 0 < self.pace.concurrency <= self.in_flight + ahead:
            return Wait(self.name, "learned", 0.0, inf)
        # After a reset, one request finds out what the new budget is.
        if self.remaining >= 0 and max(self.remaining, 1) <= self.in_flight + ahead:
            return Wait(self.name, "budget", 0.0, inf)
        return None

    def book(self, limit: Limit, now: float, draw: float) -> None:
        if limit.rate:
            self.tokens, self.filled_at = self._tokens(limit, now) - limit.cost, now
            self.rate, self.burst = limit.rate, limit.burst
        if limit.quota:
            if self.sends is None:
                self.sends = Sends()
            self.sends.add(now, limit.window)
        if self.admitted:
            self.mean_gap += (now - self.sent_at - self.mean_gap) / min(self.admitted, 16)
        else:
            self.since = now
        # Timers run late, which would lower the learned rate, so a slightly late send counts as on time.
        due = self.paced_at + self.pace.gap
        self.paced_at = due if 0 <= now - due < self.pace.gap / 2 else now
        self.sent_at, self.draw = now, draw
        self.admitted += 1
        self.in_flight += 1

    def finish(self, limit: Limit, now: float, booked_at: float, late: float) -> None:
        self.in_flight -= 1
        self.done_at = now
        if late:
            self._move(limit, booked_at, booked_at + late)
        self.expires = max(self.expires, now + self.lasts(limit))

    def lasts(self, limit: Limit) -> float:
        """Seconds for which the history can still make a request wait."""
        refill = (self.burst - self.tokens) / self.rate if self.rate else 0.0
        return max(limit.delay_max, limit.rest_max, limit.window, refill, PACE_MEMORY if self.pace.version else 0)

    def record(self, outcome: Outcome, booked_at: float, now: float) -> Tally | None:
        """Counts how the host answered. Gives its counters if the learner has a use for them."""
        self.served += outcome.served
        self.refused += outcome.refused
        if outcome.hold:
            self.held_until = max(self.held_until, now + outcome.hold)
        if outcome.allowance:
            self._publish(outcome.allowance, booked_at, now)
        elif self.remaining > 1 and not outcome.served:
            self.remaining -= 1  # The site may have counted it.
        elif outcome.served and now >= self.reset_at:
            self.remaining = -1
        if not (outcome.refused or self.pace.version):
            return None
        counts = self.admitted, self.served, self.refused, self.in_flight
        return Tally(now, self.since, *counts, self.mean_gap, self.pace)

    def hold(self, now: float, seconds: float, pace: Pace | None) -> None:
        self.held_until = max(self.held_until, now + seconds)
        if pace and pace.version > self.pace.version:
            self.pace, self.expires = pace, max(self.expires, now + PACE_MEMORY)

    def _publish(self, allowance: Allowance, booked_at: float, now: float) -> None:
        (remaining, reset), current = allowance, now < self.reset_at and self.remaining >= 0
        # Responses to overlapping requests arrive in any order, so the lowest count is the latest.
        if not current or booked_at >= self.published_at or remaining <= self.remaining:
            # A reset is rounded up to a second, so the earliest that was given for a window is the closest.
            same_window = current and remaining < self.remaining and now + reset < self.reset_at + 1
            self.remaining, self.reset_at = remaining, min(now + reset, self.reset_at if same_window else inf)
        self.published_at = now

    def _move(self, limit: Limit, booked_at: float, written_at: float) -> None:
        """Counts a request from when it was written, or a slow connect would bunch it with the next."""
        self.sent_at = max(self.sent_at, written_at)
        if limit.rate:
            self.tokens = min(self.tokens, self.burst - limit.cost + (self.filled_at - written_at) * self.rate)
        if limit.quota and self.sends is not None:
            self.sends.move(booked_at, written_at)

    def _tokens(self, limit: Limit, now: float) -> float:
        if not self.rate:
            # A bucket starts full, unless it is new to a budget that is already in use.
            return min(limit.cost, limit.burst) if self.admitted else limit.burst
        # Raising the burst size brings no fresh burst: until the next send, the smaller size applies.
        return min(self.tokens + (now - self.filled_at) * limit.rate, limit.burst, max(self.burst, limit.cost))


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
        return budgets[permit.limits[0].budget].record(outcome, permit.at, now)

    async def hold(self, host: str, seconds: float, pace: Pace | None = None) -> None:
        self.budgets[host].hold(self._now(), seconds, pace)

    async def retire(self, generation: int) -> None:
        self._retired = max(self._retired, generation)

    async def health(self) -> None:
        """Memory is always ready."""

    async def close(self) -> None:
        """Nothing is open."""

"""The arithmetic of one budget in memory."""

from bisect import insort
from collections import deque
from math import inf

from foxmw.limits import Limit
from foxmw.pacing.backend import Pace, Wait

# Waits shorter than this are rounding.
EPSILON = 1e-6
# A learned pace outlives its last use by this many seconds.
PACE_MEMORY = 600.0
NO_PACE = Pace()


class Budget:
    """Holds what happened, not what follows from it, so that changed terms apply to the same history."""

    __slots__ = (
        "admitted", "burst", "done_at", "draw", "expires", "filled_at", "held_until", "in_flight", "mean_gap",
        "name", "pace", "paced_at", "rate", "refused", "sends", "sent_at", "served", "since", "tokens",
    )  # fmt: skip

    def __init__(self, name: str) -> None:
        self.name = name
        self.in_flight = self.admitted = self.served = self.refused = 0
        self.sent_at = self.done_at = self.paced_at = self.held_until = self.expires = -inf
        self.tokens = self.filled_at = self.rate = self.burst = 0.0
        self.draw = self.since = self.mean_gap = 0.0
        self.sends: deque[float] | None = None
        self.pace = NO_PACE

    def binds(self, now: float) -> bool:
        return self.in_flight > 0 or now < max(self.expires, self.held_until)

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
            back = limit.quota - place
            due = self.sends[-back] + limit.window if self.sends and len(self.sends) >= back else now
            waits.append((max(due - now, 0) + windows * limit.window, "quota"))
        if gap := self.pace.gap:
            waits.append((max(self.paced_at + gap - now, 0) + ahead * gap, "learned"))
        if waits:
            seconds, term = max(waits)
            if seconds > EPSILON:
                return Wait(self.name, term, seconds, seconds)
        if 0 < limit.concurrency <= self.in_flight + ahead:
            return Wait(self.name, "concurrency", 0.0, inf)
        if 0 < self.pace.concurrency <= self.in_flight + ahead:
            return Wait(self.name, "learned", 0.0, inf)
        return None

    def book(self, limit: Limit, now: float, draw: float) -> None:
        if limit.rate:
            self.tokens, self.filled_at = self._tokens(limit, now) - limit.cost, now
            self.rate, self.burst = limit.rate, limit.burst
        if limit.quota:
            if self.sends is None:
                self.sends = deque()
            self.sends.append(now)
            while self.sends[0] <= now - limit.window:
                self.sends.popleft()
        if self.admitted:
            self.mean_gap += (now - self.sent_at - self.mean_gap) / min(self.admitted, 16)
        else:
            self.since = now
        # A late timer may not lower the learned rate, so a small lateness is made up. A pause is not.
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
        lasts = max(limit.delay_max, limit.rest_max, limit.window, PACE_MEMORY if self.pace.version else 0)
        if self.rate:
            lasts = max(lasts, (self.burst - self.tokens) / self.rate)
        self.expires = max(self.expires, now + lasts)

    def _move(self, limit: Limit, booked_at: float, written_at: float) -> None:
        """Counts a request from when it was written, or a slow connect would bunch it with the next."""
        self.sent_at = max(self.sent_at, written_at)
        if limit.rate:
            self.tokens = min(self.tokens, self.burst - limit.cost + (self.filled_at - written_at) * self.rate)
        if limit.quota and self.sends is not None:
            for back, sent in enumerate(reversed(self.sends), 1):
                if sent <= booked_at:
                    if sent == booked_at:
                        del self.sends[-back]
                    break
            insort(self.sends, written_at)

    def _tokens(self, limit: Limit, now: float) -> float:
        if not self.rate:
            # A bucket starts full, unless it is new to a budget that is already in use.
            return min(limit.cost, limit.burst) if self.admitted else limit.burst
        # Changed terms bring no fresh burst: the bucket is as large as the smaller of the two.
        return min(self.tokens + (now - self.filled_at) * limit.rate, limit.burst, max(self.burst, limit.cost))

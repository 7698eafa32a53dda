"""What a worker remembers of the shared backend's replies about one budget."""

import asyncio
from math import inf

from foxmw.limits import Limit
from foxmw.pacing.backend import Wait

# Seconds: how long replies are kept, and how long a refusal marks a budget as contended.
MEMORY, CONTENDED = 60.0, 5.0
# Seconds between calls if a backend says to wait for a release, which may come from another process.
POLL = 0.05
# Seconds that another worker's download is taken to last, until this worker has timed one.
UNKNOWN_DOWNLOAD = 5.0
# Requests that may be on their way to ask about a budget that is not expected to refuse them.
MAX_ASKING = 8


class Replies:
    __slots__ = (
        "_last_term", "_refusal", "_refused_at", "asked_at", "busy", "limit", "lock", "places", "places_since",
        "room", "room_at",
    )  # fmt: skip

    def __init__(self, budget: str) -> None:
        self.lock = asyncio.Lock()
        """Held during a call, since its reply may also answer the requests behind it."""
        self.limit, self.asked_at = Limit(budget), -inf
        """The limit and the time of the last call."""
        self.room, self.room_at = 0, -inf
        """What was left of the quota, and when."""
        self.places, self.places_since = 0, -inf
        """How much of the quota this worker held when the last outage began, and when that was."""
        self.busy = 0.0
        """About the longest of the recent downloads, in seconds."""
        self._refusal: Wait | None = None
        self._refused_at, self._last_term = -inf, "limiter"

    def is_needed(self, now: float) -> bool:
        limit = self.limit
        return now < self.asked_at + max(MEMORY, limit.window, limit.delay_max, limit.rest_max)

    def asked(self, limit: Limit, now: float) -> None:
        self.limit, self.asked_at, self._refusal = limit, now, None

    def refused(self, wait: Wait, now: float) -> Wait:
        self._refusal, self._refused_at = wait if wait.ask_in < inf else wait._replace(ask_in=POLL), now
        self._last_term = wait.term
        if wait.term == "quota":
            self.room = 0
        elif wait.term == "concurrency":
            self.busy = self.busy or UNKNOWN_DOWNLOAD
        return self._refusal

    def released(self, seconds: float) -> None:
        self.busy = seconds if self.busy == UNKNOWN_DOWNLOAD else max(seconds, (self.busy + seconds) / 2)
        if self._refusal and not self._refusal.seconds and self._refusal.term in ("concurrency", "learned", "budget"):
            self._refusal = None

    def refusal(self, limit: Limit, now: float) -> Wait | None:
        """What is left of the last wait, unless the limit has changed."""
        wait, age = self._refusal, now - self._refused_at
        if wait is None or age > wait.ask_in - 0.001 or limit != self.limit:
            return None
        return Wait(wait.budget, wait.term, max(wait.seconds - age, 0), wait.ask_in - age)

    def is_contended(self, now: float) -> bool:
        return now < self._refused_at + CONTENDED

    def backlog(self, ahead: int, now: float) -> Wait | None:
        """Keeps requests in the queue while enough are on their way to ask. Only the backend knows if they may go."""
        if ahead < (1 if self.is_contended(now) else MAX_ASKING):
            return None
        return Wait(self.limit.budget, self._last_term, 0.0, inf)

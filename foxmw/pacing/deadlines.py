"""How long a request may wait at the gate: until its max_wait, or until a close cuts it off."""

from math import inf

from foxmw.clock import Clock
from foxmw.errors import Interrupted, WaitBudgetExceeded
from foxmw.job import Job
from foxmw.pacing.backend import EPSILON, Wait

# Waits on these terms end by themselves at the host's usual pace, so an orderly close sits them out.
ROUTINE_TERMS = frozenset({"concurrency", "rate", "delay", "learned", "autothrottle"})
# For any other wait, an orderly close allows this many seconds in which the host serves nothing.
CLOSING_GRACE = 30.0


class Deadlines:
    def __init__(self, clock: Clock) -> None:
        self._now, self._closing_since, self._interrupted = clock.now, inf, False

    def begin_close(self, *, interrupt: bool) -> None:
        self._closing_since = min(self._closing_since, self._now())
        self._interrupted |= interrupt

    def time_left(self, job: Job, wait: Wait, max_wait: float | None = None, arrived: float = 0.0) -> float:
        """Seconds for which the request may still wait. Raises if the wait would outlast that."""
        to_close = self._time_to_close(job, wait)
        if max_wait is None:
            return to_close
        left = arrived + max_wait - self._now()
        if wait.seconds > left + EPSILON or left <= EPSILON:
            raise past_max_wait(job, wait, max_wait)
        return min(left, to_close)

    def _time_to_close(self, job: Job, wait: Wait) -> float:
        if self._closing_since == inf:
            return inf
        left = 0.0
        if not (self._interrupted or job.scheduled):
            if wait.term in ROUTINE_TERMS:
                return inf
            if not job.is_robots:
                left = max(self._closing_since, job.host.last_served) + CLOSING_GRACE - self._now()
        if wait.seconds >= left - EPSILON:
            raise Interrupted(f"Closed while a request to {job.lane.host} waited on {wait.term}")
        return left


def past_max_wait(job: Job, wait: Wait, max_wait: float) -> WaitBudgetExceeded:
    more = f"{wait.seconds:.3g} s more" if wait.seconds else "longer"
    message = f"A request to {job.lane.host} must wait {more} ({wait.term}), past max_wait of {max_wait:g} s"
    return WaitBudgetExceeded(message, wait.seconds)

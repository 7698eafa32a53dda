"""How requests wait for their limits, in the host-aware queue and at the gate."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from math import inf
from typing import Generic, TypeVar

from foxmw.clock import Clock
from foxmw.job import Job
from foxmw.limits import Host, Limit, Limits
from foxmw.pacing.backend import EPSILON, Limiter, Wait

T = TypeVar("T", bound=Hashable)

# A request that takes more seconds than this from the queue to the gate is waiting in a middleware.
TRANSIT_TIMEOUT = 0.01
# If a host's requests take longer than this to reach the gate, they leave the queue early to make up for it.
SLOW_TRANSIT = 0.05


class WaitQueues(Generic[T]):
    """A first-in, first-out queue for each budget, so that a free place wakes one waiter and not all.

    `notify` is only ever called for the first waiter of a queue, which stays first until it leaves.
    """

    def __init__(self, notify: Callable[[T], None]) -> None:
        self._notify = notify
        self.queues: dict[str, OrderedDict[T, None]] = {}
        self._budgets: dict[T, str] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def __contains__(self, waiter: T) -> bool:
        return waiter in self._budgets

    def is_first(self, waiter: T) -> bool:
        return waiter in self._budgets and next(iter(self.queues[self._budgets[waiter]])) is waiter

    def join(self, waiter: T, budget: str, seconds: float) -> None:
        """Joins a budget's queue, or stays in it. The first waiter is notified after `seconds`, or by `wake`."""
        if self._budgets.get(waiter) != budget:
            self.leave(waiter)
            self._budgets[waiter] = budget
            self.queues.setdefault(budget, OrderedDict())[waiter] = None
        if self.is_first(waiter):
            self._stop_timer(budget)
            if seconds < inf:
                self._timers[budget] = asyncio.get_running_loop().call_later(seconds, self.wake, budget)

    def overtake(self, waiter: T, rank: Callable[[T], int]) -> None:
        """Moves a waiter to the front of its queue, if its rank is lower than that of the first."""
        queue = self.queues[self._budgets[waiter]]
        if (first := next(iter(queue))) is not waiter and rank(waiter) < rank(first):
            queue.move_to_end(waiter, last=False)
            self._notify(waiter)

    def leave(self, waiter: T) -> None:
        if waiter not in self._budgets:
            return
        was_first, budget = self.is_first(waiter), self._budgets.pop(waiter)
        del self.queues[budget][waiter]
        if not self.queues[budget]:
            del self.queues[budget]
        if was_first:
            self._stop_timer(budget)
            self.wake(budget)

    def wake(self, budget: str) -> None:
        if queue := self.queues.get(budget):
            self._notify(next(iter(queue)))

    def wake_for(self, limits: Limits, must_wait: Callable[[T], bool] = lambda waiter: False) -> None:
        """Wakes the queues that may have room, now that a request with these limits has moved on.

        A budget's queue sleeps on if its first waiter `must_wait`.
        """
        if self.queues:
            self.wake(_paused(limits.host))
            for limit in limits.budgets:
                if (queue := self.queues.get(limit.budget)) and not must_wait(first := next(iter(queue))):
                    self._notify(first)

    def wake_all(self) -> None:
        for budget in list(self.queues):
            self.wake(budget)

    def close(self) -> None:
        for budget in list(self._timers):
            self._stop_timer(budget)

    def _stop_timer(self, budget: str) -> None:
        if timer := self._timers.pop(budget, None):
            timer.cancel()


class Waiters:
    """The jobs that wait at the gate.

    Jobs with the same limits form a group, and only its first job is in a budget's queue. So when another
    budget starts to bind, one job changes queues, however many wait behind it.
    """

    def __init__(self) -> None:
        self.jobs: dict[Job, tuple[asyncio.Event, Hashable]] = {}
        """For each job, the event that wakes it and the key of its group."""
        self._groups: dict[Hashable, OrderedDict[Job, None]] = {}
        self.by_budget: WaitQueues[Job] = WaitQueues(self._wake)

    def ahead_of(self, job: Job, budget: str) -> int:
        """At least this many jobs go before this one on that budget."""
        # The first of any queue yields to nobody, or two jobs could send each other to the back for ever.
        if self.by_budget.is_first(job):
            return 0
        queue = self.by_budget.queues.get(budget, ())
        queued = 0 if job in queue else len(queue)
        group = self._groups.get(self.jobs[job][1] if job in self.jobs else (job.lane, *job.limits))
        if not group or next(iter(group)) is job:
            return queued
        # The first of the group may already be counted in `queued`.
        return max(queued, 1) + (0 if job in self.jobs else len(group) - 1)

    async def wait(self, job: Job, wait: Wait, longest: float) -> None:
        """Sleeps until it is worth asking again, or for `longest` seconds. The job keeps its place until it leaves."""
        if job not in self.jobs:
            # A wait on no budget is the job's own backoff, and nobody may have to wait behind that.
            self.jobs[job] = asyncio.Event(), (job.lane, *job.limits) if wait.budget else job
        woken, key = self.jobs[job]
        group = self._groups.setdefault(key, OrderedDict())
        group[job] = None
        if wait.budget and next(iter(group)) is job:
            self.by_budget.join(job, wait.budget, wait.ask_in)
        timer = asyncio.get_running_loop().call_later(longest, woken.set) if longest < inf else None
        try:
            await woken.wait()
        finally:
            # Cleared before the job asks again, so that a release while it is asking still wakes it.
            woken.clear()
            if timer:
                timer.cancel()

    def leave(self, job: Job) -> None:
        if job not in self.jobs:
            return
        _, key = self.jobs.pop(job)
        self.by_budget.leave(job)
        group = self._groups[key]
        was_first = next(iter(group)) is job
        del group[job]
        if not group:
            del self._groups[key]
        elif was_first:
            self._wake(next(iter(group)))

    def wake_all(self) -> None:
        for job in self.jobs:
            self._wake(job)

    def _wake(self, job: Job) -> None:
        self.jobs[job][0].set()


@dataclass(slots=True, eq=False)
class _Reservation:
    limits: Limits
    left_at: float | None
    """When the request left the queue, if it came from there."""
    expired: bool = False


class Reservations:
    """Counts the requests that have left the queue and are not yet admitted, so it hands out no more than can go.

    They only save time: the gate alone keeps the limits. It never waits for one, since a middleware that holds
    a reserved request may itself be waiting for a download from the same host.
    """

    def __init__(self, limiter: Limiter, clock: Clock) -> None:
        self._limiter, self._now = limiter, clock.now
        self.counts: dict[str, int] = {}
        self.watchers: list[Callable[[Limits], None]] = []
        """Called with the limits whose budgets may have room again."""
        self._reserved: dict[Hashable, _Reservation] = {}
        self._in_transit: dict[_Reservation, None] = {}
        """Those that have neither reached the gate nor expired."""
        self._timer: asyncio.TimerHandle | None = None

    def count(self, budget: str) -> int:
        return self.counts.get(budget, 0)

    def is_full(self, limit: Limit) -> bool:
        """Whether all of a budget's places are taken or reserved, so that only a request's end can free one."""
        wait = self._limiter.peek(limit, self.count(limit.budget))
        return wait is not None and wait.ask_in == inf

    def expected_wait(self, limits: Limits, ahead: Callable[[str], int]) -> Wait | None:
        """The longest wait that a request can expect, if `ahead(budget)` requests go first on each budget."""
        host, longest = limits.host, None
        if limits.pause > EPSILON:
            # The hold of one identity must not keep the others waiting behind it.
            queue = _paused(limits.sender if limits.paused_by == "hold" else host)
            longest = Wait(queue, limits.paused_by, limits.pause, limits.pause)
        elif limits.one_at_a_time and host.in_flight + ahead(host.name) + ahead(_paused(host)):
            longest = Wait(_paused(host), limits.paused_by, 0.0, inf)
        for limit in limits.budgets:
            wait = self._limiter.peek(limit, ahead(limit.budget))
            if wait and (longest is None or min(wait.seconds, limit.ends_in) > longest.seconds):
                longest = wait.at_most(limit.ends_in)
        return longest

    def reserve(self, request: Hashable, limits: Limits, *, in_transit: bool = False) -> None:
        """Reserves a place on each budget, for a request that waits at the gate or is on its way there."""
        if request in self._reserved:
            return
        self._reserved[request] = reservation = _Reservation(limits, self._now() if in_transit else None)
        self._count(reservation, 1)
        if in_transit:
            self._in_transit[reservation] = None
            self._timer = self._timer or asyncio.get_running_loop().call_later(TRANSIT_TIMEOUT, self._expire)

    def arrive(self, request: Hashable) -> None:
        """Times the trip from the queue to the gate, which a project's own middlewares can make long."""
        if (reservation := self._reserved.get(request)) and reservation.left_at is not None:
            host, seconds = reservation.limits.host, self._now() - reservation.left_at
            host.transit_times = (host.transit_times[1], seconds) if seconds > SLOW_TRANSIT else (0.0, 0.0)
            self._end_transit(reservation)
            if reservation.expired:
                self.release(request)

    def release(self, request: Hashable) -> None:
        """Ends the request's reservation, if it has one."""
        if reservation := self._reserved.pop(request, None):
            self._end_transit(reservation)
            self._count(reservation, -1)
            self.changed(reservation.limits)

    def changed(self, limits: Limits) -> None:
        for watcher in self.watchers:
            watcher(limits)

    def _end_transit(self, reservation: _Reservation) -> None:
        self._in_transit.pop(reservation, None)
        if self._timer and not self._in_transit:
            self._timer.cancel()  # It would wake the event loop for nothing.
            self._timer = None

    def _expire(self) -> None:
        """Frees the places of requests that linger in a middleware, so that their hosts do not stand idle."""
        for reservation in list(self._in_transit):
            limits, left_at = reservation.limits, reservation.left_at or 0.0
            # Under a rate or a delay, a request keeps its turn until the next one's has come.
            gap = max(wait.seconds if (wait := self._limiter.peek(limit, 1)) else 0.0 for limit in limits.budgets)
            if self._now() >= left_at + (gap + limits.host.head_start if gap else TRANSIT_TIMEOUT) - EPSILON:
                del self._in_transit[reservation]
                self._count(reservation, -1)
                reservation.expired = True
                self._count(reservation, 1)
                self.changed(limits)
        self._timer = asyncio.get_running_loop().call_later(TRANSIT_TIMEOUT, self._expire) if self._in_transit else None

    def _count(self, reservation: _Reservation, change: int) -> None:
        limits = reservation.limits
        # An expired one still holds the queue back while requests go one at a time, as during a robots.txt fetch.
        for budget in [_paused(limits.host)] if reservation.expired else [limit.budget for limit in limits.budgets]:
            if count := self.counts.pop(budget, 0) + change:
                self.counts[budget] = count


def _paused(host: Host) -> str:
    """The queue for a pause in this process. It is not the host's, since a pause may spare some of its requests."""
    return f"paused:{host.name}"


class Stopwatch:
    """Times one request's wait, and finds the term that it waited on longest."""

    __slots__ = ("_since", "_spent", "_term")

    def __init__(self) -> None:
        self._spent: dict[str, float] = {}
        self._term, self._since = "", 0.0

    def switch(self, term: str, now: float) -> None:
        if self._term:
            self._spent[self._term] = self._spent.get(self._term, 0.0) + now - self._since
        self._term, self._since = term, now

    def stop(self, now: float) -> tuple[float, str]:
        """The seconds in all, and the term."""
        self.switch("", now)
        return sum(self._spent.values()), max(self._spent, key=self._spent.__getitem__)

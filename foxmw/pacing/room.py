"""Where requests wait at the gate."""

import asyncio
from collections import OrderedDict
from collections.abc import Hashable
from math import inf
from typing import NamedTuple

from foxmw.job import Job
from foxmw.pacing.backend import Wait
from foxmw.pacing.waitlist import Waitlist


class _Waiter(NamedTuple):
    alarm: asyncio.Event
    group: Hashable


def _group_of(job: Job) -> Hashable:
    return job.lane, *job.limits


class WaitingRoom:
    """Requests under the same terms form a group, and only its first stands in line for a budget.

    So when another budget starts to bind, one request changes lines, however many wait behind it.
    """

    def __init__(self) -> None:
        self.waiters: dict[Job, _Waiter] = {}
        self._groups: dict[Hashable, OrderedDict[Job, None]] = {}
        self._lines: Waitlist[Job] = Waitlist(self._call)
        self._sleepers: set[asyncio.Event] = set()
        self.wake = self._lines.wake

    def ahead_of(self, job: Job, budget: str) -> int:
        """At least this many go before the job on that budget."""
        # One that has waited its turn yields to nobody, or the heads of two lines would swap places for ever.
        if self._lines.is_first(job):
            return 0
        in_line = self._lines.ahead_of(job, budget)
        waiter = self.waiters.get(job)
        group = self._groups.get(waiter.group if waiter else _group_of(job))
        if not group or next(iter(group)) is job:
            return in_line
        # The group's first may be one of those in line.
        return max(in_line, 1) + (0 if waiter else len(group) - 1)

    async def wait(self, job: Job, wait: Wait, longest: float) -> None:
        """Sleeps until it is worth asking again, or for `longest` seconds. The job keeps its place."""
        if job not in self.waiters:
            self.waiters[job] = _Waiter(asyncio.Event(), _group_of(job))
        group = self._groups.setdefault(self.waiters[job].group, OrderedDict())
        group[job] = None
        if next(iter(group)) is job:
            self._lines.join(job, wait.budget, wait.ask_in)
        await _ring(self.waiters[job].alarm, longest)

    async def sleep(self, seconds: float) -> None:
        """Sleeps in no line, since nobody may be made to wait behind a request's own backoff."""
        self._sleepers.add(alarm := asyncio.Event())
        try:
            await _ring(alarm, seconds)
        finally:
            self._sleepers.remove(alarm)

    def leave(self, job: Job) -> None:
        if (waiter := self.waiters.pop(job, None)) is None:
            return
        self._lines.leave(job)
        group = self._groups[waiter.group]
        was_first = next(iter(group)) is job
        del group[job]
        if not group:
            del self._groups[waiter.group]
        elif was_first:
            self._call(next(iter(group)))

    def wake_all(self) -> None:
        for job in self.waiters:
            self._call(job)
        for alarm in self._sleepers:
            alarm.set()

    def _call(self, job: Job) -> None:
        self.waiters[job].alarm.set()


async def _ring(alarm: asyncio.Event, longest: float) -> None:
    timer = asyncio.get_running_loop().call_later(longest, alarm.set) if longest < inf else None
    try:
        await alarm.wait()
    finally:
        # Cleared before the next question, so that a release during that question is not missed.
        alarm.clear()
        if timer:
            timer.cancel()

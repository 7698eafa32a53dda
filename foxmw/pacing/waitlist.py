"""Lines of waiters, so that a free place wakes one of them and not all."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Hashable
from math import inf
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class Waitlist(Generic[T]):
    """One line for each budget. Only the first in a line is ever called, and it stays first until it leaves."""

    def __init__(self, call: Callable[[T], None]) -> None:
        self._call = call
        self.lines: dict[str, OrderedDict[T, None]] = {}
        self._places: dict[T, str] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def __contains__(self, waiter: T) -> bool:
        return waiter in self._places

    def is_first(self, waiter: T) -> bool:
        return waiter in self._places and next(iter(self.lines[self._places[waiter]])) is waiter

    def ahead_of(self, waiter: T, budget: str) -> int:
        """How many stand before a waiter that is first in that line, or would join its end."""
        return 0 if self._places.get(waiter) == budget else len(self.lines.get(budget, ()))

    def join(self, waiter: T, budget: str, seconds: float) -> None:
        """Joins a line, or stays in it. The first is called after `seconds`, or by `wake`."""
        if self._places.get(waiter) != budget:
            self.leave(waiter)
            self._places[waiter] = budget
            self.lines.setdefault(budget, OrderedDict())[waiter] = None
        if self.is_first(waiter):
            self._stop_timer(budget)
            if seconds < inf:
                self._timers[budget] = asyncio.get_running_loop().call_later(seconds, self.wake, budget)

    def overtake(self, waiter: T, rank: Callable[[T], int]) -> None:
        """Makes a waiter the first of its line, if it has a lower rank than the first."""
        line = self.lines[self._places[waiter]]
        if (first := next(iter(line))) is not waiter and rank(waiter) < rank(first):
            line.move_to_end(waiter, last=False)
            self._call(waiter)

    def leave(self, waiter: T) -> None:
        if (budget := self._places.pop(waiter, None)) is None:
            return
        line = self.lines[budget]
        was_first = next(iter(line)) is waiter
        del line[waiter]
        if not line:
            del self.lines[budget]
        if was_first:
            self._stop_timer(budget)
            self.wake(budget)

    def wake(self, budget: str) -> None:
        if line := self.lines.get(budget):
            self._call(next(iter(line)))

    def wake_lines(self) -> None:
        for budget in list(self.lines):
            self.wake(budget)

    def close(self) -> None:
        for budget in list(self._timers):
            self._stop_timer(budget)

    def _stop_timer(self, budget: str) -> None:
        if timer := self._timers.pop(budget, None):
            timer.cancel()

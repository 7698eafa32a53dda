"""A priority queue that hands out a request only when its host is ready."""

import asyncio
import json
from dataclasses import dataclass
from heapq import heapify, heappop, heappush
from itertools import count
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.pqueues import ScrapyPriorityQueue

from foxmw.crawler.internals import LaneQueues, chosen_slot
from foxmw.crawler.runtime import Runtime
from foxmw.crawler.wire import LATE_SLOTS
from foxmw.errors import ConfigError
from foxmw.events import Event
from foxmw.limits import Host, Lane, Limits
from foxmw.meta import lenient_options_of
from foxmw.middleware.layer import Layer
from foxmw.pacing.budget import EPSILON
from foxmw.pacing.forecast import head_start
from foxmw.pacing.waitlist import Waitlist
from foxmw.urls import origin_of

# JOBDIR stores lanes by name. A plain one has its host's, as in Scrapy; this starts any other, and is its version.
LANE_PREFIX = "1|"
# With JOBDIR_SYNC_EVERY, copies of the delayed requests stay on disk in this lane, in case of a crash.
SPARES = f'{LANE_PREFIX}[""]'
# The end of a claim wakes its line. Until then, a short delay may not become a rate of polling.
CLAIM_POLL = 0.01
_PLAIN = Lane("")[1:]

Rank = tuple[int, int, int, str]
"""Priority, requests under way, turn and name: the least goes first."""


@dataclass(slots=True, eq=False)
class _Line:
    name: str
    lane: Lane
    host: Host
    requests: ScrapyPriorityQueue
    turn: int
    rank: Rank | None = None
    """Set while it is thought to be ready."""
    waiting: tuple[float, str] | None = None
    """Since when, and on which term."""

    def priority(self) -> int:
        """That of its next request: the least goes first."""
        return self.requests.next_priority() or 0


class HostQueue(LaneQueues):
    """Each lane is either ready, in a heap, or stands in line for the budget that it waits on.

    Every step takes O(log hosts). The gate keeps the limits; this only keeps waiting requests out of its way.
    """

    def __init__(self, crawler: Crawler, *args: Any, **kwargs: Any) -> None:
        super().__init__(crawler, *args, **kwargs)
        runtime = Runtime.of(crawler)
        self._wake_engine, self._driver = runtime.install().wake, runtime.driver
        self._gate, self._forecast, self._now = (
            self._driver.gate,
            self._driver.gate.forecast,
            self._driver.context.clock.now,
        )
        self._terms = [each.terms for each in self._driver.chain if isinstance(each, Layer) and each.has_terms]
        self._lines: dict[str, _Line] = {}
        self._ready: list[Rank] = []
        self._waitlist: Waitlist[_Line] = Waitlist(self._call)
        self._delayed: dict[Request, asyncio.TimerHandle] = {}
        self._keeps_spares = bool(self.key) and crawler.settings.getint("JOBDIR_SYNC_EVERY") > 0
        self._turns, self._size = count(), 0
        self._forecast.watchers.append(self._budget_changed)
        self._driver.on_edit.append(self._waitlist.wake_lines)
        self._resume()

    def _resume(self) -> None:
        for name, requests in list(self.pqueues.items()):
            if not requests:
                self.close_lane(name)
            elif name != SPARES:
                self._size += len(requests)
                self._offer(self._add_line(name, _lane_named(name), requests))
        for request in self._take_spares():
            self.push(request)

    def __len__(self) -> int:
        return self._size + len(self._delayed)

    def push(self, request: Request) -> None:
        host = origin_of(request.url).host
        lane = Lane.of(request, host, lenient_options_of(request))
        if slot := chosen_slot(request, host):
            lane = lane._replace(slot=slot)
        name = host if lane[1:] == _PLAIN else LANE_PREFIX + json.dumps(lane)
        line = self._lines.get(name) or self._add_line(name, lane, self.open_lane(name))
        try:
            line.requests.push(request)
            self._size += 1
        finally:
            # A disk queue raises for a request that it cannot store, and the new lane is then empty.
            self._update(line)

    def pop(self) -> Request | None:
        while front := self._front():
            line, limits = front
            request = line.requests.pop()
            assert request
            self._size -= 1
            if limits and (delay := self._gate.delay_of(request, limits)) > EPSILON:
                self._delay(request, delay)
                self._update(line)
                continue
            if limits:
                self._forecast.claim(request, limits)
            if line.waiting:
                since, term = line.waiting
                seconds, line.waiting = self._now() - since, None
                label = lenient_options_of(request).label
                self._driver.events.emit(
                    Event("wait", line.lane.host, request.url, label, seconds=seconds, reason="acquired", detail=term)
                )
            self._waitlist.leave(line)
            line.turn = next(self._turns)
            self._update(line)
            return request
        return None

    def peek(self) -> Request | None:
        front = self._front()
        return front[0].requests.peek() if front else None

    def next_priority(self) -> int | None:
        front = self._front()
        return front[0].requests.next_priority() if front else None

    def close(self) -> dict[str, list[int]]:
        self._take_spares()
        for request, timer in self._delayed.items():
            timer.cancel()
            self.push(request)
        self._delayed.clear()
        self._waitlist.close()
        self._forecast.watchers.remove(self._budget_changed)
        self._driver.on_edit.remove(self._waitlist.wake_lines)
        return super().close()

    def _front(self) -> tuple[_Line, Limits | None] | None:
        """The best lane that can go now. Those found waiting on the way are sent to stand in line."""
        while self._ready:
            line = self._lines.get(self._ready[0][3])
            if line and line.rank is self._ready[0]:
                try:
                    limits = self._limits(line)
                except ConfigError:
                    return line, None  # The gate will raise it again, where it reaches the errback.
                wait = self._forecast.wait(limits, self._forecast.claims_on)
                # A request that is going to fail need not wait to hear it.
                if wait is None or (limits.max_wait is not None and wait.seconds > limits.max_wait):
                    return line, limits
                early = head_start(line.host) if wait.seconds else 0.0
                if early and wait.seconds <= early + EPSILON:
                    return line, limits
                # Before joining a line, which may call another lane into the heap.
                heappop(self._ready)
                line.rank = None
                if line.waiting is None or wait.seconds:
                    line.waiting = (line.waiting[0] if line.waiting else self._now()), wait.term
                ask_in = min(wait.ask_in, wait.seconds - early) if early else wait.ask_in
                self._waitlist.join(
                    line, wait.budget, max(ask_in, CLAIM_POLL * (wait.budget in self._forecast.claimed))
                )
                self._waitlist.overtake(line, _Line.priority)
            else:
                heappop(self._ready)
        return None

    def _limits(self, line: _Line) -> Limits:
        if line.lane.slot or LATE_SLOTS not in line.host.state:
            return self._gate.limits(line.lane, line.host, self._terms)
        # The slot is not known yet, so its terms are left to the gate.
        limits = self._gate.limits(line.lane._replace(slot="unknown"), line.host, self._terms)
        limits.budgets.remove(limits.on_slot())
        return limits

    def _add_line(self, name: str, lane: Lane, requests: ScrapyPriorityQueue) -> _Line:
        line = self._lines[name] = _Line(name, lane, self._driver.hosts[lane.host], requests, next(self._turns))
        line.host.users += 1
        return line

    def _update(self, line: _Line) -> None:
        self.note_change(line.requests)
        if line.requests.next_priority() is None:
            del self._lines[line.name]
            line.host.users -= 1
            self._waitlist.leave(line)
            self.close_lane(line.name)
        elif line.rank or line not in self._waitlist:
            self._offer(line)
        else:
            self._waitlist.overtake(line, _Line.priority)

    def _offer(self, line: _Line) -> None:
        # Only a plain lane hears when its load falls, so only it is ranked by that.
        load = line.host.in_flight + self._forecast.claims_on(line.name) if line.name == line.lane.host else 0
        rank = (line.priority(), load, line.turn, line.name)
        if rank != line.rank:
            line.rank = rank
            heappush(self._ready, rank)
            if len(self._ready) > 2 * len(self._lines) + 64:
                self._ready = [each.rank for each in self._lines.values() if each.rank]
                heapify(self._ready)

    def _call(self, line: _Line) -> None:
        self._offer(line)
        self._wake_engine()

    def _budget_changed(self, budget: str) -> None:
        self._waitlist.wake(budget)
        if (line := self._lines.get(budget)) and line.rank:
            self._offer(line)

    def _delay(self, request: Request, seconds: float) -> None:
        self._delayed[request] = asyncio.get_running_loop().call_later(seconds, self._due, request)
        if self._keeps_spares:
            self._keep_spare(request)

    def _due(self, request: Request) -> None:
        del self._delayed[request]
        self.push(request)
        if len(self.pqueues.get(SPARES, ())) > 2 * len(self._delayed):
            self._take_spares()
            for waiting in self._delayed:
                self._keep_spare(waiting)
        self._wake_engine()

    def _keep_spare(self, request: Request) -> None:
        spares = self.pqueues[SPARES] if SPARES in self.pqueues else self.open_lane(SPARES)
        spares.push(request)
        self.note_change(spares)

    def _take_spares(self) -> list[Request]:
        if SPARES not in self.pqueues:
            return []
        spares = list(iter(self.pqueues[SPARES].pop, None))
        self.close_lane(SPARES)
        return spares


def _lane_named(name: str) -> Lane:
    if not name.startswith(LANE_PREFIX):
        return Lane(name)
    lane = Lane(*json.loads(name.removeprefix(LANE_PREFIX)))
    return lane._replace(skip=tuple(lane.skip))

"""A priority queue that hands out a request only when its host is ready."""

import asyncio
import json
from dataclasses import dataclass
from heapq import heapify, heappop, heappush
from itertools import count
from pathlib import Path
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.pqueues import DownloaderAwarePriorityQueue, ScrapyPriorityQueue

from foxmw.compat import PriorityQueue
from foxmw.crawler.downloader import LATE_SLOTS
from foxmw.crawler.jobdir.migration import MOVED, import_queues
from foxmw.crawler.jobdir.requests import StoredLane, StoredRequests
from foxmw.crawler.runtime import Runtime
from foxmw.crawler.seams import chosen_slot
from foxmw.errors import ConfigError
from foxmw.job import identity_of
from foxmw.layer import Layer
from foxmw.limits import Host, Identity, Lane, Limit, Limits
from foxmw.meta import NOT_BEFORE, lenient_options_of
from foxmw.pacing.backend import EPSILON
from foxmw.pacing.waiting import TRANSIT_TIMEOUT, Stopwatch, WaitQueues
from foxmw.urls import origin_of

# JOBDIR stores lanes by name. A plain lane is named after its host, as in Scrapy. Others start with this version.
LANE_PREFIX = "1|"
# One `pop` sets aside at most this many requests that must wait, so that it never stalls the event loop.
MAX_MOVES = 200
_PLAIN = Lane("")[1:]

Rank = tuple[int, int, int, str]
"""Priority, requests under way, turn and name: the least goes first."""


@dataclass(slots=True, eq=False)
class _LaneQueue:
    name: str
    key: Lane
    host: Host
    requests: ScrapyPriorityQueue | StoredLane
    turn: int
    rank: Rank | None = None
    """Set while it is thought to be ready."""
    stopwatch: Stopwatch | None = None
    """Set while it waits."""
    limit: Limit | None = None
    """Its own terms on the budget that it last waited for. Other requests may have other terms on that budget."""

    def priority(self) -> int:
        """That of its next request: the least goes first."""
        return self.requests.next_priority() or 0


class HostQueue(DownloaderAwarePriorityQueue):
    """Each lane is either ready, in a heap, or in the wait queue of the budget that holds it back.

    Every step takes O(log hosts). The gate keeps the limits; this only keeps waiting requests out of its way.
    """

    def __init__(self, crawler: Crawler, queue_cls: Any, key: str, index: Any = None, **kwargs: Any) -> None:
        """The scheduler builds one in memory, and with JOBDIR a second, whose `key` is Scrapy's folder of queues."""
        super().__init__(crawler, queue_cls, key, **kwargs)
        runtime = Runtime.of(crawler)
        self._job = job.requests if key and (job := runtime.accounting.job) else None
        self._wake_engine, self._driver = runtime.install().wake, runtime.driver
        self._gate, self._now = self._driver.gate, self._driver.context.clock.now
        self._reservations = self._gate.reservations
        self._terms = [each.terms for each in self._driver.chain if isinstance(each, Layer) and each.has_terms]
        self._lanes: dict[str, _LaneQueue] = {}
        self._ready: list[Rank] = []
        self._waiting: WaitQueues[_LaneQueue] = WaitQueues(self._wake_lane)
        self._delayed: dict[int, tuple[Request, asyncio.TimerHandle]] = {}
        """By number, since a spider may queue one request several times."""
        self._turns, self._size = count(), 0
        self._reservations.watchers.append(self._load_changed)
        self._driver.on_edit.append(self._waiting.wake_all)
        if self._job:
            self._resume(self._job)

    def _resume(self, job: StoredRequests) -> None:
        for lane in job.lanes():
            self._size += len(lane)
            self._offer(self._add_lane(lane.name, _lane_named(lane.name), lane))
        import_queues(Path(self.key), job, self._open_disk_queues, self.push)

    def _open_disk_queues(self, folder: str, index: dict[str, list[int]]) -> list[ScrapyPriorityQueue]:
        classes = {"downstream_queue_cls": self.downstream_queue_cls, "start_queue_cls": self._start_queue_cls}
        queues = DownloaderAwarePriorityQueue.from_crawler(self.crawler, key=folder, startprios=index, **classes)  # type: ignore[arg-type]
        return list(queues.pqueues.values())

    def _open_lane(self, name: str) -> ScrapyPriorityQueue | StoredLane:
        if self._job:
            return StoredLane(self._job, name)
        return PriorityQueue(self.crawler, self.downstream_queue_cls, "", start_queue_cls=self._start_queue_cls)

    def __len__(self) -> int:
        return self._size + len(self._delayed)

    def push(self, request: Request, identity: Identity | None = None) -> None:
        host = origin_of(request.url).host
        key = Lane.of(request, host, lenient_options_of(request))
        if slot := chosen_slot(request, host):
            key = key._replace(slot=slot)
        if identity:
            key = key._replace(identity=identity)
        name = host if key[1:] == _PLAIN else LANE_PREFIX + json.dumps(key)
        lane = self._lanes.get(name) or self._add_lane(name, key, self._open_lane(name))
        if (own := identity_of(request)) and self._gate.identities.note(lane.host, own):
            self._waiting.leave(lane)  # It may be waiting for another identity.
        try:
            lane.requests.push(request)
            self._size += 1
        finally:
            # A disk queue raises for a request that it cannot store, and the new lane is then empty.
            self._update(lane)

    def pop(self) -> Request | None:
        for _ in range(MAX_MOVES):
            if not (front := self._front()):
                return None
            lane, limits = front
            request = lane.requests.pop()
            self._size -= 1
            if request is None:
                self._update(lane)
                continue
            if limits and (delay := self._gate.delay_of(request, limits)) > EPSILON:
                self._delay(request, delay)
                self._update(lane)
                continue
            if limits and not limits.lane.identity and (held := self._gate.identities.if_waiting(lane.host, request)):
                # It gets a lane of its own, so that the host's other identities can go on.
                self._update(lane)
                self.push(request, held)
                continue
            if limits:
                self._reservations.reserve(request, limits, in_transit=True)
            if lane.stopwatch:
                (seconds, term), lane.stopwatch = lane.stopwatch.stop(self._now()), None
                self._driver.events.about_request(request, "wait", seconds=seconds, reason="acquired", detail=term)
            self._waiting.leave(lane)
            lane.turn = next(self._turns)
            self._update(lane)
            return request
        self._wake_engine()
        return None

    def peek(self) -> Request | None:
        front = self._front()
        return front[0].requests.peek() if front else None

    def next_priority(self) -> int | None:
        front = self._front()
        return front[0].requests.next_priority() if front else None

    def drain(self) -> list[Request]:
        """Takes out every request, ready or not."""
        requests = self._take_delayed()
        for lane in list(self._lanes.values()):
            requests += iter(lane.requests.pop, None)
            self._update(lane)
        self._size = 0
        return requests

    def close(self) -> Any:
        """Gives what the scheduler writes as the index of its disk queues."""
        for request in self._take_delayed():
            self.push(request)
        self._waiting.close()
        self._reservations.watchers.remove(self._load_changed)
        self._driver.on_edit.remove(self._waiting.wake_all)
        return MOVED if self._size else {}

    def _front(self) -> tuple[_LaneQueue, Limits | None] | None:
        """The best lane that can go now. Lanes that turn out not to be ready are moved to a wait queue."""
        while self._ready:
            lane = self._lanes.get(self._ready[0][3])
            if lane and lane.rank is self._ready[0]:
                try:
                    limits = self._limits(lane)
                except ConfigError:
                    return lane, None  # The gate will raise it again, where it reaches the errback.
                wait = self._reservations.expected_wait(limits, self._reservations.count)
                # A request that would wait past its max_wait goes to the gate at once, and fails there.
                if wait is None or (limits.max_wait is not None and wait.seconds > limits.max_wait):
                    return lane, limits
                early = lane.host.head_start if wait.seconds else 0.0
                if early and wait.seconds <= early + EPSILON:
                    return lane, limits
                # Popped first, since joining a wait queue may push another lane onto the heap.
                heappop(self._ready)
                lane.rank = None
                lane.stopwatch = lane.stopwatch or Stopwatch()
                lane.stopwatch.switch(wait.term, self._now())
                ask_in = min(wait.ask_in, wait.seconds - early) if early else wait.ask_in
                if self._reservations.count(wait.budget):
                    # The end of a reservation wakes the lane anyway, so a very short delay need not be polled.
                    ask_in = max(ask_in, TRANSIT_TIMEOUT)
                self._gate.long_waits.log(limits.sender, wait.term, wait.seconds)
                lane.limit = limits.on(wait.budget)
                self._waiting.join(lane, wait.budget, ask_in)
                self._waiting.overtake(lane, _LaneQueue.priority)
            else:
                heappop(self._ready)
        return None

    def _limits(self, lane: _LaneQueue) -> Limits:
        key = lane.key
        if not key.identity and (identity := self._gate.identities.only(lane.host)):
            key = key._replace(identity=identity)
        if key.slot or LATE_SLOTS not in lane.host.state:
            return self._gate.limits(key, lane.host, self._terms)
        # The slot is not known yet, so its terms are left to the gate.
        limits = self._gate.limits(key._replace(slot="unknown"), lane.host, self._terms)
        limits.budgets.remove(limits.on_slot())
        return limits

    def _add_lane(self, name: str, key: Lane, requests: ScrapyPriorityQueue | StoredLane) -> _LaneQueue:
        lane = self._lanes[name] = _LaneQueue(name, key, self._driver.hosts[key.host], requests, next(self._turns))
        lane.host.users += 1
        return lane

    def _update(self, lane: _LaneQueue) -> None:
        if lane.requests.next_priority() is None:
            del self._lanes[lane.name]
            lane.host.users -= 1
            self._waiting.leave(lane)
        elif lane.rank or lane not in self._waiting:
            self._offer(lane)
        else:
            self._waiting.overtake(lane, _LaneQueue.priority)

    def _load(self, lane: _LaneQueue) -> int:
        """Only a plain lane is ranked by its host's load, since only it is told when that falls."""
        return lane.host.in_flight + self._reservations.count(lane.name) if lane.name == lane.key.host else 0

    def _offer(self, lane: _LaneQueue) -> None:
        rank = (lane.priority(), self._load(lane), lane.turn, lane.name)
        if rank != lane.rank:
            lane.rank = rank
            heappush(self._ready, rank)
            if len(self._ready) > 2 * len(self._lanes) + 64:
                self._ready = [each.rank for each in self._lanes.values() if each.rank]
                heapify(self._ready)

    def _wake_lane(self, lane: _LaneQueue) -> None:
        self._offer(lane)
        self._wake_engine()

    def _is_full(self, lane: _LaneQueue) -> bool:
        return lane.limit is not None and self._reservations.is_full(lane.limit)

    def _load_changed(self, limits: Limits) -> None:
        self._waiting.wake_for(limits, self._is_full)
        if (lane := self._lanes.get(limits.lane.host)) and lane.rank and lane.rank[1] != self._load(lane):
            self._offer(lane)

    def _delay(self, request: Request, seconds: float) -> None:
        number = next(self._turns)
        self._delayed[number] = request, asyncio.get_running_loop().call_later(seconds, self._due, number)

    def _due(self, number: int) -> None:
        request, _ = self._delayed.pop(number)
        request.meta.pop(NOT_BEFORE, None)
        self.push(request)
        self._wake_engine()

    def _take_delayed(self) -> list[Request]:
        delayed, self._delayed = self._delayed, {}
        for _, timer in delayed.values():
            timer.cancel()
        return [request for request, _ in delayed.values()]


def _lane_named(name: str) -> Lane:
    if not name.startswith(LANE_PREFIX):
        return Lane(name)
    lane = Lane(*json.loads(name.removeprefix(LANE_PREFIX)))
    return lane._replace(skip=tuple(lane.skip), identity=lane.identity and Identity(*lane.identity))

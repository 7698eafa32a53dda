"""Servers with unpublished limits, and a crawl of one of them in virtual time."""

from collections import deque
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count
from math import ceil, inf
from random import Random

from foxmw.limits import Limit
from foxmw.pacing.backend import Outcome, Pace, Permit
from foxmw.pacing.learner import learn
from foxmw.pacing.memory import MemoryBackend
from foxmw.retry_policy import backoff
from foxmw.testing import FakeClock

RETRIES, FREE_RETRIES = 3, 10
BAD_PAGE = 500

# A server is a function of the time, the page and the requests that it is working on.
# It gives 0 to serve the page, or the seconds until it would.


def unlimited(now, page, busy):
    return 0


def bucket(rate, burst, *, counts_refused=False, later=(inf, 0)):
    """`later` is a time, and the rate from then on."""
    tokens, last = burst, 0.0

    def server(now, page, busy):
        nonlocal tokens, last
        current = rate if now < later[0] else later[1]
        tokens, last = min(burst, tokens + (now - last) * current), now
        refused = tokens < 1
        if counts_refused or not refused:
            tokens = max(tokens - 1, -burst)
        return (1 - tokens) / current if refused else 0

    return server


def fixed_window(size, seconds, phase=0.0):
    window, used = 0, 0

    def server(now, page, busy):
        nonlocal window, used
        number, passed = divmod(now + phase * seconds, seconds)
        window, used = number, used + 1 if number == window else 1
        return seconds - passed if used > size else 0

    return server


def sliding_window(size, seconds, *, counts_refused=False):
    seen = deque()

    def server(now, page, busy):
        while seen and seen[0] <= now - seconds:
            seen.popleft()
        refused = len(seen) >= size
        if counts_refused or not refused:
            seen.append(now)
        return seen[-size] + seconds - now if refused else 0

    return server


def concurrency_cap(most):
    return lambda now, page, busy: 1 if busy >= most else 0


def strays(share, seed, limit=unlimited):
    random = Random(seed)
    return lambda *request: 1 if random.random() < share else limit(*request)


def bad_page(now, page, busy):
    return 1 if page == BAD_PAGE else 0


@dataclass
class Result:
    seconds: float = 0.0
    sent: int = 0
    refused: int = 0
    lost: list = field(default_factory=list)
    lessons: list = field(default_factory=list)
    """Each with its time."""
    pace: Pace = field(default_factory=Pace)


@dataclass(order=True)
class Page:
    retries: int
    number: int
    free: int = 0
    refused_at: float = -inf


def _now(call):
    """The memory backend never suspends, so it needs no event loop."""
    try:
        call.send(None)
    except StopIteration as done:
        return done.value
    raise AssertionError("the backend waited")


def simulate(server, pages, *, retry_after=False, latency=0.02, concurrency=8, seed=0, load=0.0, learn=learn):
    """Crawls a front page and then all the others, by the gate's and Retry's rules.

    `load` is the most seconds that a busy machine adds to a send.
    """
    clock, random, result, order = FakeClock(), Random(seed), Result(), count()
    backend, limits = MemoryBackend(clock), [Limit("host", concurrency=concurrency)]
    ready, timers, busy, last_served, free_at = [Page(0, 0)], [], 0, -inf, 0.0
    # A send takes CPU time, and so does the front page's callback.
    sending, parsing = random.uniform(0, 0.002 + load), random.uniform(0, 30 * load)

    def after(seconds, action, *arguments):
        heappush(timers, (clock.now() + seconds, next(order), action, arguments))

    def arrive(page, permit):
        nonlocal busy
        wait = server(clock.now(), page.number, busy)
        busy += not wait
        after(latency * random.uniform(0.8, 1.2), answer, page, permit, wait)

    def answer(page, permit, wait):
        nonlocal busy, last_served
        outcome = Outcome(not wait, bool(wait), ceil(wait) if retry_after else 0)
        tally = _now(backend.release(permit, outcome))
        if tally and (lesson := learn(permit, outcome, tally)):
            _now(backend.hold("host", 0, lesson.pace))
            result.lessons.append((clock.now(), lesson))
            result.pace = lesson.pace
        result.seconds = clock.now()
        if wait:
            result.refused += 1
            retry(page, outcome.hold)
            return
        busy, last_served = busy - 1, clock.now()
        if page.number == 0:
            ready.extend(Page(0, number) for number in range(1, pages))
            ready.sort()
            clock.advance(parsing)

    def retry(page, hold):
        delay = max(backoff(0.5, page.retries, 30, random), hold)
        if last_served > page.refused_at and page.free < FREE_RETRIES:
            page.free += 1
        else:
            page.retries += 1
        page.refused_at = clock.now()
        if page.retries > RETRIES:
            result.lost.append(page.number)
        else:
            after(delay, heappush, ready, page)

    while ready or timers:
        ask_at = free_at if ready else inf
        if ask_at <= clock.now():
            admitted = _now(backend.admit(limits, 0, 0.0))
            if isinstance(admitted, Permit):
                result.sent, free_at = result.sent + 1, clock.now() + sending
                after(random.uniform(0, 0.002 + load), arrive, heappop(ready), admitted)
                continue
            # Timers fire late.
            ask_at = clock.now() + admitted.ask_in + random.uniform(0, 0.002 + load)
        if timers and timers[0][0] <= ask_at:
            due, _, action, arguments = heappop(timers)
            clock.advance(max(due - clock.now(), 0))
            action(*arguments)
        else:
            clock.advance(ask_at - clock.now() + 1e-9)
    return result

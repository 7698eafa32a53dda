"""Servers with unpublished limits, and a crawl of one of them in virtual time."""

import asyncio
from collections import deque
from dataclasses import dataclass, field
from functools import cache
from math import ceil, inf
from random import Random

from scrapy import Request
from scrapy.http import Response

from foxmw import Chain, Client, FoxmwError
from foxmw.builder import load_config
from foxmw.middleware import CircuitBreaker, Concurrency, Retry
from foxmw.pacing.backend import Pace
from foxmw.testing import FakeClock

# A server is a function of the time, the page and the requests that it is working on.
# It gives 0 to serve the page, DOWN for a 503, or for a 429 the seconds until it would serve.
DOWN = -1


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


def penalty_box(limit, seconds):
    """A request over the limit shuts the server for `seconds`."""
    until = 0.0

    def server(now, page, busy):
        nonlocal until
        if now >= until and limit(now, page, busy):
            until = now + seconds
        return max(until - now, 0)

    return server


def concurrency_cap(most):
    return lambda now, page, busy: 1 if busy >= most else 0


def strays(share, seed, limit=unlimited):
    random = Random(seed)
    return lambda *request: 1 if random.random() < share else limit(*request)


def bad_pages(pages, limit=unlimited):
    def server(now, page, busy):
        return 1 if page in pages else limit(now, page, busy)

    server.bad = set(pages)
    return server


def outage(start, seconds, limit=unlimited):
    return lambda now, page, busy: DOWN if start < now < start + seconds else limit(now, page, busy)


@dataclass
class Result:
    seconds: float = 0.0
    sent: int = 0
    refused: int = 0
    lost: list = field(default_factory=list)
    rates: list = field(default_factory=list)
    """Each change of the learned rate, as its event."""
    pace: Pace = field(default_factory=Pace)


def simulate(server, pages, *, retry_after=False, latency=0.02, seed=0, load=0.0, proxies=0, learn=True, retries=3):
    """A Client crawls a front page and then all the others, eight at a time.

    With `proxies`, the pages are dealt among that many, and `server` is a list with one server for each.
    `load` is the most seconds that a busy machine adds to a send.
    """
    clock, random, result, busy, free_at = FakeClock(), Random(seed), Result(), 0, 0.0
    # A send takes CPU time, and so does the front page's callback.
    sending, parsing = random.uniform(0, 0.002 + load), random.uniform(0, 30 * load)

    async def fetch(job):
        nonlocal busy, free_at
        page, free_at = job.request.meta["page"], max(free_at + sending, clock.now())
        await asyncio.sleep(free_at - clock.now() + random.uniform(0, 0.002 + load))
        wait = (server[page % proxies] if proxies else server)(clock.now(), page, busy)
        result.sent, result.refused, busy = result.sent + 1, result.refused + bool(wait), busy + (not wait)
        await asyncio.sleep(latency * random.uniform(0.8, 1.2))
        busy -= not wait
        headers = {"Retry-After": str(ceil(wait))} if retry_after and wait > 0 else None
        return Response(job.request.url, status=503 if wait == DOWN else 429 if wait else 200, headers=headers)

    async def get(client, page):
        meta = {"page": page, "proxy": f"http://{page % proxies}.proxy.test"} if proxies else {"page": page}
        try:
            await client.fetch(Request(f"http://a.test/{page}", meta=meta))
            result.seconds = clock.now()
        except FoxmwError:
            result.lost.append(page)

    async def main():
        chain = Chain(Concurrency(8), CircuitBreaker(patience="earned"), Retry(retries))
        async with Client(chain, fetch, config=_config(learn), clock=clock, random=random) as client:
            client.on("rate", lambda event: result.rates.append(event._replace(seconds=clock.now())))
            await get(client, 0)
            await asyncio.sleep(parsing)
            await asyncio.gather(*(get(client, page) for page in range(1, pages)))
            result.pace = client._running[0].gate.limiter.budgets["a.test"].pace

    clock.run(main())
    return result


@cache
def _config(learn):
    return load_config({"limiter": {"learn": learn}})

"""Faults of a real Redis. The loopback server judges: no limit broken, no page lost."""

import asyncio
import signal
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
from redis import Redis

from foxmw import Client
from foxmw.clock import Clock
from foxmw.pacing.shared import redis as redis_module
from tests.support.fleet import Wire, script_calls
from tests.support.origin import Bucket, Reply, busiest, page, peak_in_flight, site

RATE = {"ratelimit": {"requests_per_sec": 20}, "concurrency": {"per_domain": 3}}
MODES = pytest.mark.parametrize("mode", ["closed", "local"])


class Fleet:
    """Clients in one process, one for each Redis URL."""

    def __init__(self, origin, urls, middleware, clocks=None, **limiter):
        self.origin, self.changes = origin, []
        config = {
            "middleware": {"guard": {"private": "allow"}, **middleware},
            "limiter": {"backend": "redis", "timeout_ms": 500, "cooldown": 0.5, **limiter},
        }
        self.clients = [
            Client.from_config({**config, "redis": {"url": url}}, clock=clock)
            for url, clock in zip(urls, clocks or [None] * len(urls), strict=True)
        ]
        for client in self.clients:
            client.on("degraded", lambda event: self.changes.append(event.reason))

    @asynccontextmanager
    async def fetching(self, pages):
        """Each client fetches its pages while the block runs. Leaving it checks that all arrived."""
        async with asyncio.timeout(60), AsyncExitStack() as stack:
            for client in self.clients:
                await stack.enter_async_context(client)
            responses = asyncio.gather(
                *(
                    client.fetch(self.origin.url(f"/{worker}/{n}"))
                    for worker, client in enumerate(self.clients)
                    for n in range(pages)
                )
            )
            yield
            assert {response.status for response in await responses} == {200}

    def crawl(self, pages, fault=None, after=8):
        """Starts `fault()` once the server has seen `after` requests."""

        async def main():
            async with self.fetching(pages):
                if fault:
                    await self.served(after)
                    await fault()

        asyncio.run(main())
        return self.origin.hits

    async def served(self, hits):
        await until(lambda: len(self.origin.hits) >= hits)


async def until(condition):
    for _ in range(6000):
        if condition():
            return
        await asyncio.sleep(0.005)
    raise AssertionError("it never happened")


def assert_within_rate(hits):
    # A loaded machine delays some requests, which then arrive beside later ones.
    assert busiest(hits, 1) <= 24 and peak_in_flight(hits) <= 3


def between(hits, start, end):
    return [hit for hit in hits if start < hit.time < end]


def restart(redis, seconds):
    async def fault():
        redis.stop()
        fault.began = time.monotonic()
        await asyncio.sleep(seconds)
        fault.ended = time.monotonic()
        await asyncio.to_thread(redis.start)

    return fault


def test_eight_workers_take_turns_at_under_five_calls_a_page(serve, redis):
    fleet = Fleet(serve(site({})), [redis.url] * 8, {"ratelimit": {"requests_per_sec": 20}}, timeout_ms=5000)
    hits = fleet.crawl(10)
    shares = Counter(hit.path[1] for hit in hits[:48])
    assert_within_rate(hits)
    assert len(shares) == 8 and all(3 <= share <= 12 for share in shares.values())
    with Redis.from_url(redis.url) as control:
        assert script_calls(control) < 5 * len(hits)


def test_workers_take_turns_at_a_concurrency_cap(serve, redis):
    fleet = Fleet(serve(lambda hit: page(delay=0.1)), [redis.url] * 4, {"concurrency": {"per_domain": 2}})
    hits = fleet.crawl(25)
    # A worker that is late for its turn is passed over, as at a slow start. With no turns, two would send all of these.
    shares = Counter(hit.path[1] for hit in hits[16:48])
    assert peak_in_flight(hits) == 2 and len(shares) == 4 and all(4 <= n <= 16 for n in shares.values())


def test_a_rate_learned_by_some_workers_paces_a_newcomer(serve, redis):
    bucket = Bucket(10, 1)
    origin = serve(lambda hit: page() if bucket.take(hit.time) or "/new" in hit.path else Reply(429))
    patient = {"retry": {"max_retries": 20, "base_delay": 0.05, "max_delay": 0.2}}
    Fleet(origin, [redis.url] * 2, patient).crawl(15)

    async def main():
        async with Fleet(origin, [redis.url], {}).clients[0] as client:
            await asyncio.gather(*(client.fetch(origin.url(f"/new/{n}")) for n in range(6)))

    asyncio.run(main())
    assert origin.hits[-1].time - origin.hits[-6].time > 0.1


@MODES
def test_redis_killed_and_restarted_empty(serve, redis, mode):
    limits = {**RATE, "ratelimit": {"requests_per_sec": 20, "burst_size": 10}}
    fleet, fault = Fleet(serve(site({})), [redis.url] * 3, limits, failure_mode=mode), restart(redis, 1.5)
    hits = fleet.crawl(25, fault, after=20)
    assert busiest(hits, 1) <= 33
    for change in fault.began, fault.ended:
        after = between(hits, change, time.monotonic())
        assert after[6].time - after[0].time > 0.1, "a fresh bucket would send these at once"
    assert bool(between(hits, fault.began + 0.5, fault.ended)) == (mode == "local")
    assert Counter(fleet.changes) == {mode: 3, "recovered": 3}


@MODES
def test_a_quota_outlives_the_redis_that_counted_it(serve, redis, mode):
    limits = {"ratelimit": {"quota": {"requests": 8, "window": 2}}}
    fleet = Fleet(serve(site({})), [redis.url] * 2, limits, failure_mode=mode)
    assert busiest(fleet.crawl(9, restart(redis, 0.1)), 1.7) == 8


def test_downloads_in_flight_outlive_the_redis_that_leased_them(serve, redis):
    origin = serve(lambda hit: page(delay=4 if len(origin.hits) <= 2 else 0))
    fleet = Fleet(origin, [redis.url] * 2, {"concurrency": {"per_domain": 2}})
    assert peak_in_flight(fleet.crawl(3, restart(redis, 0.1), after=2)) == 2


def test_a_hold_outlives_a_flush_that_no_call_failed_on(serve, redis):
    origin = serve(lambda hit: Reply(429, headers=[("Retry-After", "4")]) if len(origin.hits) == 1 else page())
    first, newcomer = (Fleet(origin, [redis.url], RATE) for _ in range(2))

    async def main():
        async with first.fetching(1):
            await first.served(1)
            await asyncio.sleep(0.3)
            with Redis.from_url(redis.url) as control:
                control.flushall()
            await until(lambda: "recovered" in first.changes)
            async with newcomer.fetching(1):
                pass

    asyncio.run(main())
    assert origin.hits[1].time - origin.hits[0].time > 3.9


@MODES
def test_redis_frozen(serve, redis, mode):
    fleet = Fleet(serve(lambda hit: page(delay=0.05)), [redis.url] * 2, RATE, failure_mode=mode)

    async def freeze():
        redis.process.send_signal(signal.SIGSTOP)
        await until(lambda: fleet.changes.count(mode) == 2)
        await asyncio.sleep(0.5)
        redis.process.send_signal(signal.SIGCONT)

    assert_within_rate(fleet.crawl(22, freeze))
    assert "recovered" in fleet.changes


def test_one_worker_returns_before_the_other(serve, redis):
    origin = serve(site({}))

    async def main():
        async with Wire(redis) as early, Wire(redis) as late:
            fleet = Fleet(origin, [early.url, late.url], RATE, failure_mode="local", cooldown=2)
            async with fleet.fetching(45):
                await fleet.served(8)
                early.cut = late.cut = True
                await asyncio.sleep(1)
                early.cut = False
                await until(lambda: "recovered" in fleet.changes)
                late.cut = False
            return fleet

    fleet = asyncio.run(main())
    assert_within_rate(fleet.origin.hits)
    assert fleet.changes[:3] == ["local", "local", "recovered"]


def test_flushed_scripts_are_no_outage(serve, redis):
    fleet = Fleet(serve(site({})), [redis.url] * 2, RATE, timeout_ms=5000)

    async def flush():
        with Redis.from_url(redis.url) as control:
            control.script_flush()

    assert_within_rate(fleet.crawl(12, flush))
    assert fleet.changes == []


@pytest.mark.parametrize("call", [b'"draw"', b'"served"'], ids=["admit", "release"])
def test_a_reply_lost_after_the_script_ran_leaks_no_lease(serve, redis, monkeypatch, call):
    monkeypatch.setattr(redis_module, "LEASE_TIME", 1000)
    origin = serve(site({}))

    async def main():
        async with Wire(redis) as wire:
            fleet = Fleet(origin, [wire.url], {**RATE, "concurrency": {"per_domain": 1}})
            async with fleet.fetching(12):
                await fleet.served(3)
                wire.lose = call
            return wire, fleet

    wire, fleet = asyncio.run(main())
    assert wire.lost == 1 and fleet.changes[:2] == ["closed", "recovered"]
    assert len(fleet.origin.hits) == 12 and peak_in_flight(fleet.origin.hits) == 1


def test_a_worker_with_a_wrong_clock(serve, redis):
    class Wrong(Clock):
        now = staticmethod(lambda: time.monotonic() + 5000.07)
        wall = staticmethod(lambda: time.time() - 86400.03)

    fleet = Fleet(serve(site({})), [redis.url] * 2, RATE, [Wrong(), Clock()], failure_mode="local")
    hits = fleet.crawl(25, restart(redis, 0.7), after=16)
    assert_within_rate(hits)
    assert all(4 <= share <= 12 for share in Counter(hit.path[1] for hit in hits[:16]).values())


def test_slow_callbacks_are_no_outage(serve, redis):
    fleet = Fleet(serve(site({})), [redis.url], {}, timeout_ms=100)

    async def block():
        for _ in range(12):
            asyncio.get_running_loop().call_soon(time.sleep, 0.15)
            await asyncio.sleep(0)

    fleet.crawl(30, block, after=2)
    assert fleet.changes == []

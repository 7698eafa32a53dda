import asyncio
import gc
from functools import partial

import pytest
from pytest import approx

from benchmarks.hosts import CONFIG, answer
from foxmw import Chain, Client
from foxmw.limits import IdleMap
from foxmw.middleware import AutoThrottle, CircuitBreaker, Concurrency, RateLimit
from foxmw.testing import FakeClock, ScriptedFetcher, reply

KEEP, A = 10, "http://a.test/a"
PACING = ("foxmw.limits", "foxmw.job", "foxmw.pacing.memory", "foxmw.middleware.autothrottle")


@pytest.fixture(autouse=True)
def few_hosts_are_kept(monkeypatch):
    for module in ("foxmw.pacing.gate", "foxmw.pacing.memory"):
        monkeypatch.setattr(f"{module}.IdleMap", partial(IdleMap, keep=KEEP))
    monkeypatch.setattr("foxmw.middleware.circuit_breaker.layer.MAX_HOSTS", KEEP)


@pytest.mark.parametrize(
    ("layer", "first", "due"),
    [
        (RateLimit(0.01), [reply()], 100),
        (RateLimit(min_delay=100), [reply()], 100),
        (RateLimit(min_delay=100, spacing="completion"), [reply()], 100),
        (RateLimit(quota={"requests": 2, "window": 100}), [reply()] * 2, 100),
        (Concurrency(1), [reply(delay=100)], 100),
        (Chain(), [reply(503, headers={"Retry-After": "100"})], 100),
        (AutoThrottle(max_delay=100), [reply(503)], 100),
        (AutoThrottle(0.01, max_delay=500), [reply(delay=1)], 100),
        (CircuitBreaker(base_timeout=100), [reply(502)] * 5, 100),
    ],
)
def test_state_that_binds_outlives_any_number_of_other_hosts(layer, first, due):
    clock, fetcher = FakeClock(), ScriptedFetcher({"/a": [*first, reply()]})

    async def main():
        async with Client(layer, fetcher, clock=clock) as client:
            started = asyncio.gather(*(client.fetch(A) for _ in first))
            await asyncio.sleep(50)
            for number in range(20 * KEEP):
                await client.fetch(f"http://host{number}.test/")
            await asyncio.gather(started, client.fetch(A))

    clock.run(main())
    assert fetcher.times[-1] == approx(due)


def test_state_that_no_longer_binds_is_dropped():
    clock = FakeClock()

    async def main():
        async with Client.from_config(CONFIG, answer, clock=clock) as client:
            for number in range(50 * KEEP):
                await client.fetch(f"http://host{number}.test/")
                await asyncio.sleep(5)
            driver = client._running[0]
            return len(driver.hosts.entries), len(driver.gate.limiter.budgets.entries)

    assert max(clock.run(main())) <= 2 * KEEP


def test_memory_is_flat_over_new_hosts():
    """Only the gate and its layers: the caches of parsed URLs have larger bounds of their own."""
    clock, sizes = FakeClock(), []
    chain = Chain(Concurrency(), RateLimit(), AutoThrottle(), CircuitBreaker())

    async def main():
        async with Client(chain, answer, clock=clock) as client:
            for batch in range(3):
                for number in range(300):
                    await client.fetch(f"http://host{batch}-{number}.test/")
                    await asyncio.sleep(5)
                gc.collect()
                sizes.append(sum(type(each).__module__ in PACING for each in gc.get_objects()))

    clock.run(main())
    assert sizes[0] > 0 and sizes[2] - sizes[0] < 10 * KEEP

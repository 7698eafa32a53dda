"""Every backend keeps the contract, and all decide alike."""

import asyncio
import subprocess
import sys
from secrets import token_hex

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from redis import Redis

from foxmw.clock import Clock
from foxmw.config.schema import Config
from foxmw.events import Events
from foxmw.limits import Limit
from foxmw.pacing.backend import Allowance, Outcome, Pace, Permit
from foxmw.pacing.memory import MemoryBackend
from foxmw.pacing.shared import redis as redis_module
from foxmw.pacing.shared import scripts
from foxmw.pacing.shared import sqlite as sqlite_module
from foxmw.pacing.shared.failover import Failover
from foxmw.pacing.shared.redis import RedisBackend
from foxmw.pacing.shared.sqlite import SqliteBackend
from foxmw.testing import BackendContract, FakeClock, SharedBackendContract
from tests.support.fleet import Plugin, redis_config
from tests.support.redis_server import RedisServer


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = RedisServer(tmp_path_factory.mktemp("redis"))
    server.start()
    yield server
    server.stop()


class TestMemory(BackendContract):
    def run(self, main):
        self.clock = FakeClock()
        self.clock.run(main)

    def backend(self):
        return MemoryBackend(self.clock)


class TestPluginBehindFailover(TestMemory):
    def backend(self):
        return Failover(Plugin(Config(), self.clock), Config().limiter, self.clock, Events())


class TestSqlite(SharedBackendContract):
    @pytest.fixture(autouse=True)
    def _config(self, tmp_path):
        self.config = Config(state_dir=tmp_path)

    def backend(self):
        return SqliteBackend(self.config, Clock())


class TestRedis(SharedBackendContract):
    @pytest.fixture(autouse=True)
    def _config(self, server):
        self.config = redis_config(server.url)

    def backend(self):
        return RedisBackend(self.config, Clock())


class TestRedisBehindFailover(TestRedis):
    def backend(self):
        return Failover(super().backend(), self.config.limiter, Clock(), Events())


def test_the_contract_fails_a_backend_that_forgets_holds():
    class Forgetful(MemoryBackend):
        async def hold(self, *_):
            pass

    suite = TestMemory()
    suite.backend = lambda: Forgetful(suite.clock)
    with pytest.raises(AssertionError, match="expected a wait on hold"):
        suite.test_a_hold_only_ever_grows()


def test_the_contract_needs_neither_pytest_nor_redis():
    code = "import sys, foxmw.testing; print({'pytest', 'redis'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


# Times are multiples of 1/8 s, which floats and microseconds both hold exactly.
eighths = st.integers(0, 24).map(lambda n: n / 8)


@st.composite
def terms(draw):
    limit = {"cost": draw(st.sampled_from([1, 1, 0.5, 3])), "concurrency": draw(st.integers(0, 4))}
    if draw(st.booleans()):
        limit |= {"rate": draw(st.sampled_from([0.5, 1, 4])), "burst": draw(st.integers(1, 4))}
    if draw(st.booleans()):
        limit |= {"quota": draw(st.integers(1, 4)), "window": draw(eighths) + 1}
    if name := draw(st.sampled_from([None, None, "delay", "rest"])):
        least = draw(eighths)
        limit |= {name: least, f"{name}_max": least * draw(st.sampled_from([1, 2]))}
    return limit


admits = st.tuples(st.just("admit"), st.integers(0, 2), st.booleans(), st.sampled_from([0, 0.5, 1]))
allowances = st.none() | st.builds(Allowance, st.integers(-1, 3), eighths)
steps = st.one_of(
    admits,
    admits.map(tuple),
    st.tuples(st.just("pass"), eighths),
    st.tuples(st.just("release"), st.integers(0, 9), st.booleans(), st.just(0) | eighths, eighths, allowances),
    st.tuples(st.just("hold"), eighths, st.builds(Pace, st.integers(0, 5), eighths, st.integers(0, 3))),
)


@pytest.mark.parametrize("other", ["redis", "sqlite"])
def test_backends_decide_as_memory_does_on_the_same_history(other, server, monkeypatch, tmp_path):
    def on_the_tests_clock(name, script=scripts.script):
        return script(name)[0].replace("redis.call('TIME')", "redis.call('MGET', 's', 'us')"), "0" * 40

    monkeypatch.setattr(scripts, "script", on_the_tests_clock)
    for module in redis_module, sqlite_module:
        monkeypatch.setattr(module, "LEAD", 0)
        monkeypatch.setattr(module, "LEASE_TIME", 1000)
    control, answers = Redis.from_url(server.url), set()

    async def replay(choices, history):
        clock, host, flying = FakeClock(wall=0), token_hex(6), []
        backend = (
            RedisBackend(redis_config(server.url), clock)
            if other == "redis"
            else SqliteBackend(Config(state_dir=tmp_path), clock)
        )
        both = MemoryBackend(clock), backend
        for step, *args in [("pass", 1000), *history]:
            if step == "pass":
                clock.advance(args[0])
                control.mset({"s": int(clock.now()), "us": round(clock.now() % 1 * 1e6)})
            elif step == "hold":
                for backend in both:
                    await backend.hold(host, *args)
            elif step == "admit":
                choice, scoped, draw = args
                limits = [Limit(host, **choices[choice]), Limit(f"scope:{host}", **choices[3])][: 1 + scoped]
                here, there = [await backend.admit(limits, 0, draw) for backend in both]
                if isinstance(here, Permit):
                    assert here[:5] == there[:5]
                    flying.append((here, there))
                else:
                    assert here.seconds == pytest.approx(getattr(there, "seconds", None), abs=1e-5)
                answers.add(getattr(there, "term", "go"))
            elif flying:
                index, refused, hold, late, allowance = args
                permits = flying.pop(index % len(flying))
                outcome = Outcome(not refused, refused, hold, min(late, clock.now() - permits[0].at), allowance)
                here, there = [await b.release(p, outcome) for b, p in zip(both, permits, strict=True)]
                assert (here and (pytest.approx(here[:7], abs=1e-5), here.pace)) == (there and (there[:7], there.pace))
        await both[1].close()

    admit = "admit", 0, False, 0
    late_releases = [("release", 0, False, 0, late, None) for late in (0.125, 0.25)]

    @settings(max_examples=50)
    @example([{"quota": 1, "window": 1}] * 4, [admit] * 2)
    @example([{}] * 4, [admit, ("release", 0, False, 0, 0, Allowance(0, 1)), admit])
    @example([{"quota": 2, "window": 1}] * 4, [admit, admit, ("pass", 0.25), *late_releases, admit])
    @given(st.lists(terms(), min_size=4, max_size=4), st.lists(steps, min_size=25, max_size=60))
    def check(choices, history):
        asyncio.run(replay(choices, history))

    check()
    control.close()
    assert answers == {"go", "concurrency", "rate", "delay", "quota", "hold", "learned", "budget"}

"""Outages of a shared backend, in virtual time."""

import asyncio
from itertools import pairwise
from math import inf

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foxmw.config.schema import Config, LimiterOptions
from foxmw.errors import ConfigError, GenerationRetired, LimiterUnavailable, StateError
from foxmw.events import Events
from foxmw.limits import Limit
from foxmw.pacing.backend import Outcome, Pace, Permit, Wait
from foxmw.pacing.limiter import open_limiter
from foxmw.pacing.memory import MemoryBackend
from foxmw.pacing.shared.failover import Failover
from foxmw.pacing.shared.fleet import Membership
from foxmw.pacing.shared.replies import MAX_ASKING
from foxmw.testing import FakeClock, ScriptedFetcher
from tests.support.fleet import Plugin
from tests.support.virtual import fetch_all

FREE = Limit("a.example")


class Worker:
    def __init__(self, clock=None, backend=None, **options):
        self.clock = clock or FakeClock()
        self.backend, self.changes, events = backend or Plugin(None, self.clock), [], Events()
        events.on("degraded", lambda event: self.changes.append(event.reason))
        self.limiter = Failover(self.backend, LimiterOptions(**options), self.clock, events)
        self.sends = []

    async def ask(self, limit=FREE, generation=0):
        return await self.limiter.admit([limit], generation, 0.0)

    async def permit(self, limit=FREE):
        while isinstance(answer := await self.ask(limit), Wait):
            # The gate would be woken by a release.
            pause = answer.ask_in if answer.seconds else min(answer.ask_in, 0.05)
            await asyncio.sleep(pause)
        return answer

    async def fetch(self, limit=FREE, latency=0.0):
        permit, start = await self.permit(limit), self.clock.now()
        self.sends.append((start, start + latency))
        await asyncio.sleep(latency)
        await self.limiter.release(permit, Outcome(served=True))

    def called(self, name):
        return [time for call, time in self.backend.calls if call == name]


def scenario(**options):
    """Runs an async test on a new worker."""

    def decorate(check):
        def test(caplog):
            worker = Worker(**options)
            worker.log = caplog
            worker.clock.run(check(worker))

        return test

    return decorate


@scenario(cooldown=4)
async def test_closed_sends_nothing_and_probes_sooner_than_the_cooldown(worker):
    worker.backend.fault = "error"
    waiters = asyncio.gather(*(worker.fetch(Limit(f"{n}.example")) for n in range(20)))
    await asyncio.sleep(30)
    assert worker.sends == [] and worker.limiter.peek(FREE, 0).term == "limiter"
    pauses = [b - a for a, b in pairwise(worker.called("health"))]
    assert 0 < pauses[0] < 0.1 and max(pauses) == pytest.approx(4) and len(pauses) < 15
    worker.backend.fault = None
    await waiters
    assert worker.clock.now() < 35 and worker.changes == ["closed", "recovered"]
    assert "Nothing is sent" in worker.log.text and "hunter2" not in worker.log.text


@scenario(give_up_after=60)
async def test_closed_gives_up_on_time_and_may_still_recover(worker):
    worker.backend.fault = "error"
    with pytest.raises(LimiterUnavailable):
        await worker.permit()
    assert 60 <= worker.clock.now() < 61 and worker.changes == ["closed", "gave_up"]
    worker.backend.fault = None
    await asyncio.sleep(31)
    assert isinstance(await worker.ask(), Permit)


@scenario(give_up_after=60, cooldown=5)
async def test_a_backend_that_passes_probes_and_fails_admits_is_given_up(worker):
    async def broken(*_):
        raise OSError("full")

    worker.backend.admit = broken
    with pytest.raises(LimiterUnavailable):
        await worker.permit()
    assert worker.clock.now() < 70 and len(worker.called("health")) < 25


@scenario()
async def test_an_admit_that_times_out_is_not_repeated(worker):
    await worker.fetch()
    worker.backend.fault = "hang"
    assert (await worker.ask()).term == "limiter" and worker.clock.now() == pytest.approx(0.1)
    assert (await worker.ask()).term == "limiter" and len(worker.called("admit")) == 2


@scenario()
async def test_neither_connecting_nor_a_busy_loop_is_an_outage(worker):
    worker.backend.latency = 1
    await worker.permit()

    async def in_several_steps(_):
        for _ in range(10):
            await asyncio.sleep(0)

    async def slow_callbacks():
        for _ in range(20):
            worker.clock.advance(0.5)
            await asyncio.sleep(0)

    worker.backend._reach = in_several_steps
    answer, _ = await asyncio.gather(worker.ask(), slow_callbacks())
    assert isinstance(answer, Permit) and worker.changes == []


@scenario()
async def test_a_cancelled_admit_gives_its_permit_back(worker):
    worker.backend.latency, limit = 0.05, Limit("a.example", concurrency=1)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(worker.ask(limit), 0.01)
    await worker.limiter.close()
    assert (worker.backend.budgets["a.example"].admitted, worker.backend.peek(limit, 0)) == (1, None)


@scenario(failure_mode="open", cooldown=1)
async def test_open_lifts_limits_but_not_holds_or_retirement(worker):
    worker.backend.fault, limit = "error", Limit("a.example", concurrency=1, rate=1, burst=1)
    permits = [await worker.ask(limit) for _ in range(50)]
    for permit in permits:
        await worker.limiter.release(permit, Outcome(hold=5))
    assert (await worker.ask(limit)).term == "hold"
    await worker.limiter.retire(0)
    with pytest.raises(GenerationRetired):
        await worker.ask(limit)
    worker.backend.fault = None
    await asyncio.sleep(5)
    assert isinstance(await worker.ask(limit, 1), Permit) and worker.changes == ["open", "recovered"]


@scenario(failure_mode="local", cooldown=1)
async def test_holds_paces_and_releases_cross_an_outage_both_ways(worker):
    backend, pace = worker.backend, Pace(1, 0.5)
    await backend.hold("held.example", 100)
    await backend.hold("a.example", 0, pace)
    await worker.ask(Limit("held.example"))
    permit = await worker.permit()
    backend.fault = "error"
    assert (await worker.permit()).pace == pace and (await worker.ask(Limit("held.example"))).term == "hold"
    await worker.limiter.release(permit, Outcome())
    await worker.limiter.hold("new.example", 50, Pace(3, 2.0))
    backend.fault = None
    await asyncio.sleep(2)
    assert backend.budgets["a.example"].in_flight == 0 and backend.budgets["new.example"].pace == Pace(3, 2.0)
    assert backend.peek(Limit("new.example"), 0).seconds == pytest.approx(48)


@scenario()
async def test_one_refusal_answers_all_who_ask_on_the_same_terms(worker):
    limit = Limit("a.example", rate=0.1, burst=1)
    worker.backend.book([limit], 0.0)
    answers = await asyncio.gather(*(worker.ask(limit) for _ in range(10)))
    assert {answer.seconds for answer in answers} == {10} and len(worker.called("admit")) == 1
    await asyncio.sleep(4)
    assert worker.limiter.peek(limit, 0) == Wait("a.example", "rate", 6, 6)
    assert isinstance(await worker.ask(FREE), Permit)


@scenario()
async def test_the_queue_hands_out_few_requests_until_they_have_asked(worker):
    assert worker.limiter.peek(FREE, 0) is None and worker.limiter.peek(FREE, MAX_ASKING).ask_in == inf


class Member(Plugin):
    """One of several workers on one store."""

    lead = 0.0

    def __init__(self, clock, store, rank, workers):
        super().__init__(None, clock)
        self.budgets, self.membership = store.budgets, Membership(rank, workers, 12345.678)

    renew = Plugin.health

    async def admit(self, limits, *args):
        answer = await super().admit(limits, *args)
        if isinstance(answer, Wait):
            return answer
        return answer._replace(room=limits[0].quota - len(self.budgets[limits[0].budget].sends or ()))

    async def rejoin(self):
        await self.health()
        return True

    async def restore(self, *_, drain):
        pass


def crawl_through_an_outage(limit, workers, latency, fails_at, seconds=60, cut_off=None):
    """Each worker's sends, as (start, end). The backend fails for `cut_off` workers, or for all."""
    clock = FakeClock()
    store = MemoryBackend(clock)
    fleet = [Worker(clock, Member(clock, store, n, workers), failure_mode="local") for n in range(workers)]

    async def crawl(worker):
        while True:
            await worker.fetch(limit, latency)

    async def main():
        tasks = [asyncio.create_task(crawl(worker)) for worker in fleet for _ in range(2)]
        await asyncio.sleep(fails_at)
        for worker in fleet[:cut_off]:
            worker.backend.fault = "error"
        await asyncio.sleep(seconds)
        assert not any(task.done() for task in tasks)

    clock.run(main())
    return [worker.sends for worker in fleet]


@settings(max_examples=30)
@given(
    st.integers(2, 4),
    st.integers(0, 5),
    st.sampled_from([0, 2, 5]),
    st.sampled_from([0, 0.3]),
    st.sampled_from([0, 2, 7]),
    st.sampled_from([0.2, 0.9]),
    st.floats(1, 6),
)
def test_local_breaks_no_limit_and_starves_no_worker(workers, cap, rate, delay, quota, latency, fails_at):
    limit = Limit("a.example", 1, cap, rate, 1, delay, delay, quota=quota, window=3)
    fleet = crawl_through_an_outage(limit, workers, latency, fails_at)
    assert all(sends and sends[-1][0] > fails_at for sends in fleet)
    spans = sorted(span for sends in fleet for span in sends)
    starts = [start for start, _ in spans]
    assert min(b - a for a, b in pairwise(starts)) >= max(delay, rate and 1 / rate) - 1e-5
    assert not quota or all(b - a >= 3 - 1e-5 for a, b in zip(starts, starts[quota:], strict=False))
    assert not cap or all(b[0] >= a[1] - 1e-5 for a, b in zip(spans, spans[cap:], strict=False))


@pytest.mark.parametrize("cut_off", [1, 3])
def test_in_local_a_worker_that_is_cut_off_adds_at_most_its_share_to_the_limit(cut_off):
    fleet = crawl_through_an_outage(Limit("a.example", rate=4, burst=1), 4, 0.1, 1, cut_off=cut_off)
    sent = sum(start > 1 for sends in fleet for start, _ in sends)
    assert 4 * 60 < sent <= (4 + cut_off) * 60


def test_local_starts_no_download_that_would_outlast_its_turn():
    spans = sorted(
        span for sends in crawl_through_an_outage(Limit("a.example", concurrency=1), 2, 3.5, 9) for span in sends
    )
    assert len(spans) > 10 and all(b[0] >= a[1] - 1e-5 for a, b in pairwise(spans))


def test_local_gives_no_share_to_a_worker_that_the_others_have_not_counted():
    clock = FakeClock()
    newcomer = Member(clock, MemoryBackend(clock), 1, 2)
    newcomer.membership, newcomer.fault = newcomer.membership._replace(known=False), "error"
    worker = Worker(clock, newcomer, failure_mode="local", give_up_after=5)
    with pytest.raises(LimiterUnavailable):
        clock.run(worker.permit())
    assert worker.changes == ["closed", "gave_up"]


def test_local_uses_most_of_each_share_and_what_is_left_of_a_long_quota():
    limit = Limit("a.example", rate=1, burst=6, quota=3600, window=3600)
    fleet = crawl_through_an_outage(limit, 3, 0.01, 2.5, seconds=90)
    assert all(26 <= sum(start > 2.5 for start, _ in sends) <= 30 for sends in fleet)


def test_local_keeps_each_workers_places_in_a_quota():
    fleet = crawl_through_an_outage(Limit("a.example", quota=30, window=30), 3, 0.01, 29, seconds=90)
    assert all(sum(29 < start < 59 for start, _ in sends) >= 7 for sends in fleet)
    starts = sorted(start for sends in fleet for start, _ in sends)
    assert all(b - a >= 30 - 1e-5 for a, b in zip(starts, starts[30:], strict=False))


def test_a_backend_is_named_by_its_import_path():
    fetcher = ScriptedFetcher()
    config = {
        "limiter": {"backend": "tests.support.fleet.Plugin"},
        "middleware": {"ratelimit": {"requests_per_sec": 2}},
    }
    fetch_all(config, fetcher, [f"https://a.example/{n}" for n in range(4)], together=True)
    assert fetcher.times == pytest.approx([0, 0.5, 1, 1.5])


class Sick(Plugin):
    async def health(self):
        raise OSError("no route to db://user:hunter2@plugin")


@pytest.mark.parametrize(
    ("backend", "error", "message"),
    [
        ("reddis", ConfigError, "expected auto, memory"),
        ("tests.support.fleet.Missing", ConfigError, "Missing"),
        ("builtins.slice", ConfigError, "has no admit, release"),
        (f"{__name__}.Sick", StateError, r"Sick is not ready: no route to db://\*\*\*@plugin"),
    ],
)
def test_a_backend_that_cannot_be_used_stops_the_start(backend, error, message):
    with pytest.raises(error, match=message):
        open_limiter(Config.checked({"limiter": {"backend": backend}}, "config"), FakeClock(), Events())

import asyncio
import json
from itertools import count, pairwise
from random import Random

import pytest
from pytest import approx
from scrapy import Request
from scrapy.http import Response

from foxmw import Chain, Client
from foxmw.builder import load_config
from foxmw.errors import Interrupted, WaitBudgetExceeded
from foxmw.middleware import CircuitBreaker, Concurrency, RateLimit, Retry
from foxmw.pacing.deadlines import CLOSING_GRACE
from foxmw.pacing.gate import MAX_RESENDS, Gate
from foxmw.pacing.memory import MemoryBackend
from foxmw.testing import FakeClock, ScriptedFetcher, reply
from foxmw.transport.errors import StaleConnection
from tests.support.virtual import fetch_all

A, B = "http://a.test/", "http://b.test/"


def pushback(seconds, status=429, delay=0.0):
    return reply(status, headers={"Retry-After": str(seconds)}, delay=delay)


def times(chain, steps, requests, **options):
    fetcher = ScriptedFetcher({"/": steps})
    fetch_all(chain, fetcher, requests, **options)
    return fetcher.times


@pytest.mark.parametrize(("status", "held"), [(429, 7), (503, 7), (500, 0), (200, 0)])
def test_pushback_holds_its_host_with_no_layer_at_all(status, held):
    assert times([], [pushback(7, status), reply()], [A, B, A]) == approx([0, 0, held])


def test_a_hold_only_grows_and_is_capped():
    steps = [pushback(9, 503, delay=1), pushback(2, 503, delay=2), reply()]
    assert times(Concurrency(2), steps, [A] * 3, together=True) == approx([0, 0, 10])
    assert times(Retry(0, max_retry_after=20), [pushback(10**9), reply()], [A, A]) == approx([0, 20])


def test_a_middleware_cannot_swallow_pushback():
    async def swallow(job, fetch):
        return (await fetch(job)).replace(status=200, headers={})

    assert times(swallow, [pushback(7), reply()], [A, A]) == approx([0, 7])


def test_no_burst_is_saved_up_behind_a_slow_response():
    steps = [reply(delay=9), reply()]
    assert times([Concurrency(1), RateLimit(1)], steps, [A] * 4, together=True) == approx([0, 9, 10, 11])


def test_max_wait_counts_from_the_end_of_a_backoff():
    chain = [RateLimit(min_delay=13, max_wait=6), Retry(1, 10)]
    assert times(chain, [reply(500), reply()], [A]) == approx([0, 13])


def test_a_hold_past_max_wait_fails_those_who_already_wait():
    clock, fetcher = FakeClock(), ScriptedFetcher(default=pushback(60, delay=1))
    chain = [Concurrency(1), RateLimit(100, max_wait=30)]
    results = fetch_all(chain, fetcher, [A] * 4, together=True, clock=clock)
    assert [(type(error), error.retry_after) for error in results[1:]] == [(WaitBudgetExceeded, 60)] * 3
    assert clock.now() == 1


def test_a_retry_does_not_sit_out_a_hold_past_max_wait():
    chain, clock = [RateLimit(100, max_wait=30), Retry()], FakeClock()
    [error] = fetch_all(chain, ScriptedFetcher(default=pushback(60)), [A], clock=clock)
    assert (type(error), error.retry_after, clock.now()) == (WaitBudgetExceeded, 60, 0)
    assert times([RateLimit(100, max_wait=30), Retry()], [pushback(30), reply()], [A]) == approx([0, 30])


def test_a_wait_is_reported_with_its_term_and_outcome():
    waits = []
    times(RateLimit(min_delay=2), [reply()], [A, A], events={"wait": waits.append})
    assert [(wait.seconds, wait.reason, wait.detail) for wait in waits] == [(2, "acquired", "delay")]


def test_before_send_runs_after_the_wait():
    clock, called_at = FakeClock(), []

    async def late(job, fetch):
        job.before_send.append(lambda _: called_at.append(clock.now()))
        return await fetch(job)

    times([late, RateLimit()], [reply()], [A, A], clock=clock, together=True)
    assert called_at == approx([0, 1])


def test_a_cancelled_waiter_takes_no_token_and_passes_its_turn_on():
    clock, fetcher = FakeClock(), ScriptedFetcher()

    async def main():
        async with Client(RateLimit(), fetcher, clock=clock) as client:
            first, second, third = (asyncio.create_task(client.fetch(A)) for _ in range(3))
            await asyncio.sleep(0.5)
            second.cancel()
            await asyncio.gather(first, third)

    clock.run(main())
    assert fetcher.times == approx([0, 1])


def test_closing_a_client_ends_its_waits_at_once():
    clock = FakeClock()

    async def main():
        async with Client(RateLimit(min_delay=5), ScriptedFetcher(), clock=clock) as client:
            results = asyncio.gather(*(client.fetch(A) for _ in range(4)), return_exceptions=True)
            await asyncio.sleep(1)
        return await results

    assert [type(result) for result in clock.run(main())[1:]] == [Interrupted] * 3 and clock.now() == 1


@pytest.mark.parametrize(("hold", "finished"), [(CLOSING_GRACE - 21, 9), (CLOSING_GRACE + 1, 5)])
def test_an_orderly_close_finishes_unscheduled_requests_unless_a_hold_outlasts_it(hold, finished):
    clock, fetcher = FakeClock(), ScriptedFetcher(default=[*[reply()] * 4, pushback(hold, 503), reply()])

    async def main():
        async with Client(RateLimit(min_delay=8), fetcher, clock=clock) as client:
            client._running[0].gate.drain()
            return await asyncio.gather(*(client.fetch(A) for _ in range(9)), return_exceptions=True)

    assert [type(result) is Interrupted for result in clock.run(main())] == [False] * finished + [True] * (9 - finished)


def test_a_request_on_a_dead_connection_goes_again_through_the_gate_unseen():
    seen = []

    async def watch(job, fetch):
        seen.append(await fetch(job))
        return seen[-1]

    assert times([watch, RateLimit(1)], [StaleConnection(), reply()], [A]) == approx([0, 1]) and len(seen) == 1
    assert len(times([], [StaleConnection()], [A])) == 1 + MAX_RESENDS


def test_requests_in_another_slot_do_not_count_against_scrapys_delay_for_the_host():
    async def slotted(job, fetch):
        job.lane = job.lane._replace(slot=job.request.meta.get("slot"))
        job.limits.append(lambda limits: limits.on_slot().space(1 if limits.lane.slot else 3))
        return await fetch(job)

    requests = [Request(A, meta={"slot": slot}) for slot in ("fast", None, "fast", "fast", None)]
    assert times(slotted, [reply()], requests) == approx([0, 0, 1, 2, 3])


def test_two_quotas_on_one_host_are_kept_apart():
    minute, day = RateLimit(quota={"requests": 2, "window": 60}), RateLimit(quota={"requests": 5, "window": 86400})
    for chain in [minute, day], [day, minute]:
        assert times(chain, [reply()], [A] * 6) == approx([0, 0, 60, 60, 120, 86400])


@pytest.mark.parametrize(
    ("chain", "answer", "key"),
    [
        ([], pushback(60), "retry.max_retry_after"),
        (Retry(0, hold={403: 60}), reply(403), "retry.hold"),
        (RateLimit(quota={"requests": 1, "window": 60}), reply(), "ratelimit.quota"),
        (RateLimit(min_delay=60), reply(), "DOWNLOAD_DELAY"),
    ],
)
def test_a_long_wait_is_logged_once_with_the_key_that_lifts_it(chain, answer, key, caplog):
    caplog.set_level("INFO")
    times(chain, [answer, reply()], [A, A])
    [line] = [message for message in caplog.messages if "must wait" in message]
    assert "a.test must wait 60 s" in line and key in line


def sends_around_an_edit(before, after, count=8):
    """Three requests go at 0, and the config changes at 1 while the others wait."""
    clock, fetcher = FakeClock(), ScriptedFetcher()

    async def main():
        async with Client.from_config({"middleware": {"ratelimit": before}}, fetcher, clock=clock) as client:
            results = asyncio.gather(*(client.fetch(A) for _ in range(count)))
            await asyncio.sleep(1)
            await client._running[0].reconfigure(load_config({"middleware": {"ratelimit": after}}))
            await results

    clock.run(main())
    assert fetcher.times[:3] == [0, 0, 0]
    return fetcher.times[3:]


BUCKET, QUOTA = {"requests_per_sec": 0.25, "burst_size": 3}, {"quota": {"requests": 3, "window": 10}}


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (BUCKET, BUCKET, [4, 8, 12, 16, 20]),
        (QUOTA, QUOTA, [10, 10, 10, 20, 20]),
        (BUCKET, {"requests_per_sec": 0.5, "burst_size": 50}, [2, 4, 6, 8, 10]),
        (QUOTA, {"quota": {"requests": 4, "window": 20}}, [1, 20, 20, 20, 21]),
        (QUOTA, BUCKET, [1, 5, 9, 13, 17]),
        (BUCKET, {"enabled": False}, [1] * 5),
    ],
)
def test_an_edit_applies_to_waiters_and_to_the_same_history(before, after, expected):
    assert sends_around_an_edit(before, after) == approx(expected)


def test_edits_of_a_clients_file_apply_within_two_seconds_and_a_bad_one_changes_nothing(tmp_path, caplog):
    clock, fetcher, file = FakeClock(), ScriptedFetcher(), tmp_path / "foxmw.yaml"
    file.write_text("middleware: {ratelimit: {min_delay: 10s}}")

    async def main():
        async with Client.from_config(file, fetcher, clock=clock) as client:
            results = asyncio.gather(*(client.fetch(A) for _ in range(5)))
            await asyncio.sleep(1)
            file.write_text("middleware: {ratelimit: {min_dealy: 0s}}")
            await asyncio.sleep(11)
            file.write_text(json.dumps({"middleware": {"ratelimit": {"min_delay": 1}}}))
            await results

    clock.run(main())
    first, second, third, *rest = fetcher.times
    assert (first, second) == approx((0, 10)) and 12 < third < 14 and rest == approx([third + 1, third + 2])
    assert "min_dealy" in caplog.text


@pytest.mark.parametrize(
    ("crowd", "size"),
    [("a scope and a host in turn", 10_000), ("one host", 1000), ("holds", 1000), ("a key each", 1000)],
)
def test_waiting_costs_a_few_questions_a_request_however_many_wait(crowd, size, monkeypatch):
    questions, ask, random = count(), Gate._ask, Random(1)
    monkeypatch.setattr(Gate, "_ask", lambda gate, job: (next(questions), ask(gate, job))[1])
    config = load_config({"limiter": {"scopes": {"api": {"concurrency": 1}}}})

    async def fetcher(job):
        await asyncio.sleep(random.uniform(0, 0.2))
        status = 503 if crowd == "holds" and random.random() < 0.1 else 200
        return Response(A, status=status, headers={"Retry-After": "1"})

    def request(number):
        options = {"a key each": {"scope": "api", "key": str(number)}, "one host": {}}
        return Request(A, meta={"foxmw": options.get(crowd, {"scope": "api"})})

    async def main():
        async with Client(Chain(Concurrency(2), RateLimit(10)), fetcher, config=config, clock=clock) as client:
            return await asyncio.gather(*(client.fetch(request(number)) for number in range(size)))

    clock = FakeClock()
    assert len(clock.run(main())) == size and next(questions) < 6 * size


class TestABackendThatTakesTimeToAnswer:
    @pytest.fixture(autouse=True)
    def slow(self, monkeypatch):
        admit = MemoryBackend.admit

        async def slow_admit(*arguments):
            answer = await admit(*arguments)
            await asyncio.sleep(1)
            return answer

        monkeypatch.setattr(MemoryBackend, "admit", slow_admit)

    def test_a_place_that_comes_free_meanwhile_is_not_missed(self):
        clock, fetcher = FakeClock(), ScriptedFetcher(default=reply(delay=1))

        async def main():
            async with Client(Concurrency(1), fetcher, clock=clock) as client:
                first = asyncio.create_task(client.fetch(A))
                await asyncio.sleep(1.5)
                await asyncio.gather(first, client.fetch(A))

        clock.run(main())
        assert fetcher.times == approx([1, 3.5])

    def test_a_hold_that_begins_meanwhile_is_obeyed(self):
        steps = [pushback(9, delay=0.5), reply()]
        assert times(RateLimit(1), steps, [A, A], together=True)[1] >= 10.5

    def test_only_one_request_probes(self):
        fetcher = ScriptedFetcher(default=reply(502, delay=5))
        scoped = [Request(A, meta={"foxmw": {"cost": cost}}) for cost in range(1, 7)]
        fetch_all([CircuitBreaker(base_timeout=0, give_up_after=60), Retry()], fetcher, scoped, together=True)
        probes = fetcher.times[6:]
        assert len(probes) > 3 and all(b - a >= 5 for a, b in pairwise(probes))

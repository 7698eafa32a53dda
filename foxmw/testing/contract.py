"""The tests that every limiter backend passes. Subclass one in a pytest module, and give it `backend()`."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack
from secrets import token_hex
from typing import Any, TypeVar

from foxmw.errors import GenerationRetired
from foxmw.limits import Limit
from foxmw.pacing.backend import Backend, Outcome, Pace, Permit, Wait

C = TypeVar("C", bound="BackendContract")
# Limits are by the hour, so that a slow machine changes no answer.
HOUR = 3600.0


def _rule(check: Callable[[C, Backend, str], Awaitable[None]]) -> Callable[[C], None]:
    """Makes a test that gives `check` an open backend and a budget's name that nobody has used."""

    def test(self: C) -> None:
        async def main() -> None:
            async with AsyncExitStack() as self._cleanup:
                await check(self, self._open(), f"{token_hex(6)}.example")

        self.run(main())

    return test


async def _go(backend: Backend, *limits: Limit, generation: int = 0, draw: float = 0.0) -> Permit:
    answer = await backend.admit(limits, generation, draw)
    assert isinstance(answer, Permit), f"expected a permit, got {answer}"
    return answer


async def _waits(backend: Backend, term: str, seconds: float, *limits: Limit, generation: int = 0) -> Wait:
    answer = await backend.admit(limits, generation, 0.0)
    assert isinstance(answer, Wait), f"expected a wait on {term}, got {answer}"
    assert answer.term == term and answer.ask_in > 0, f"expected a wait on {term}, got {answer}"
    assert seconds - 60 < answer.seconds < seconds + 1, f"expected a wait of {seconds} s, got {answer}"
    return answer


class BackendContract:
    _cleanup: AsyncExitStack

    def backend(self) -> Backend:
        """A new instance. It is built inside the test's event loop, and closed after the test."""
        raise NotImplementedError

    def run(self, main: Coroutine[Any, Any, None]) -> None:
        """Runs one test. Override it to use a `FakeClock`."""
        asyncio.run(main)

    def _open(self) -> Backend:
        backend = self.backend()
        self._cleanup.push_async_callback(backend.close)
        return backend

    @_rule
    async def test_permits_count_the_hosts_requests(self, backend: Backend, host: str) -> None:
        await backend.health()
        first, second = await _go(backend, Limit(host)), await _go(backend, Limit(host))
        assert await backend.release(first, Outcome(served=True)) is None
        third = await _go(backend, Limit(host))
        assert [(each.number, each.in_flight) for each in (first, second, third)] == [(1, 1), (2, 2), (3, 2)]
        assert first.at <= second.at <= third.at and list(third.limits) == [Limit(host)]

    @_rule
    async def test_admits_that_come_together_never_pass_a_cap(self, backend: Backend, host: str) -> None:
        limit = Limit(host, concurrency=3)
        answers = await asyncio.gather(*(backend.admit([limit], 0, 0.0) for _ in range(20)))
        permits = [answer for answer in answers if isinstance(answer, Permit)]
        assert len(permits) == 3
        await backend.release(permits[0], Outcome())
        await _go(backend, limit)
        await _waits(backend, "concurrency", 0, limit)

    @_rule
    async def test_a_bucket_starts_full_and_a_request_takes_its_cost(self, backend: Backend, host: str) -> None:
        await _go(backend, Limit(host, cost=3, rate=1 / HOUR, burst=4))
        await _waits(backend, "rate", HOUR, Limit(host, cost=2, rate=1 / HOUR, burst=4))
        await _go(backend, Limit(host, rate=1 / HOUR, burst=4))

    @_rule
    async def test_a_cost_above_the_burst_leaves_a_debt(self, backend: Backend, host: str) -> None:
        await _go(backend, Limit(host, cost=5, rate=1 / HOUR, burst=2))
        await _waits(backend, "rate", 4 * HOUR, Limit(host, rate=1 / HOUR, burst=2))

    @_rule
    async def test_changed_terms_bring_no_fresh_burst(self, backend: Backend, host: str) -> None:
        await _go(backend, Limit(host, rate=1 / HOUR, burst=1))
        await backend.retire(0)
        await _waits(backend, "rate", HOUR / 2, Limit(host, rate=2 / HOUR, burst=9), generation=1)

    @_rule
    async def test_a_delay_is_drawn_once_at_the_send(self, backend: Backend, host: str) -> None:
        limit = Limit(host, delay=HOUR, delay_max=3 * HOUR)
        await _go(backend, limit, draw=0.5)
        await _waits(backend, "delay", 2 * HOUR, limit)

    @_rule
    async def test_a_delay_counts_from_a_send_made_before_it_was_known(self, backend: Backend, host: str) -> None:
        await backend.release(await _go(backend, Limit(host)), Outcome(served=True))
        await _waits(backend, "delay", HOUR, Limit(host, delay=HOUR, delay_max=HOUR))

    @_rule
    async def test_a_rest_counts_from_the_release(self, backend: Backend, host: str) -> None:
        limit = Limit(host, concurrency=1, rest=HOUR, rest_max=HOUR)
        permit = await _go(backend, limit)
        await _waits(backend, "concurrency", 0, limit)
        await backend.release(permit, Outcome())
        await _waits(backend, "delay", HOUR, limit)

    @_rule
    async def test_a_quota_counts_finished_requests(self, backend: Backend, host: str) -> None:
        limit = Limit(host, quota=3, window=HOUR)
        for _ in range(3):
            await backend.release(await _go(backend, limit), Outcome(served=True))
        await _waits(backend, "quota", HOUR, limit)

    @_rule
    async def test_asking_when_told_to_ends_in_a_permit_on_time(self, backend: Backend, host: str) -> None:
        limit = Limit(host, rate=20, burst=1, quota=2, window=0.15)
        times: list[float] = []
        for _ in range(40):
            answer = await backend.admit([limit], 0, 0.0)
            if isinstance(answer, Wait):
                await asyncio.sleep(answer.ask_in)
            elif len(times := [*times, answer.at]) == 3:
                break
        assert len(times) == 3 and times[1] - times[0] > 0.0499 and times[2] - times[0] > 0.1499

    @_rule
    async def test_a_refusal_books_nothing_on_any_budget(self, backend: Backend, host: str) -> None:
        own, scope = Limit(host, rate=1 / HOUR, burst=2), Limit(f"scope:{host}", quota=1, window=HOUR)
        await _go(backend, own, scope)
        assert (await _waits(backend, "quota", HOUR, own, scope)).budget == scope.budget
        await _go(backend, own)
        await _go(backend, Limit(f"other.{host}", rate=1 / HOUR, burst=1))

    @_rule
    async def test_terms_combine_by_their_maximum(self, backend: Backend, host: str) -> None:
        limit = Limit(host, rate=1 / HOUR, burst=1, delay=2 * HOUR, delay_max=2 * HOUR)
        await _go(backend, limit)
        await _waits(backend, "delay", 2 * HOUR, limit)

    @_rule
    async def test_a_hold_only_ever_grows(self, backend: Backend, host: str) -> None:
        permit = await _go(backend, Limit(host))
        await backend.hold(host, HOUR)
        await backend.hold(host, 1)
        await _waits(backend, "hold", HOUR, Limit(host))
        await backend.release(permit, Outcome(hold=2 * HOUR))
        await _waits(backend, "hold", 2 * HOUR, Limit(host))

    @_rule
    async def test_a_429_gives_the_hosts_record(self, backend: Backend, host: str) -> None:
        permits = [await _go(backend, Limit(host)) for _ in range(3)]
        await backend.release(permits[0], Outcome(served=True))
        tally = await backend.release(permits[1], Outcome(refused=True))
        assert tally and (tally.admitted, tally.served, tally.refused, tally.in_flight) == (3, 1, 1, 1)
        assert tally.since == permits[0].at and tally.now >= permits[2].at

    @_rule
    async def test_the_newest_pace_is_kept_and_enforced(self, backend: Backend, host: str) -> None:
        pace = Pace(2, HOUR, 0, "notes")
        await backend.hold(host, 0, pace)
        await backend.hold(host, 0, Pace(2, 1.0))
        permit = await _go(backend, Limit(host))
        tally = await backend.release(permit, Outcome(served=True))
        assert tally and tally.pace == permit.pace == pace
        await _waits(backend, "learned", HOUR, Limit(host))

    @_rule
    async def test_a_learned_cap_is_enforced(self, backend: Backend, host: str) -> None:
        await backend.hold(host, 0, Pace(1, concurrency=1))
        await _go(backend, Limit(host, concurrency=5))
        await _waits(backend, "learned", 0, Limit(host, concurrency=5))

    @_rule
    async def test_a_retired_generation_stays_retired(self, backend: Backend, host: str) -> None:
        limit = Limit(host, concurrency=1)
        permit = await _go(backend, limit, generation=1)
        await backend.retire(1)
        await backend.retire(0)
        late = await asyncio.gather(*(backend.admit([limit], n, 0.0) for n in (0, 1)), return_exceptions=True)
        assert all(isinstance(answer, GenerationRetired) for answer in late), late
        await _waits(backend, "concurrency", 0, limit, generation=2)
        await backend.release(permit, Outcome())
        await _go(backend, limit, generation=2)


class SharedBackendContract(BackendContract):
    """For a backend whose instances share their budgets, as the workers of a fleet do."""

    @_rule
    async def test_workers_share_a_budget(self, backend: Backend, host: str) -> None:
        other, limit = self._open(), Limit(host, concurrency=1, rate=1 / HOUR, burst=2)
        permit = await _go(backend, limit)
        wait = await _waits(other, "concurrency", 0, limit)
        assert wait.ask_in < 60, "no worker hears of another's release, so it must ask again"
        await backend.release(permit, Outcome())
        await asyncio.sleep(wait.ask_in)
        await _go(other, limit)
        await _waits(backend, "rate", HOUR, limit)

    @_rule
    async def test_workers_share_holds_and_paces(self, backend: Backend, host: str) -> None:
        other = self._open()
        await backend.hold(host, 0, Pace(1, 0.5))
        await other.release(permit := await _go(other, Limit(host)), Outcome(hold=HOUR))
        assert permit.pace == Pace(1, 0.5)
        await _waits(backend, "hold", HOUR, Limit(host))

    @_rule
    async def test_retiring_a_generation_harms_no_other_worker(self, backend: Backend, host: str) -> None:
        await backend.retire(5)
        await _go(self._open(), Limit(host))

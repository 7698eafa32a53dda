"""What the SQLite backend keeps between runs, and how it meets a bad file."""

import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from pytest import approx

from foxmw import Client, LimiterUnavailable, StateError
from foxmw.config.schema import Config
from foxmw.limits import Limit
from foxmw.pacing.backend import Outcome, Permit, Wait
from foxmw.pacing.shared.sqlite import FILE_NAME, LEASE_TIME, MAX_REBOOKINGS, SqliteBackend
from foxmw.testing import FakeClock, ScriptedFetcher, reply
from tests.support.hidden_limits import bucket
from tests.support.virtual import fetch_all

A, START, DAY = "http://a.test/", 1_700_000_000, 86400
FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def run(tmp_path):
    """One run on the same folder, `after` seconds from the start. Gives the times of its sends."""

    def run(requests, after=0, steps=None, limiter=None, **middleware):
        config = {"middleware": middleware, "limiter": limiter or {}, "state_dir": str(tmp_path)}
        fetcher = ScriptedFetcher(default=steps)
        fetch_all(config, fetcher, [A] * requests, clock=FakeClock(START + after))
        return fetcher.times

    return run


def test_a_quota_outlasts_the_process_by_default(run):
    quota = {"ratelimit": {"quota": {"requests": 5, "window": DAY}}}
    assert run(3, **quota) == [0] * 3
    assert run(3, 100, **quota) == approx([0, 0, DAY - 100])


def test_without_a_quota_nothing_is_stored(run, tmp_path):
    assert run(2, ratelimit={"min_delay": 1}) == approx([0, 1]) and not list(tmp_path.iterdir())


def test_a_hold_outlasts_the_process(run):
    options = {"limiter": {"backend": "sqlite"}, "retry": {"enabled": False}}
    run(1, steps=reply(429, headers={"Retry-After": 200}), **options)
    assert run(1, 50, **options) == approx([150])


def test_a_backward_step_of_the_clock_neither_lengthens_a_wait_nor_lifts_it(run):
    quota = {"ratelimit": {"quota": {"requests": 1, "window": 60}}}
    run(1, **quota)
    assert run(1, -DAY, **quota) == approx([60])


def test_a_later_run_starts_from_the_learned_rate(tmp_path):
    def refusals(after):
        clock, server = FakeClock(START + after), bucket(10, 5)
        fetcher = ScriptedFetcher(default=lambda _: reply(429 if server(clock.now(), 0, 0) else 200, delay=0.02))
        config = {"limiter": {"backend": "sqlite"}, "state_dir": str(tmp_path)}
        fetch_all(config, fetcher, [A] * 200, together=True, clock=clock)
        assert clock.now() < 23
        return len(fetcher.times) - 200

    assert refusals(0) >= 4 and refusals(DAY) <= 1


def test_the_places_of_a_killed_process_come_free_and_those_of_a_living_one_do_not(tmp_path):
    clock, limits = FakeClock(), [Limit("a.test", concurrency=1)]

    async def main():
        holder, other = (SqliteBackend(Config(state_dir=tmp_path), clock) for _ in range(2))
        await holder.admit(limits, 0, 0.0)
        await asyncio.sleep(3 * LEASE_TIME)
        assert isinstance(await other.admit(limits, 0, 0.0), Wait)
        await holder.close()
        await asyncio.sleep(LEASE_TIME)
        assert isinstance(await other.admit(limits, 0, 0.0), Permit)
        await other.close()

    clock.run(main())


@pytest.mark.parametrize(
    ("middleware", "seconds"),
    [
        ({"concurrency": {"per_domain": 2}}, 10),
        ({"concurrency": {"per_domain": 0}, "ratelimit": {"requests_per_sec": 20}}, 10),
    ],
)
def test_workers_take_turns_and_use_all_of_a_limit(tmp_path, middleware, seconds):
    clock, fetcher = FakeClock(), ScriptedFetcher(default=reply(delay=0.1))
    config = {"middleware": middleware, "limiter": {"backend": "sqlite"}, "state_dir": str(tmp_path)}

    async def worker(number):
        async with Client.from_config(config, fetcher, clock=clock) as client:
            await asyncio.gather(*(client.fetch(f"{A}{number}") for _ in range(50)))

    async def main():
        await asyncio.gather(*map(worker, range(4)))

    clock.run(main())
    times = fetcher.times
    assert times[-1] < seconds / 0.95 and all(b - a > 0.0999 for a, b in zip(times, times[2:], strict=False))
    assert len(set(fetcher.urls[:100])) == 4


def test_refused_workers_draw_lots_for_a_token_and_the_last_sender_asks_last(tmp_path):
    clock, limit = FakeClock(), Limit("a.test", rate=1, burst=1)

    async def main():
        backends = [SqliteBackend(Config(state_dir=tmp_path), clock) for _ in range(3)]
        for backend, draw in zip(backends, (0.9, 0.2, 0.7), strict=True):
            await backend.admit([limit], 0, draw)
        asks = [backend.peek(limit, 0).ask_in for backend in backends]
        await asyncio.gather(*(backend.close() for backend in backends))
        return asks

    sender, unlucky, lucky = clock.run(main())
    assert lucky < unlucky < sender < 1


def test_a_request_that_wakes_late_is_booked_again(tmp_path):
    clock, limits = FakeClock(), [Limit("a.test", rate=100, burst=1)]

    async def main():
        backend = SqliteBackend(Config(state_dir=tmp_path), clock)
        await backend.admit(limits, 0, 0.0)
        asyncio.get_running_loop().call_soon(clock.advance, 0.5)
        permit = await backend.admit(limits, 0, 0.0)
        await backend.close()
        return permit.at

    assert clock.run(main()) - START == approx(0.5)


def test_a_process_that_always_stalls_after_booking_books_again_and_still_gets_its_turn(tmp_path):
    clock = FakeClock()

    async def main():
        backend = SqliteBackend(Config(state_dir=tmp_path), clock)
        save = backend._file.save
        backend._file.save = lambda *args: (save(*args), clock.advance(0.5))
        permit = await backend.admit([Limit("a.test", rate=100, burst=1)], 0, 0.0)
        await backend.close()
        return permit

    assert clock.run(main()).number == MAX_REBOOKINGS + 1


def newer(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 99")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (newer, "a newer foxmw"),
        (lambda path: path.write_bytes(b"x" * 9000), "not a database"),
        (lambda path: path.write_bytes(path.read_bytes()[:4096] + b"\xff" * 8192), "damaged|malformed"),
    ],
)
def test_a_newer_or_damaged_file_is_an_error_and_is_left_alone(run, tmp_path, spoil, message):
    run(1, limiter={"backend": "sqlite"})
    spoil(path := tmp_path / FILE_NAME)
    before = path.read_bytes()
    with pytest.raises(StateError, match=f"{FILE_NAME}.*({message})"):
        run(1, limiter={"backend": "sqlite"})
    assert path.read_bytes() == before


def test_a_file_that_stays_locked_sends_nothing_and_is_given_up(tmp_path, caplog):
    clock = FakeClock()
    config = {"limiter": {"backend": "sqlite", "give_up_after": 5}, "state_dir": str(tmp_path)}

    async def main():
        async with Client.from_config(config, ScriptedFetcher(), clock=clock) as client:
            with closing(sqlite3.connect(tmp_path / FILE_NAME)) as other:
                other.execute("BEGIN IMMEDIATE")
                with pytest.raises(LimiterUnavailable):
                    await client.fetch(A)
            return await client.fetch(A)

    assert clock.run(main()).status == 200 and "keeps it locked" in caplog.text


def test_a_file_in_the_stored_format_is_still_read(tmp_path):
    (tmp_path / FILE_NAME).write_bytes((FIXTURES / "limits-v1.sqlite3").read_bytes())
    clock, limits = FakeClock(START + 10), [Limit("a.test", quota=2, window=DAY)]

    async def main():
        backend = SqliteBackend(Config(state_dir=tmp_path), clock)
        await backend.release(permit := await backend.admit(limits, 0, 0.0), Outcome(served=True))
        wait = await backend.admit(limits, 0, 0.0)
        await backend.close()
        return permit.number, wait.seconds

    assert clock.run(main()) == (2, DAY - 10)

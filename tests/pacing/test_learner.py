from random import Random

import pytest

from benchmarks.learner import four_hosts
from foxmw.pacing.backend import Outcome, Pace, Permit, Tally
from foxmw.pacing.learner import LONGEST_GAP, learn
from foxmw.testing import FakeClock, ScriptedFetcher, reply
from tests.support.hidden_limits import (
    BAD_PAGE,
    bad_page,
    bucket,
    concurrency_cap,
    fixed_window,
    simulate,
    sliding_window,
    strays,
    unlimited,
)
from tests.support.virtual import fetch_all

with_and_without_holds = pytest.mark.parametrize("retry_after", [False, True])


@pytest.mark.parametrize("seed", range(500, 510))
def test_four_hidden_buckets_are_crawled_near_their_limits(seed):
    speed, refused, lost = four_hosts(seed)
    assert speed > 0.8 and refused < 0.03 and not lost


@with_and_without_holds
@pytest.mark.parametrize(
    ("kind", "terms", "rate"),
    [
        (bucket, (0.2, 10), 0.2),
        (bucket, (5, 1), 5),
        (bucket, (20, 100), 20),
        (fixed_window, (60, 60), 1),
        (sliding_window, (10, 1), 10),
    ],
)
def test_the_rate_settles_just_under_the_limit(kind, terms, rate, retry_after):
    result = simulate(kind(*terms), 2000, retry_after=retry_after)
    assert not result.lost and result.refused < 0.05 * result.sent
    assert 2000 / result.seconds > 0.75 * rate and 0.75 < 1 / result.pace.gap / rate < 1.2


@with_and_without_holds
def test_a_cap_on_requests_at_once_is_learned_as_such(retry_after):
    result = simulate(concurrency_cap(4), 1000, latency=0.2, retry_after=retry_after)
    last_cut = [lesson.pace for _, lesson in result.lessons if lesson.reason == "refused"][-1]
    assert (last_cut.concurrency, last_cut.gap) == (4, 0) and result.refused < 30


@with_and_without_holds
@pytest.mark.parametrize(("first", "then"), [(20, 5), (5, 20)])
def test_the_rate_follows_a_limit_that_changes(first, then, retry_after):
    result = simulate(bucket(first, 5, later=(30, then)), 3000, retry_after=retry_after)
    assert not result.lost and 0.85 < 1 / result.pace.gap / then < 1.2


@with_and_without_holds
def test_the_pace_is_lifted_with_the_limit(retry_after):
    result = simulate(bucket(10, 5, later=(30, 1e6)), 5000, latency=0.1, retry_after=retry_after)
    assert result.lessons[-1][1].reason == "lifted" and not (result.pace.gap or result.pace.concurrency)


@with_and_without_holds
def test_one_stray_429_sets_no_pace(retry_after):
    answers = iter([0] * 50 + [1])
    result = simulate(lambda *_: next(answers, 0), 500, retry_after=retry_after)
    assert [(lesson.pace.gap, lesson.pace.concurrency) for _, lesson in result.lessons] == [(0, 0)]


def test_strays_of_a_few_percent_cost_little():
    crawls = [simulate(strays(0.02, seed), 2000, latency=0.1) for seed in range(5)]
    assert sum(crawl.seconds for crawl in crawls) < 5 * 1.3 * simulate(unlimited, 2000, latency=0.1).seconds


def test_a_page_that_always_answers_429_does_not_slow_the_others():
    result = simulate(bad_page, 2000, latency=0.1)
    unpaced = simulate(bad_page, 2000, latency=0.1, learn=lambda *_: None)
    assert result.lost == [BAD_PAGE] and result.seconds < 1.1 * unpaced.seconds


def test_the_pages_of_a_host_that_never_serves_come_to_an_end():
    fetcher = ScriptedFetcher(default=reply(429))
    results = fetch_all({}, fetcher, [f"http://a.test/{n}" for n in range(10)], together=True)
    assert {result.status for result in results} == {429} and fetcher.times[-1] < 45


def test_lessons_are_rare():
    result = simulate(bucket(20, 5), 5000)
    assert len(result.lessons) < 0.06 * result.sent


def test_a_client_with_no_config_loses_no_page_to_a_hidden_limit():
    clock, server, rates = FakeClock(), bucket(15, 3), []
    fetcher = ScriptedFetcher(default=lambda _: reply(429 if server(clock.now(), 0, 0) else 200, delay=0.02))
    urls = [f"http://a.test/{n}" for n in range(300)]
    results = fetch_all({}, fetcher, urls, together=True, clock=clock, events={"rate": rates.append})
    assert {result.status for result in results} == {200} and len(fetcher.times) < 320
    assert clock.now() < 23 and 13 < rates[-1].rate < 17


def test_a_pace_with_notes_of_another_format_is_dropped():
    pace = Pace(7, 0.5, 0, "2:[]")
    lesson = learn(Permit([], 9, 5, 1, pace), Outcome(served=True), Tally(9, 0, 5, 4, 1, 0, 0.5, pace))
    assert (lesson.pace.version, lesson.pace.gap) == (8, 0)


@pytest.mark.parametrize("seed", range(20))
def test_any_history_gives_a_usable_pace(seed):
    """Workers report out of order, and a backend may lose its counts."""
    random, pace, now, admitted, refused = Random(seed), Pace(), 0.0, 0, 0
    for _ in range(400):
        now += random.choice([0, 0, 0.01, 1, 5000])
        admitted += random.choice([1, 1, 1, 40])
        if random.random() < 0.01:
            admitted, refused = 1, 0
        is_refused = random.random() < seed / 20
        refused += is_refused
        number = max(admitted - random.choice([0, 0, 5]), 1)
        permit = Permit([], now - random.choice([0, 0.5]), number, random.randint(1, 8), pace)
        tally = Tally(now, 0, admitted, admitted - refused, refused, 0, random.choice([0, 0.1, 900]), pace)
        if lesson := learn(permit, Outcome(not is_refused, is_refused, random.choice([0, 1, 300])), tally):
            assert lesson.pace.version == pace.version + 1
            pace = lesson.pace
        assert 0 <= pace.gap <= LONGEST_GAP and 0 <= pace.concurrency < 2**31 and len(pace.memo) < 2000

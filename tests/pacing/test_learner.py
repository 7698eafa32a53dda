from itertools import count
from random import Random

import pytest

from benchmarks.learner import four_hosts
from foxmw.pacing.backend import Outcome, Pace, Permit, Tally
from foxmw.pacing.learner import LONGEST_GAP, learn
from foxmw.testing import FakeClock, ScriptedFetcher, reply
from tests.support.hidden_limits import (
    bad_pages,
    bucket,
    concurrency_cap,
    fixed_window,
    outage,
    penalty_box,
    simulate,
    sliding_window,
    strays,
    unlimited,
)
from tests.support.virtual import fetch_all

with_and_without_holds = pytest.mark.parametrize("retry_after", [False, True])


@pytest.mark.parametrize("seed", range(500, 503))
def test_four_hidden_buckets_are_crawled_near_their_limits(seed):
    speed, refused, lost = four_hosts(seed)
    assert speed > 0.88 and refused < 0.025 and not lost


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
    result = simulate(kind(*terms), 1000, retry_after=retry_after)
    assert not result.lost and result.refused < 0.09 * result.sent
    last_cut = [event.rate for event in result.rates if event.reason == "refused"][-1]
    assert 1000 / result.seconds > 0.75 * rate and 0.75 < last_cut / rate < 1.2


@with_and_without_holds
def test_a_cap_on_requests_at_once_is_learned_as_such(retry_after):
    result = simulate(concurrency_cap(4), 1000, latency=0.2, retry_after=retry_after)
    assert result.pace.concurrency in (4, 5) and not result.pace.gap and result.refused < 30


@with_and_without_holds
@pytest.mark.parametrize(("first", "then"), [(20, 5), (5, 20)])
def test_the_rate_follows_a_limit_that_changes(first, then, retry_after):
    result = simulate(bucket(first, 5, later=(15, then)), 1200, retry_after=retry_after)
    assert not result.lost and 0.85 < 1 / result.pace.gap / then < 1.2


@with_and_without_holds
def test_the_pace_is_lifted_with_the_limit(retry_after):
    result = simulate(bucket(10, 5, later=(10, 1e6)), 2000, latency=0.1, retry_after=retry_after)
    assert result.rates[-1].reason == "lifted" and not (result.pace.gap or result.pace.concurrency)


@with_and_without_holds
def test_one_stray_429_sets_no_pace(retry_after):
    answers = iter([0] * 50 + [1])
    result = simulate(lambda *_: next(answers, 0), 100, retry_after=retry_after)
    assert result.rates == [] and not result.pace.concurrency


@pytest.mark.parametrize("share", [0.01, 0.03])
def test_strays_with_retry_after_cost_little_beyond_their_holds(share):
    paced, unpaced = (
        simulate(strays(share, 3), 3000, latency=0.1, retry_after=True, learn=learns) for learns in (True, False)
    )
    assert not paced.lost and paced.seconds < 1.15 * unpaced.seconds


@pytest.mark.parametrize("seed", range(3))
def test_strays_with_retry_after_cost_a_limited_host_little_beyond_their_holds(seed):
    result = simulate(strays(0.03, seed, bucket(10, 5)), 1500, retry_after=True, seed=seed)
    assert not result.lost and result.seconds < 1.15 * (150 + 45) and result.refused < 0.06 * result.sent


@pytest.mark.parametrize("share", [0.05, 0.1])
@pytest.mark.parametrize("is_regular", [False, True])
def test_many_bad_urls_with_retry_after_cost_little_beyond_their_holds(share, is_regular):
    bad = range(5, 600, round(1 / share)) if is_regular else Random(1).sample(range(1, 600), round(600 * share))
    paced, unpaced = (simulate(bad_pages(bad), 600, retry_after=True, learn=learns) for learns in (True, False))
    assert sorted(paced.lost) == sorted(bad) and paced.seconds < 1.15 * unpaced.seconds


def test_a_limit_just_under_the_crawls_own_speed_is_not_taken_for_strays():
    result = simulate(bucket(55, 10), 2500, latency=0.1, retry_after=True)
    assert result.seconds < 2500 / 55 / 0.75 and result.refused < 25


def test_a_penalty_is_seldom_risked():
    result = simulate(penalty_box(bucket(10, 10), 10), 1500, retry_after=True)
    assert not result.lost and result.seconds < 150 + 4 * 10


@with_and_without_holds
@pytest.mark.parametrize(("kind", "terms"), [(bucket, (1, 1)), (bucket, (10, 5)), (fixed_window, (10, 5))])
def test_a_limit_does_not_use_up_a_pages_only_retry(kind, terms, retry_after):
    for seed, pages in enumerate([8, 12, 25, 60]):
        assert not simulate(kind(*terms), pages, retry_after=retry_after, seed=seed, retries=1).lost


def test_the_last_pages_are_not_taken_for_bad_urls_once_one_like_them_is_served():
    result = simulate(bucket(0.5, 3), 12, retry_after=True)
    assert not result.lost and result.refused < 26


@with_and_without_holds
def test_bad_urls_that_gather_at_the_end_do_not_wear_down_a_learned_rate(retry_after):
    bad = Random(1).sample(range(1, 600), 30)
    result = simulate(bad_pages(bad, bucket(10, 5)), 600, retry_after=retry_after, seed=1)
    assert sorted(result.lost) == sorted(bad) and min(event.rate for event in result.rates[-20:] if event.rate) > 3
    assert result.seconds < 1.15 * (57 + 30 * retry_after)


def test_a_window_that_shuts_on_the_last_retries_loses_no_page():
    assert not simulate(sliding_window(20, 10), 60).lost


def test_pages_that_always_answer_429_teach_nothing():
    result = simulate(bad_pages(bad := range(10, 400, 20)), 400)
    assert sorted(result.lost) == list(bad) and result.refused == 4 * len(bad) and result.seconds < 1.5


def test_a_learned_rate_outlasts_an_outage():
    result = simulate(outage(20, 120, bucket(10, 5)), 600)
    assert not result.lost and result.seconds < 60 + 120 + 15


def test_each_proxy_learns_its_own_limit():
    result = simulate([bucket(5, 5), bucket(5, 5), unlimited], 900, proxies=3)
    assert not result.lost and result.seconds < 66 and result.refused < 40 and not result.pace.gap


def test_proxies_that_are_refused_together_share_one_learned_rate():
    result = simulate([bucket(20, 5)] * 600, 600, proxies=600)
    assert not result.lost and 15 < 1 / result.pace.gap < 25 and result.refused < 50


def test_a_limit_is_learned_even_if_every_page_was_refused_once():
    clock, server = FakeClock(), bucket(20, 5)
    fetcher = ScriptedFetcher(default=lambda _: reply(429 if server(clock.now(), 0, 0) else 200, delay=0.02))
    urls, config = [f"http://a.test/{n}" for n in range(500)], {"middleware": {"concurrency": {"per_domain": 0}}}
    results = fetch_all(config, fetcher, urls, together=True, clock=clock)
    assert {result.status for result in results} == {200} and len(fetcher.times) < 1100


def test_the_pages_of_a_host_that_never_serves_come_to_an_end():
    fetcher = ScriptedFetcher(default=reply(429))
    results = fetch_all({}, fetcher, [f"http://a.test/{n}" for n in range(10)], together=True)
    assert {result.status for result in results} == {429} and fetcher.times[-1] < 45


def test_lessons_are_rare():
    result = simulate(bucket(20, 5), 1500)
    assert len(result.rates) < 0.06 * result.sent


def test_a_client_with_no_config_loses_no_page_to_a_hidden_limit():
    clock, server, rates = FakeClock(), bucket(15, 3), []
    fetcher = ScriptedFetcher(default=lambda _: reply(429 if server(clock.now(), 0, 0) else 200, delay=0.02))
    urls = [f"http://a.test/{n}" for n in range(300)]
    results = fetch_all({}, fetcher, urls, together=True, clock=clock, events={"rate": rates.append})
    assert {result.status for result in results} == {200} and len(fetcher.times) < 320
    assert clock.now() < 23 and 13 < rates[-1].rate < 17


def test_a_pace_with_state_of_another_format_is_dropped():
    pace = Pace(7, 0.5, 0, "9:[]")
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


@pytest.mark.parametrize("seed", range(6))
def test_strays_early_in_a_short_crawl_cost_it_little(seed):
    def crawl(learns):
        random, sent = Random(seed), count()
        refused = {*random.sample(range(20, 24), 2), random.randrange(36, 45), random.randrange(60, 80)}
        return simulate(lambda *_: next(sent) in refused, 300, latency=0.08, retry_after=True, learn=learns).seconds

    assert crawl(True) < crawl(False) + 4


def test_bad_urls_with_retry_after_do_not_wear_down_a_learned_rate():
    result = simulate(bad_pages(range(50, 1500, 100), bucket(10, 5)), 1500, retry_after=True)
    assert len(result.lost) == 15 and result.seconds < 150 / 0.78


def test_a_long_hold_on_a_host_with_no_limit_leaves_no_slow_rate_behind():
    result = simulate(lambda now, *_: max(121 - now, 0) * (now > 1), 400, latency=0.1, retry_after=True)
    assert not result.lost and result.seconds < 121 + 4 + 15


@pytest.mark.parametrize("step", [3, 5])
def test_a_large_share_of_bad_urls_does_not_slow_a_crawl_without_end(step):
    result = simulate(bad_pages(bad := range(5, 200, step)), 200)
    assert sorted(result.lost) == list(bad) and result.seconds < 15

from hypothesis import given
from hypothesis import strategies as st

from foxmw.events import Event, Events
from foxmw.monitor.host_stats import MAX_HOSTS, MAX_REASONS, OTHER_HOSTS, StatsByHost
from foxmw.monitor.timeline import MAX_INTERVALS, Timeline
from foxmw.testing import FakeClock
from tests.monitor.support import page_events


def stats_of(script):
    events, stats = Events(), StatsByHost(FakeClock())
    stats.listen(events)
    for event in script:
        events.emit(event)
    return stats


def test_many_hosts_keep_memory_bounded_and_totals_exact():
    hosts = 10 * MAX_HOSTS
    stats = stats_of(event for n in range(hosts) for event in page_events(f"{n}.test", 404 if n % 2 else 200))
    total = stats.total()
    assert len(stats) <= MAX_HOSTS
    assert (total.pages, total.failures, total.in_flight) == (hosts / 2, {"http_404": hosts / 2}, 0)


def test_a_busy_host_keeps_its_row_however_late_it_comes():
    early = [event for n in range(3 * MAX_HOSTS) for event in page_events(f"{n}.test")]
    busy, others = stats_of([*early, *page_events("busy.test") * 9, *early]).busiest(1)
    assert (busy.name, busy.pages) == ("busy.test", 9)
    assert (others.name, others.pages) == (OTHER_HOSTS, 6 * MAX_HOSTS)


def test_each_end_is_a_page_or_a_failure_with_a_reason():
    host = stats_of(
        [
            Event("done", "a", status=200),
            Event("done", "a", status=304),
            Event("done", "a", status=503, reason="upstream_error"),
            Event("done", "a", status=403, reason="bot_block"),
            Event("failed", "a", reason="timeout"),
        ]
    )["a"]
    assert (host.pages, host.failures) == (2, {"http_503": 1, "bot_block": 1, "timeout": 1})


def test_reasons_are_bounded():
    failures = stats_of(Event("failed", "a", reason=f"kind{n}") for n in range(500))["a"].failures
    assert len(failures) == MAX_REASONS + 1 and sum(failures.values()) == 500


@given(st.lists(st.floats(0, 1e8), min_size=1))
def test_a_timeline_of_any_length_is_bounded_and_keeps_each_request_in_its_slice(times):
    timeline = Timeline()
    for seconds in sorted(times):
        timeline.at(seconds).attempts += 1
    assert max(timeline.intervals) < MAX_INTERVALS
    assert sorted(index for index, part in timeline.intervals.items() for _ in range(part.attempts)) == sorted(
        int(seconds / timeline.width) for seconds in times
    )

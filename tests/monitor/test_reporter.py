import logging
import re

import pytest

from foxmw.events import Event
from foxmw.monitor.reporter import TABLE_HOSTS
from tests.monitor.support import context_for, narrate, page_events


@pytest.fixture
def told(caplog):
    """Narrates a script, with a line each 10 s. Gives those lines, and the table's lines as cells."""
    caplog.set_level(logging.INFO, "foxmw")

    def tell(script, queued=0, **options):
        narrate(context_for(**{"LOGSTATS_INTERVAL": 10, **options}), script, lambda: queued)
        lines = [line.removeprefix("Progress: ") for line in caplog.messages if line.startswith("Progress")]
        table = "".join(line for line in caplog.messages if line.startswith("Requests by host"))
        return lines, [re.split(r"\s{2,}", row.strip()) for row in table.splitlines()[3:]]

    return tell


def waited(host, limit, seconds):
    return Event("wait", host, seconds=seconds, reason="acquired", detail=limit)


def test_each_line_gives_the_speed_since_the_last(told):
    lines, _ = told([*page_events("a.test") * 30, 11, *page_events("a.test") * 5, 10])
    assert lines == ["30 pages (3/s)", "35 pages (0.5/s)"]


def test_progress_names_the_limit_that_cost_most_until_requests_go_without_a_wait(told):
    waits = [waited("a.test", "rate", 3), waited("b.test", "concurrency", 4), waited("a.test", "rate", 3)]
    lines, _ = told([*waits, *page_events("a.test", rate=2), 21, *page_events("b.test"), 10], queued=7)
    assert lines[0] == "1 page (0.1/s), 7 queued; waiting on a.test (rate, 2/s)"
    assert "a.test (rate" in lines[1] and "a.test" not in lines[2]


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ([Event("retry-after", "a.test", seconds=300)], "a.test is held for 4m50s more"),
        ([Event("retry", "a.test", seconds=25)], "waiting 15s more to retry at a.test"),
        ([Event("attempt", "a.test")] * 2, "waiting on 2 responses"),
        ([Event("degraded", reason="closed")], "the shared limiter is down"),
        (page_events("a.test", rate=0.01), "waiting on a.test (its limits, 0.01/s)"),
    ],
)
def test_progress_explains_a_wait_that_has_not_ended(told, script, cause):
    (line,), _ = told([*script, 11], queued=1)
    assert line.removesuffix("; 1 retry").split("; ")[1:] == [cause]


def test_progress_names_a_long_wait_as_it_begins_and_gives_no_rate_beside_it(caplog):
    caplog.set_level(logging.INFO, "foxmw")
    context = context_for(LOGSTATS_INTERVAL=10)
    script = [*page_events("a.test", rate=2), waited("a.test", "rate", 1), 11]
    narrate(context, script, lambda: 1, latest_wait=(600, "a.test", "budget"))
    assert "waiting on a.test (budget)" in caplog.text


def test_progress_drops_a_cause_that_is_over(told):
    ended = [
        Event("retry-after", "a.test", seconds=5),
        Event("degraded", reason="local"),
        Event("degraded", reason="recovered"),
        Event("attempt", "a.test"),
        Event("error", "a.test", reason="timeout"),
    ]
    assert told([*ended, 11])[0] == ["0 pages (0/s)"]


def test_an_interval_of_zero_leaves_only_the_table(told):
    lines, table = told([*page_events("a.test"), 100], LOGSTATS_INTERVAL=0)
    assert lines == [] and table[0][:2] == ["a.test", "1"]


def test_a_client_is_silent(told):
    assert told([*page_events("a.test"), 100], in_crawl=False) == ([], [])


def test_the_table_says_where_pages_went_and_what_each_host_waited_on(told):
    _, table = told(
        [
            *page_events("a.test", rate=2, seconds=0.25) * 3,
            Event("retry", "a.test", reason="500 Internal Server Error"),
            Event("block", "a.test", reason="cloudflare"),
            Event("skip", "a.test", reason="duplicate", count=1200),
            Event("skip", "a.test", reason="depth_exceeded"),
            Event("failed", "a.test", reason="timeout"),
            waited("a.test", "concurrency", 2),
            9,
            waited("a.test", "rate", 9),
        ]
    )
    assert table == [
        ["a.test", "3", "1", "1", "1,200 duplicate", "1 timeout", "0", "250ms", "2/s", "rate (9s)"],
        ["1 depth_exceeded"],
    ]


def test_requests_that_wait_side_by_side_count_once(told):
    waits = [step for n in range(1, 21) for step in (1, waited("a.test", "rate", n))]
    assert told([*page_events("a.test"), *waits])[1][0][-1] == "rate (20s)"


def test_hosts_past_the_last_row_are_summed(told):
    _, table = told([event for n in range(1, 51) for event in page_events(f"{n}.test") * n])
    assert len(table) == TABLE_HOSTS + 2 and table[0][:2] == ["50.test", "50"]
    assert table[-2][:2] == ["(other hosts)", str(sum(range(51 - TABLE_HOSTS)))]
    assert table[-1][:2] == ["total", f"{sum(range(51)):,}"]


def test_reasons_past_a_cells_last_line_are_summed(told):
    _, table = told([Event("failed", "a.test", reason=f"kind{n}") for n in range(1, 7) for _ in range(n)])
    assert table[1:] == [["5 kind5"], ["4 kind4"], ["6 more"]]


def test_a_host_cannot_send_codes_to_the_terminal(told, caplog):
    host = "a\x1b[2J\n.test"
    told([*page_events(host), Event("retry-after", host, seconds=60), waited(host, "rate", 1), 11])
    assert "\x1b" not in "".join(caplog.messages) and r"a\x1b[2J\n.test" in caplog.text

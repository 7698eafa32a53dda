import pytest
from hypothesis import given
from hypothesis import strategies as st

from foxmw.monitor.text import OTHER, Labels, duration, per_second, shown


@given(st.text(st.characters(exclude_categories=())), st.integers(4, 80))
def test_any_text_is_shown_as_one_short_printable_line(text, width):
    line = shown(text, width)
    assert line.isprintable() and len(line) <= width


def test_urls_inside_a_message_are_redacted_and_the_rest_stays():
    message = "http://bob:hunter2@a.test/?token=abc is refused; see guard.allow_hosts"
    assert shown(message) == "http://***@a.test/?token=*** is refused; see guard.allow_hosts"


def test_a_cut_never_exposes_half_a_credential():
    assert "hunter2" not in shown(f"http://bob:{'hunter2' * 100}@a.test/", 50)


def test_values_past_the_limit_share_a_label_and_earlier_ones_keep_theirs():
    labels = Labels(2)
    assert [labels[value] for value in ("a", 404, "c", "a")] == ["a", "404", OTHER, "a"]
    assert len(labels) == 2


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0.042, "42ms"), (0.9999, "1s"), (1.54, "1.5s"), (42.4, "42s"), (59.7, "1m00s"), (7500, "2h05m")],
)
def test_durations_are_short(seconds, text):
    assert duration(seconds) == text


@pytest.mark.parametrize(("rate", "text"), [(0, "0/s"), (0.222, "0.22/s"), (99.7, "100/s"), (1234, "1,234/s")])
def test_rates_are_short(rate, text):
    assert per_second(rate) == text

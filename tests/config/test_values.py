import contextlib
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foxmw.config.values import MAX_SECONDS, parse_duration, parse_host, parse_size, written_duration

PARTS = st.integers(0, 999)
NEAR_MISSES = st.text("0123456789.-+e_ smhdkKMGiBnaf", max_size=12) | st.text() | st.floats() | st.integers()


@given(PARTS, PARTS, PARTS, PARTS, PARTS, st.sampled_from(["", " "]))
def test_a_duration_is_the_sum_of_its_parts(days, hours, minutes, seconds, millis, space):
    text = space.join([f"{days}d", f"{hours}h", f"{minutes}m", f"{seconds}s", f"{millis}ms"])
    assert parse_duration(text) == pytest.approx(((days * 24 + hours) * 60 + minutes) * 60 + seconds + millis / 1000)


@given(st.floats(1e-6, MAX_SECONDS) | st.integers(0, 10_000).map(lambda minutes: minutes * 60.0))
def test_a_written_duration_reads_back(seconds):
    assert parse_duration(written_duration(seconds)) == pytest.approx(seconds, rel=1e-9, abs=1e-9)


@given(PARTS, st.sampled_from([("", 1), ("B", 1), ("kB", 1000), (" MB", 10**6), ("KiB", 1024), ("gib", 2**30)]))
def test_a_size_is_its_number_times_its_unit(number, unit):
    assert parse_size(f"{number}{unit[0]}") == number * unit[1]


@pytest.mark.parametrize(("parse", "text"), [
    *[(parse_duration, text) for text in ("", "-1s", "1h30", "1M", "1,5s", "1:30", "inf", "1e99", True)],
    *[(parse_size, text) for text in ("", "-1", "1.5", "1,000", "10 TB", "1" * 101, True)],
    *[(parse_host, text) for text in ("", ".", "a b", "a..test", "me@a.test", "a.test/x", "[::1]:80")],
])  # fmt: skip
def test_what_is_unclear_is_refused(parse, text):
    with pytest.raises(ValueError, match="expected"):
        parse(text)


@given(NEAR_MISSES)
def test_any_input_gives_a_usable_number_or_a_value_error(value):
    for parse in (parse_duration, parse_size):
        with contextlib.suppress(ValueError):
            assert 0 <= parse(value) < math.inf


@given(st.text("aZü0x1.:-[]", max_size=10))
def test_a_parsed_host_parses_to_itself(text):
    try:
        host = parse_host(text)
    except ValueError:
        return
    assert parse_host(host) == host

import time
from email.utils import formatdate
from math import isfinite

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scrapy.http import Response

from foxmw.pacing.pushback import published_budget, retry_after

NOW = 1_700_000_000
DATE_FORMS = ["%a, %d %b %Y %H:%M:%S GMT", "%A, %d-%b-%y %H:%M:%S GMT", "%a %b %e %H:%M:%S %Y"]
HEADERS = ["Retry-After", "RateLimit-Reset", "X-RateLimit-Reset"]
waits = st.integers(0, 10**7)


def asked(headers, status=429):
    return retry_after(Response("http://a.test/", status=status, headers=headers), NOW)


@given(waits, st.sampled_from(HEADERS), st.sampled_from(["{}", " {} ", "0{}", "{}.0"]))
def test_a_number_is_seconds(seconds, header, form):
    assert asked({header: form.format(seconds)}) == seconds


@given(st.integers(-(10**7), 10**7), st.sampled_from(HEADERS), st.sampled_from(DATE_FORMS))
def test_every_http_date_form_counts_from_now_and_never_below_zero(seconds, header, form):
    assert asked({header: time.strftime(form, time.gmtime(NOW + seconds))}) == max(seconds, 0)


def test_a_date_with_no_zone_is_gmt_wherever_we_are(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EAST-9")
        time.tzset()
        seconds = asked({"Retry-After": time.asctime(time.gmtime(NOW + 5))})
    time.tzset()
    assert seconds == 5


@given(waits, st.sampled_from(HEADERS[1:]), st.sampled_from([1, 1000]))
def test_a_reset_may_be_a_time_since_1970_in_seconds_or_milliseconds(seconds, header, unit):
    assert asked({header: str((NOW + seconds) * unit)}) == seconds


@given(waits, st.integers(-(10**6), 10**6))
def test_a_time_is_read_on_the_servers_clock(seconds, skew):
    date, due = {"Date": formatdate(NOW + skew, usegmt=True)}, NOW + skew + seconds
    assert asked({**date, "Retry-After": formatdate(due, usegmt=True)}) == seconds
    assert asked({**date, "X-RateLimit-Reset": str(due)}) == seconds


def test_a_bad_date_header_leaves_our_clock():
    assert asked({"Date": "yesterday", "Retry-After": formatdate(NOW + 7, usegmt=True)}) == 7


def test_the_first_readable_header_wins():
    resets = {"RateLimit-Reset": "2", "X-RateLimit-Reset": "3"}
    assert [asked({"Retry-After": value, **resets}) for value in ("1", "0", "soon")] == [1, 0, 2]


@pytest.mark.parametrize(("status", "seconds"), [(429, 9), (503, 9), (500, 0), (403, 0), (200, 0)])
def test_a_reset_counts_only_on_pushback_and_retry_after_on_any_status(status, seconds):
    assert asked({"X-RateLimit-Reset": "9"}, status) == seconds
    assert asked({"Retry-After": "4"}, status) == 4


@pytest.mark.parametrize("value", ["", "-5", "nan", "inf", "1e9", "1_0", "٣", "Tue, 31 Feb 2030 00:00:00 GMT"])
def test_nonsense_asks_for_nothing(value):
    assert asked({"Retry-After": value}) == 0


def test_an_endless_number_is_a_long_wait():
    assert 1e9 < asked({"Retry-After": "9" * 100_000}) < float("inf")


PIECES = ["Mon,", "1", "31", "Jan", "2030", "9" * 30, "0", "1:2:3", "24:61", "1.2", "GMT", "+9999", "-", ",", ":"]
garbage = st.binary() | st.lists(st.sampled_from(PIECES), max_size=8).map(" ".join)


@given(st.dictionaries(st.sampled_from([*HEADERS, "Date"]), garbage))
def test_any_headers_give_a_finite_wait(headers):
    seconds = asked(headers)
    assert isfinite(seconds) and seconds >= 0


def published(headers):
    budget = published_budget(Response("http://a.test/", headers=headers), NOW)
    return budget and tuple(budget[0])


@pytest.mark.parametrize(
    "headers",
    [
        {
            "x-ratelimit-limit": "60",
            "x-ratelimit-remaining": "7",
            "x-ratelimit-reset": str(NOW + 90),
            "x-ratelimit-used": "53",
        },
        {"X-Rate-Limit-Remaining": "7", "X-Rate-Limit-Reset": str((NOW + 90) * 1000)},
        {"X-Ratelimit-Remaining": "7.0", "X-Ratelimit-Reset": "90"},
        {"X-RateLimit-Remaining": "7", "X-RateLimit-Reset": "1470173023", "X-RateLimit-Reset-After": "90.0"},
        {"X-RateLimit-Remaining": "7", "X-RateLimit-Reset": formatdate(NOW + 90, usegmt=True)},
        {"RateLimit-Limit": "10, 10;w=100", "RateLimit-Remaining": "7", "RateLimit-Reset": "90"},
        {"RateLimit": "limit=10, remaining=7, reset=90"},
        {"RateLimit": '"day";r=900;t=5000, "burst";r=7;t=90', "RateLimit-Policy": '"burst";q=10;w=100'},
        {"RateLimit": ['"a";r=7;t=90', '"b";r=7;t=3']},
        {
            "x-ratelimit-remaining-requests": "7",
            "x-ratelimit-reset-requests": "1m30s",
            "x-ratelimit-remaining-tokens": "159976",
            "x-ratelimit-reset-tokens": "9ms",
        },
        {"anthropic-ratelimit-requests-remaining": "7", "anthropic-ratelimit-requests-reset": "2023-11-14T22:14:50Z"},
    ],
)
def test_each_dialect_gives_the_budget_with_least_left(headers):
    assert published(headers) == (7, 90) and asked(headers, 503) == 0


@pytest.mark.parametrize(
    "change",
    [
        {"Remaining": "-1"},
        {"Remaining": "nan"},
        {"Limit": "5"},
        {"Limit": "0", "Remaining": "0"},
        {"Reset": "99999999"},
        {"Reset": "soon"},
    ],
)
def test_an_absurd_budget_is_ignored(change):
    fields = {"Remaining": "7", "Reset": "90", **change}
    assert published({f"X-RateLimit-{name}": value for name, value in fields.items()}) is None


def test_a_budget_that_a_cache_kept_is_ignored():
    assert published({"RateLimit": "remaining=0, reset=90", "Age": "500"}) is None


@given(
    st.dictionaries(
        st.sampled_from(["RateLimit", "RateLimit-Remaining", "RateLimit-Limit", "RateLimit-Reset"]), garbage
    )
)
def test_any_headers_give_a_usable_budget_or_none(headers):
    remaining, reset = published(headers) or (0, 0)
    assert 0 <= remaining <= 10**9 and 0 <= reset < 10**7

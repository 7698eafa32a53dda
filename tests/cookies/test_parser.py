from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foxmw.middleware.cookies.cookie import CookieUrl, received
from foxmw.middleware.cookies.parser import CONTROL, SetCookie, parse_date, parse_set_cookie


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (b" a = b c ; unknown; HttpOnly", SetCookie("a", "b c")),
        (b'a="b;c"', SetCookie("a", '"b')),
        (b" k7f3a9 ; Path=/", SetCookie("", "k7f3a9", path="/")),
        (b"=k7f3a9", SetCookie("", "k7f3a9")),
        (b"a==", SetCookie("a", "=")),
        (b"a=\xa0\xff\x85", SetCookie("a", "\xa0\xff\x85")),
        (b"a=1; PATH=/x; path=y; SECURE=no", SetCookie("a", "1", secure=True)),
        (b"a=1; Domain=x.test; Domain=", SetCookie("a", "1", domain="x.test")),
        (b"a=1; Max-Age=5; Max-Age=1e3; Max-Age=+2", SetCookie("a", "1", max_age=5)),
        (b"a=1; Expires=Thu, 01 Jan 1970 00:00:00 GMT; Expires=never", SetCookie("a", "1", expires=0)),
        (b"a=1; Path=/" + b"x" * 1024, SetCookie("a", "1")),
        (b"__Host-a=1; Secure; Path=/", SetCookie("__Host-a", "1", path="/", secure=True)),
    ],
)
def test_a_line_is_read_as_the_rfc_says(line, expected):
    assert parse_set_cookie(line) == expected


@pytest.mark.parametrize(
    "line",
    [
        b"",
        b"=",
        b"; Path=/",
        b"=sid=forged",
        b"__Host-a",
        b"a=1\r\nX-Injected: 1",
        b"a=\0",
        b"a=" + b"x" * 16_384,
        b"a=1" + b";" * 20_000,
        b"__Secure-a=1",
        b"__sEcUrE-a=1",
        b"__Host-a=1; Secure",
        b"__Host-a=1; Secure; Path=/x",
        b"__Host-a=1; Secure; Path=/; Domain=shop.test",
    ],
    ids=lambda line: repr(line[:45]),
)
def test_a_line_that_breaks_a_rule_is_ignored(line):
    assert parse_set_cookie(line) is None


@pytest.mark.parametrize(
    "text", ["Sun, 06 Nov 1994 08:49:37 GMT", "Sunday, 06-Nov-94 08:49:37 PST", "8:49:37 NOVEMBER 6th 1994"]
)
def test_dates_are_read_in_any_order_and_always_in_utc(text):
    assert parse_date(text) == 784111777


@pytest.mark.parametrize(
    "text", ["30 Feb 2030 00:00:00", "1 Jan 1600 00:00:00", "1 Jan 2030 24:00:00", "1 Jan 2030", "0"]
)
def test_an_impossible_date_is_none(text):
    assert parse_date(text) is None


@given(st.integers(0, 250_000_000_000))
def test_every_http_date_is_read_back(seconds):
    assert parse_date(formatdate(seconds, usegmt=True)) == seconds


PIECES = [
    b";",
    b"=",
    b" ",
    b".",
    b"/",
    b"-",
    b"9" * 400,
    b"; Domain=",
    b"; Path=",
    b"; Max-Age=",
    b"; Secure",
]
PIECES += [b"; Expires=", b"31 Dec 9999 23:59:59", b"test", b"shop.test", b"other.test", b"__Host-"]


@given(st.sampled_from([b"", b"a=1"]), st.lists(st.sampled_from(PIECES) | st.binary(max_size=4)))
def test_any_line_gives_nothing_or_a_safe_cookie_for_its_own_site(start, pieces):
    cookie = received(start + b"".join(pieces), CookieUrl.of("https://www.shop.test/a/b"), 1000.0)
    assert cookie is None or (
        cookie.name + cookie.value
        and cookie.domain in ("www.shop.test", "shop.test")
        and cookie.path.startswith("/")
        and ";" not in cookie.name + cookie.value
        and not CONTROL.search(cookie.name + cookie.value)
    )


def test_a_token_longer_than_browsers_allow_is_kept():
    assert parse_set_cookie(b"jwt=" + b"x" * 5000).value == "x" * 5000

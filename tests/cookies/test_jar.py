from http import HTTPMethod
from math import inf
from uuid import UUID

import pytest

from foxmw.middleware.cookies.cookie import LONGEST_LIFE, CookieUrl, received
from foxmw.middleware.cookies.jar import COOKIES_PER_DOMAIN, Jar, jar_name

SHOP = "https://shop.test/"


def put(jar, line, url=SHOP, now=0.0):
    target = CookieUrl.of(url)
    cookie = received(line.encode(), target, now)
    if cookie:
        jar.store(cookie, target.origin.host, now)


def names(jar, url=SHOP, now=0.0):
    return [cookie.name for cookie in jar.matching(CookieUrl.of(url), now)]


@pytest.fixture
def jar():
    return Jar()


@pytest.mark.parametrize(
    ("setter", "attributes", "reader", "sent"),
    [
        (SHOP, "", "http://SHOP.test:8080/x", True),
        (SHOP, "", "https://sub.shop.test/", False),
        (SHOP, "Domain=.SHOP.test", "https://a.b.shop.test/", True),
        (SHOP, "Domain=shop.test", "https://evilshop.test/", False),
        (SHOP, "Domain=sub.shop.test", "https://sub.shop.test/", False),
        (SHOP, "Domain=other.test", "https://other.test/", False),
        (SHOP, "Domain=test", SHOP, False),
        ("https://a.co.uk/", "Domain=co.uk", "https://b.co.uk/", False),
        ("https://a.github.io/", "Domain=github.io", "https://a.github.io/", False),
        ("https://github.io/", "Domain=github.io", "https://github.io/", True),
        ("https://github.io/", "Domain=github.io", "https://a.github.io/", False),
        ("http://localhost/", "Domain=localhost", "http://localhost/", True),
        ("http://127.0.0.1/", "Domain=127.0.0.1", "http://127.0.0.1/", True),
        ("http://127.0.0.1/", "Domain=0.0.1", "http://127.0.0.1/", False),
        ("http://[::1]/", "", "http://[0::1]:81/", True),
        ("https://bücher.test/", "Domain=xn--bcher-kva.test", "https://www.bücher.test/", True),
        (SHOP, "Secure", "http://shop.test/", False),
        (SHOP, "Path=/app", SHOP + "app/x", True),
        (SHOP, "Path=/app", SHOP + "app?x", True),
        (SHOP, "Path=/app", SHOP + "apple", False),
        (SHOP + "app/login?next=/a/b", "", SHOP + "app", True),
        (SHOP + "app/login", "", SHOP, False),
    ],
)
def test_a_cookie_goes_only_where_its_scope_says(jar, setter, attributes, reader, sent):
    put(jar, f"a=1; {attributes}", setter)
    assert bool(names(jar, reader)) == sent


def test_a_secure_prefix_needs_https(jar):
    put(jar, "__Secure-a=1; Secure", "http://shop.test/")
    put(jar, "__Secure-b=1; Secure")
    assert names(jar) == ["__Secure-b"]


def test_longer_paths_come_first_and_then_older_cookies(jar):
    for line in ("a=1; Domain=shop.test", "b=1", "c=1; Path=/x", "a=2; Domain=shop.test"):
        put(jar, line, "https://www.shop.test/")
    assert names(jar, "https://www.shop.test/x") == ["c", "a", "b"]


def test_max_age_wins_over_expires_and_no_life_is_endless(jar):
    put(jar, "brief=1; Max-Age=10; Expires=1 Jan 2099 00:00:00")
    put(jar, "long=1; Max-Age=" + "9" * 500)
    put(jar, "session=1")
    assert [len(names(jar, now=now)) for now in (9, 10, LONGEST_LIFE)] == [3, 2, 1]


def test_only_a_difference_is_a_change():
    lines = [
        "a=1; Max-Age=9",
        "a=1; Max-Age=9",
        "a=1; Max-Age=20",
        "a=1; Max-Age=5",
        "a=2",
        *["a=; Max-Age=0"] * 2,
    ]
    saved = []
    jar = Jar(saved.append)
    for line in lines:
        put(jar, line)
    assert [(each.value, each.expires) for each in saved] == [("1", 9), ("1", 20), ("1", 5), ("2", inf), ("", 0)]
    assert jar.revision == 3


def test_a_flood_is_bounded_and_spares_what_is_likely_a_login(jar):
    put(jar, "login=1; Secure")
    put(jar, "other=1", "https://other.test/")
    for number in range(1000):
        put(jar, "refreshed=1")
        put(jar, f"viewed{number}=1")
    assert len(names(jar)) == COOKIES_PER_DOMAIN and {"login", "refreshed", "viewed999"} <= set(names(jar))
    assert names(jar, "https://other.test/") == ["other"]


def test_different_keys_have_different_names():
    keys = [
        None,
        "None",
        1,
        "1",
        b"1",
        1.5,
        (1,),
        (1, 2),
        ("1, 2",),
        frozenset({1}),
        UUID(int=1),
        HTTPMethod.GET,
    ]
    assert len({jar_name(key) for key in keys} - {None}) == len(keys)


def test_a_key_that_is_only_an_identity_has_no_name():
    assert jar_name(object()) is jar_name((1, object())) is None

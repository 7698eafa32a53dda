import marshal
import pickle

import pytest
from scrapy import Request
from scrapy.utils.request import request_from_dict

from foxmw import Chain, Client
from foxmw.errors import Blocked
from foxmw.middleware import Concurrency, Cookies, Redirect, Retry
from foxmw.testing import FakeClock, ScriptedFetcher, reply
from tests.support.virtual import fetch_all

SHOP, OTHER = "https://shop.test/", "https://other.test/"
GIVEN = [
    {"headers": {"Cookie": "a=1"}},
    {"cookies": {"a": 1}},
    {"cookies": [{"name": "a", "value": b"1", "domain": ".shop.test", "path": "/"}]},
]


def setting(*lines, status=200, **headers):
    return reply(status, headers={"Set-Cookie": lines, **headers})


def headers_of(fetcher):
    return [(request.headers.get("Cookie") or b"").decode() for request in fetcher.requests]


def sent(script, *requests, **options):
    fetcher = ScriptedFetcher(script)
    fetch_all([Cookies(), Redirect(), Retry()], fetcher, requests, **options)
    return headers_of(fetcher)


def sent_on_reuse(reuse, first=SHOP):
    """The header of a request made from an old one, after the site has changed `a` from 1 to 2."""
    fetcher, clock = ScriptedFetcher({"/login": setting("a=1"), "/": [setting("a=2"), reply()]}), FakeClock()

    async def main():
        async with Client(Chain(Cookies()), fetcher, clock=clock) as client:
            await client.fetch(SHOP + "login")
            await client.fetch(reuse((await client.fetch(first)).request))

    clock.run(main())
    assert headers_of(fetcher)[1] == "a=1"
    return headers_of(fetcher)[2]


def test_jars_are_separate_and_their_keys_are_any_hashable():
    requests = [Request(SHOP, meta={"cookiejar": key}) for key in (1, object(), None)]
    assert sent({"/": [setting("a=1"), setting("b=1"), reply()]}, *requests, *requests)[3:] == [
        "a=1",
        "b=1",
        "",
    ]


def test_redirects_and_failed_attempts_set_cookies():
    script = {"/": [setting("a=1", status=503), setting("b=2", status=302, Location="/next")]}
    assert sent(script, SHOP) == ["", "a=1", "a=1; b=2"]


def test_a_block_that_ends_in_an_error_sets_cookies():
    async def block(job, fetch):
        raise Blocked("wall", await fetch(job))

    fetcher = ScriptedFetcher(default=setting("a=1"))
    fetch_all([Cookies(), block], fetcher, [SHOP, SHOP])
    assert headers_of(fetcher) == ["", "a=1"]


def test_dont_merge_cookies_leaves_the_jar_and_the_header_alone():
    apart = Request(SHOP + "apart", headers={"Cookie": "own=1"}, meta={"dont_merge_cookies": True})
    assert sent({"/": setting("a=1"), "/apart": setting("b=1")}, SHOP, apart, SHOP) == ["", "own=1", "a=1"]


@pytest.mark.parametrize("given", GIVEN)
def test_a_given_cookie_is_sent_over_an_earlier_one_and_stays(given):
    script = {"/login": setting("b=2", "a=0; Domain=shop.test")}
    assert sent(script, SHOP + "login", Request(SHOP, **given), SHOP)[1:] == ["b=2; a=1"] * 2


@pytest.mark.parametrize("given", GIVEN)
@pytest.mark.parametrize("status", [302, 503])
@pytest.mark.parametrize(
    ("line", "then"),
    [("a=2", "a=2"), ("a=2; Domain=shop.test; Path=/", "a=2"), ("a=; Max-Age=0; Path=/", "")],
)
def test_a_later_set_cookie_wins_on_every_retry_and_hop(given, status, line, then):
    script = {"/x/": [setting(line, status=status, Location="?1"), setting(status=status, Location="?2"), reply()]}
    assert sent(script, Request(SHOP + "x/", **given)) == ["a=1", then, then]


def test_a_retry_has_its_own_cookie_and_not_that_of_a_later_request():
    requests = [Request(f"{SHOP}{number}", cookies={"page": number}) for number in (1, 2)]
    assert sent({"/1": [reply(503), reply()]}, *requests, together=True) == ["page=1", "page=2", "page=1"]


def test_a_process_that_takes_over_a_retry_sends_its_given_cookies():
    (response,) = fetch_all(Cookies(), ScriptedFetcher(), [Request(SHOP, cookies={"a": "1"})])
    assert sent({}, response.request) == ["a=1"]


@pytest.mark.parametrize(
    ("source", "target", "then"),
    [
        (SHOP, OTHER, ""),
        (SHOP, "https://www.shop.test/", ""),
        (SHOP, "https://shop.test:8443/", ""),
        (SHOP, "http://shop.test/", ""),
        ("http://shop.test/", SHOP, "a=1"),
    ],
)
def test_a_cookie_header_stays_with_its_origin(source, target, then):
    script = {source: reply(302, headers={"Location": target})}
    assert sent(script, Request(source, headers={"Cookie": "a=1"})) == ["a=1", then]


def through(serializer, request):
    return request_from_dict(serializer.loads(serializer.dumps(request.to_dict())))


@pytest.mark.parametrize(
    "reuse",
    [
        lambda old, url: old.replace(url=url),
        lambda old, url: Request(url, headers=old.headers),
        lambda old, url: through(pickle, Request(url, headers=old.headers)),
        lambda old, url: through(marshal, old.replace(url=url)),
    ],
)
def test_a_reused_header_neither_leaks_nor_goes_stale(reuse):
    assert sent_on_reuse(lambda old: reuse(old, OTHER)) == ""
    assert sent_on_reuse(lambda old: reuse(old, SHOP)) == "a=2"


@pytest.mark.parametrize("meta", [{"dont_merge_cookies": True}, {"foxmw": {"skip": ["cookies"]}}])
def test_without_a_jar_a_reused_header_goes_only_where_it_went(meta):
    assert sent_on_reuse(lambda old: Request(OTHER, headers=old.headers, meta=meta)) == ""
    assert sent_on_reuse(lambda old: Request(SHOP, headers=old.headers, meta=meta)) == "a=1"


@pytest.mark.parametrize("given", GIVEN)
def test_a_spiders_own_retry_keeps_the_sites_cookie_unless_it_gives_a_new_one(given):
    assert sent_on_reuse(lambda old: old.copy(), Request(SHOP, **given)) == "a=2"
    assert sent_on_reuse(lambda old: old.replace(cookies={"a": 3}), Request(SHOP, **given)) == "a=3"


def test_a_request_that_waited_goes_with_the_newest_cookies_and_its_own():
    fetcher = ScriptedFetcher({"/login": reply(headers={"Set-Cookie": ["a=1", "b=1"]}, delay=1)})
    requests = [SHOP + "login", SHOP, Request(SHOP, cookies={"b": 2})]
    fetch_all([Concurrency(1), Cookies()], fetcher, requests, together=True)
    assert headers_of(fetcher) == ["", "a=1; b=1", "a=1; b=2"]


def test_a_header_is_sent_whole():
    header = f'a="x y"; bare; big={"x" * 5000}; é=ü'
    assert sent({}, Request(SHOP, headers={"Cookie": header})) == [header]


def test_a_bad_given_cookie_is_left_out_and_reported_without_its_value(caplog):
    cookies = [
        {"name": "good", "value": "1; smuggled=1"},
        {"name": "split", "value": "hunter2\r\nX: 1"},
        {"name": "foreign", "value": "hunter2", "domain": "other.test"},
        {"name": "empty", "value": None},
    ]
    assert sent({}, Request(SHOP, cookies=cookies), OTHER) == ["good=1", ""]
    assert "Left out 3" in caplog.text and "hunter2" not in caplog.text


def test_a_cookie_given_over_https_is_secure_unless_it_says_otherwise():
    cookies = [{"name": "a", "value": "1"}, {"name": "b", "value": "2", "secure": False}]
    assert sent({}, Request(SHOP, cookies=cookies), "http://shop.test/") == ["a=1; b=2", "b=2"]


def test_a_path_without_persist_is_warned_of(tmp_path, caplog):
    fetch_all([Cookies(path=tmp_path / "jar.json")], ScriptedFetcher(default=setting("a=1")), [SHOP])
    assert "cookies.persist is off" in caplog.text and not list(tmp_path.iterdir())


def test_a_cookie_without_a_name_comes_back_bare_and_replaces_the_last_such():
    assert sent({"/": [setting("a=1", "k7"), setting("=k8"), reply()]}, SHOP, SHOP, SHOP) == ["", "a=1; k7", "a=1; k8"]


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("tok=1; Path=/; Max-Age=60", "tok=1"),
        ("a=1; expires=Thu, 01 Jan 2099 00:00:00 GMT; domain=.shop.test; Secure; HttpOnly; SameSite=Lax", "a=1"),
        (["a=1; Path=/", "b=2; Path=/"], "a=1; b=2"),
        ("path=/x; domain=uk; expires=3; secure=1", "path=/x; domain=uk; expires=3; secure=1"),
    ],
)
def test_attributes_in_a_cookie_header_are_no_cookies(header, expected):
    assert sent({}, Request(SHOP, headers={"Cookie": header}), SHOP) == [expected] * 2


def test_the_cookies_argument_reaches_subdomains_as_in_scrapy():
    script = {SHOP: reply(302, headers={"Location": "https://www.shop.test/"})}
    assert sent(script, Request(SHOP, cookies={"a": 1}), OTHER) == ["a=1", "a=1", ""]
    assert sent({}, Request("https://github.io/", cookies={"a": 1}), "https://ann.github.io/") == ["a=1", ""]
    assert sent({}, Request(SHOP, cookies={"a": 1}), Request("https://www.shop.test/", cookies={"a": 2}))[1] == "a=2"


def test_a_sites_narrower_cookie_replaces_the_users_only_where_it_applies():
    given = Request(SHOP + "x/", cookies=[{"name": "a", "value": "1", "path": "/"}])
    script = {"/x/": [setting("a=2"), reply()]}
    assert sent(script, given, SHOP + "x/", SHOP, given.copy(), SHOP + "x/") == ["a=1", "a=2", "a=1", "a=1", "a=1"]


def test_a_pasted_header_does_not_undo_the_sites_session_but_one_that_varies_does():
    def with_headers(*values):
        requests = [Request(f"{SHOP}{n}", headers={"Cookie": f"a={value}"}) for n, value in enumerate(values)]
        return sent({f"/{n}": setting("a=site") for n in range(len(values))}, *requests)

    assert with_headers("old", "old", "old") == ["a=old", "a=site", "a=site"]
    assert with_headers(1, 2, 2, 1) == ["a=1", "a=2", "a=2", "a=1"]


def test_a_value_copied_with_its_attributes_keeps_its_scope():
    assert sent({}, Request(SHOP + "x/y", cookies={"a": "1; path=/; HttpOnly"}), SHOP) == ["a=1", "a=1"]


def test_the_bare_names_cookie_goes_to_its_www_until_that_sets_its_own():
    www, script = "https://www.shop.test/", {SHOP: setting("a=1"), "/own": setting("a=2")}
    assert sent(script, SHOP, www, "https://m.shop.test/", f"{www}own", www) == ["", "a=1", "", "a=1", "a=2"]

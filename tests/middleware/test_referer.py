import pytest
from scrapy import Request
from scrapy.settings import Settings

from foxmw.errors import ConfigError
from foxmw.middleware import Redirect, Referer, Retry
from foxmw.middleware.referrers import Policies
from foxmw.testing import ScriptedFetcher, reply
from tests.support.virtual import fetch_all

SHOP = "https://shop.test/"
SEARCH = "https://www.google.com/search?q="


def sent(*requests, script=None, first="search"):
    fetcher = ScriptedFetcher(script)
    fetch_all([Referer(first), Redirect(), Retry()], fetcher, requests)
    referers = [request.headers.get("Referer") for request in fetcher.requests]
    return [referer and referer.decode() for referer in referers]


def test_a_hosts_first_request_comes_from_a_search_and_later_ones_from_the_last_page():
    expected = [SEARCH + "shop.test", SEARCH + "other.test", SHOP + "1", SHOP + "2"]
    assert sent(SHOP + "1", "http://other.test/", SHOP + "2", SHOP + "3") == expected


def test_the_search_can_be_left_out():
    assert sent(SHOP + "1", SHOP + "2", first="none") == [None, SHOP + "1"]


@pytest.mark.parametrize("own", ["https://me.test/#x", None])
def test_one_that_is_set_stays(own):
    request = Request("http://shop.test/", headers={"Referer": own})
    assert sent(request, script={"/": reply(302, headers={"Location": "/next"})}) == [own, own]


@pytest.mark.parametrize(
    "request_",
    [
        Request(SHOP, method="POST"),
        Request(SHOP + "robots.txt", meta={"is_robotstxt_request": True}),
        Request(SHOP + "photo.jpg", parent_id=1),
        Request("data:,text"),
    ],
)
def test_only_unlinked_gets_for_pages_are_given_one(request_):
    assert sent(request_) == [None]


def test_robots_media_and_failures_are_no_last_page():
    robots = Request(SHOP + "robots.txt", meta={"is_robotstxt_request": True})
    media = Request(SHOP + "photo.jpg", parent_id=1)
    assert sent(robots, media, SHOP + "gone", SHOP, script={"/gone": reply(404)})[-1] == SEARCH + "shop.test"


def test_a_page_is_not_told_to_another_jar_or_origin():
    others = [Request(SHOP, meta={"cookiejar": 2}), "http://shop.test/", "https://shop.test:8443/"]
    assert sent(SHOP + "private", *others)[1:] == [None] * 3


def test_it_has_no_credentials_and_no_fragment():
    assert sent("https://ann:pw@shop.test/a?b#c", SHOP)[1] == SHOP + "a?b"


def test_a_very_long_one_is_cut_to_its_origin():
    assert sent(SHOP + "x" * 5000, SHOP + "next")[1] == SHOP


@pytest.mark.parametrize(
    ("page", "referer"),
    [
        (reply(headers={"Referrer-Policy": "no-referrer"}), None),
        (reply(headers={"referrer-policy": ["no-referrer", "Origin"]}), SHOP),
        (reply(body='<meta name="referrer" content="never">'), None),
        (reply(body="<META content=origin name=Referrer>", headers={"Referrer-Policy": "unsafe-url"}), SHOP),
        (reply(body='<meta name="about" content="no-referrer">'), SHOP + "1"),
    ],
)
def test_the_last_pages_policy_holds(page, referer):
    assert sent(SHOP + "1", SHOP + "2", script={"/1": page})[1] == referer


@pytest.mark.parametrize(
    ("policy", "referers"),
    [
        ("no-referrer", [None, None]),
        ("same-origin", [None, SHOP + "1"]),
        ("scrapy.spidermiddlewares.referer.OriginPolicy", ["https://www.google.com/", SHOP]),
    ],
)
def test_a_requests_policy_holds(policy, referers):
    assert sent(*[Request(SHOP + path, meta={"referrer_policy": policy}) for path in "12"]) == referers


def test_a_hop_gets_a_fresh_one():
    script = {"/out": reply(302, headers={"Location": "https://other.test/"})}
    assert sent(SHOP + "private", SHOP + "out", script=script)[1:] == [
        SHOP + "private",
        SEARCH + "other.test",
    ]


def test_a_redirects_policy_holds_for_the_rest_of_its_chain():
    script = {
        "/1": reply(302, headers={"Location": "/2", "Referrer-Policy": "no-referrer"}),
        "/2": reply(302, headers={"Location": "https://other.test/"}),
    }
    assert sent(SHOP, SHOP + "1", script=script)[1:] == [SHOP, None, None]


def test_a_pages_policy_holds_when_its_link_redirects_out_of_the_site():
    script = {
        "/private": reply(headers={"Referrer-Policy": "same-origin"}),
        "/out": reply(302, headers={"Location": "https://other.test/"}),
    }
    link = Request(SHOP + "out", headers={"Referer": SHOP + "private"}, parent_id=1)
    assert sent(SHOP + "private", link, script=script)[1:] == [SHOP + "private", None]


@pytest.mark.parametrize(("skip", "referer"), [([], SEARCH + "other.test"), (["referer"], None)])
def test_reused_headers_do_not_keep_an_added_one(skip, referer):
    old = fetch_all(Referer(), ScriptedFetcher(), [SHOP + "private", SHOP])[1].request
    assert sent(Request("https://other.test/", headers=old.headers, meta={"foxmw": {"skip": skip}})) == [referer]


def test_an_unknown_policy_in_the_settings_is_a_config_error():
    with pytest.raises(ConfigError, match="REFERRER_POLICY"):
        Policies(Settings({"REFERRER_POLICY": "no-referer"}))


FIREFOX = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"


@pytest.mark.parametrize(
    ("agent", "is_browser"),
    [
        (FIREFOX, True),
        ("Mozilla/5.0 (Linux; Android 10; CUBOT X30) AppleWebKit/537.36 Chrome/120.0 Mobile Safari/537.36", True),
        (FIREFOX + " (+https://example.org/about)", False),
        ("Mozilla/5.0 (compatible; Googlebot/2.1)", False),
        ("Scrapy/2.20", False),
    ],
)
def test_by_default_only_a_browser_claims_a_search_or_a_last_page(agent, is_browser):
    referers = sent(*[Request(SHOP + path, headers={"User-Agent": agent}) for path in "12"], first="auto")
    assert referers == ([SEARCH + "shop.test", SHOP + "1"] if is_browser else [None, None])


@pytest.mark.parametrize(("path", "referer"), [("out", SHOP + "out"), ("out?token=1", None)])
def test_a_bots_hop_names_the_redirecting_url_unless_it_holds_a_secret(path, referer):
    script = {"/out": reply(302, headers={"Location": "https://other.test/"})}
    assert sent(SHOP + path, script=script, first="auto") == [None, referer]

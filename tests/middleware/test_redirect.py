from urllib.parse import urljoin, urlsplit

import ada_url
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scrapy import Request
from scrapy.http import Response

from foxmw import Duplicate
from foxmw.errors import InvalidRedirect, TooManyRedirects
from foxmw.job import Cause, FollowUp
from foxmw.middleware import Dedup, Redirect
from foxmw.testing import ScriptedFetcher, reply
from foxmw.urls import origin_of
from tests.support.origin import redirect
from tests.support.virtual import fetch_all, to

START = "https://shop.test/a/b?q"


def follow(answer, request=START, layer=None):
    """What a request ends in, if its first answer is `answer` and the next is a page."""
    answers = iter([answer])
    fetcher = ScriptedFetcher(default=lambda _: next(answers, reply()))
    return fetch_all(layer or Redirect(), fetcher, [request])[0]


def hop(location, url=START, layer=None, **fields):
    return follow(to(location), Request(url, **fields), layer).request


@pytest.mark.parametrize(
    ("location", "url"),
    [
        ("c", "https://shop.test/a/c"),
        ("?x", "https://shop.test/a/b?x"),
        ("/../%2e%2e/c", "https://shop.test/c"),
        ("///Other.test:443", "https://other.test/"),
        ("\\\\other.test\\c", "https://other.test/c"),
        ("https:c", "https://shop.test/a/c"),
        ("//bücher.test/é ?é", "https://xn--bcher-kva.test/%C3%A9%20?%C3%A9"),
        (b"/caf\xe9?\xff", "https://shop.test/caf%E9?%FF"),
        (["/first", "/last", ""], "https://shop.test/last"),
    ],
)
def test_a_location_is_resolved_as_in_a_browser(location, url):
    assert hop(location).url == url


@pytest.mark.parametrize(("location", "end"), [("/c", "/c#old"), ("/c#new", "/c#new"), ("/%23", "/%23#old")])
def test_a_fragment_is_inherited(location, end):
    assert hop(location, START + "#old").url.endswith(end)


@pytest.mark.parametrize(
    "location",
    ["http://[bad/", "http://x.test:99999/", "file:///x", "javascript:1", "/" + "x" * 70_000],
    ids=range(5),
)
def test_a_bad_location_is_an_error(location):
    assert isinstance(follow(to(location)), InvalidRedirect)


def test_an_error_shows_no_secret_and_no_control_character():
    error = follow(to("ftp://u:hunter2@x.test/\x1b[2J?token=hunter2"), "https://shop.test/?api_key=hunter2")
    assert "x.test" in str(error) and "hunter2" not in str(error) and str(error).isprintable()


PIECES = [b"http:", b"//", b"\\", b"@", b":", b"[", b"]", b"::1", b"%", b"#", b"?", b"..", b"xn--", b"a.test"]


@given(st.lists(st.sampled_from(PIECES) | st.binary(max_size=3)).map(b"".join))
def test_any_location_gives_a_web_url_or_a_typed_error(location):
    outcome = follow(to(location))
    if not isinstance(outcome, InvalidRedirect):
        assert isinstance(outcome, Response) and outcome.url.startswith(("http://", "https://"))
        assert outcome.url.isascii() and outcome.url.isprintable()
        assert origin_of(outcome.url) == origin_of(ada_url.URL(outcome.url).origin)


@pytest.mark.parametrize(
    ("status", "method", "then"),
    [
        (301, "POST", "GET"),
        (302, "POST", "GET"),
        (302, "PUT", "PUT"),
        (303, "PUT", "GET"),
        (303, "HEAD", "HEAD"),
        (307, "POST", "POST"),
        (308, "POST", "POST"),
    ],
)
def test_a_body_and_its_headers_go_with_the_method(status, method, then):
    request = Request(START, method=method, body="x", headers={"Content-Type": "text/plain"})
    sent = follow(to("/c", status), request).request
    assert sent.method == then and bool(sent.body) == ("Content-Type" in sent.headers) == (then == method)


@pytest.mark.parametrize(
    ("answer", "meta"),
    [
        (reply(302), {}),
        (to(" "), {}),
        (to("/c", 300), {}),
        (to("/c"), {"dont_redirect": True}),
        (to("/c"), {"handle_httpstatus_list": [302]}),
        (to("/c"), {"handle_httpstatus_all": True}),
        (to("/c"), {"redirect_http_codes": []}),
        (to("/c", 201, "The new thing."), {"redirect_http_codes": [201]}),
    ],
)
def test_what_is_not_followed_is_an_ordinary_response(answer, meta):
    assert follow(answer, Request(START, meta=meta)).status == answer.status


def test_a_request_may_name_other_statuses():
    request = Request(START, method="POST", meta={"redirect_http_codes": ["201"]})
    assert repr(follow(to("/c", 201), request).request) == "<GET https://shop.test/c>"


def test_hops_are_recorded_in_scrapys_keys():
    fetcher = ScriptedFetcher({"/a/b": to("/c", 301), "/c": to("/d")})
    (response,) = fetch_all(Redirect(), fetcher, [Request(START, meta={"retry_times": 1})])
    assert {key: value for key, value in response.meta.items() if not key.startswith("_")} == {
        "redirect_urls": [START, "https://shop.test/c"],
        "redirect_reasons": [301, 302],
        "redirect_times": 2,
        "redirect_ttl": 8,
        "retry_times": 1,
    }
    assert response.request.priority == 4


@pytest.mark.parametrize(
    ("meta", "hops"),
    [({}, 3), ({"redirect_ttl": 1}, 1)],
)
def test_a_loop_ends(meta, hops):
    fetcher = ScriptedFetcher(default=to("/loop"))
    (error,) = fetch_all(Redirect(3), fetcher, [Request(START, meta=meta)])
    assert isinstance(error, TooManyRedirects) and len(fetcher.requests) == hops + 1


def test_only_a_hop_back_into_its_own_chain_passes_the_duplicate_filter():
    fetcher = ScriptedFetcher({"/a/b": [to("/c"), to("/d")], "/c": to("/a/b?q#again"), "/d": to("/seen")})
    _, repeat = fetch_all([Dedup(), Redirect()], fetcher, [Request(urljoin(START, "/seen")), Request(START)])
    assert [urlsplit(url).path for url in fetcher.urls] == ["/seen", "/a/b", "/c", "/a/b", "/d"]
    assert isinstance(repeat, Duplicate)
    assert not any(request.dont_filter for request in fetcher.requests)


def test_a_hop_that_only_adds_an_ignored_parameter_is_no_duplicate():
    config = {"middleware": {"dedup": {"ignore_params": ["sid"]}}}
    assert follow(to("?q&sid=1"), Request(START), config).url.endswith("sid=1")


def test_a_stronger_follow_up_is_left_alone():
    async def block_once(job, fetch):
        response = await fetch(job)
        if response.status == 302:
            job.follow(FollowUp(job.again(), Cause.BLOCK))
        return response

    assert follow(to("http://[bad/"), START, [Redirect(), block_once]).url == START


ORDINARY = {"User-Agent", "Accept-Language", "Range", "Sec-Fetch-Mode"}
CUSTOM = {"X-Trace"}
SECRET = {"Host", "Cookie", "Authorization", "X-Api-Key", "x-csrf-token"}


@pytest.mark.parametrize(
    ("source", "target", "kept"),
    [
        (START, "https://SHOP.test:443/", ORDINARY | CUSTOM | SECRET),
        ("http://shop.test/", START, ORDINARY | CUSTOM | SECRET),
        ("http://shop.test/", "https://shop.test:8443/", ORDINARY | CUSTOM),
        (START, "http://shop.test/", ORDINARY | CUSTOM),
        (START, "https://www.shop.test/", ORDINARY | CUSTOM | SECRET),
        ("http://www.shop.test/", START, ORDINARY | CUSTOM | SECRET),
        (START, "http://www.shop.test/", ORDINARY | CUSTOM),
        (START, "https://api.shop.test/", ORDINARY | CUSTOM),
        ("https://github.io/", "https://www.github.io/", ORDINARY),
        (START, "https://other.test/", ORDINARY),
        ("https://a.github.io/", "https://b.github.io/", ORDINARY),
        ("http://one/", "http://two/", ORDINARY),
    ],
)
def test_headers_and_credentials_go_only_as_far_as_they_may(source, target, kept):
    meta = {"http_user": "u", "http_pass": "p", "http_auth_domain": "shop.test"}
    sent = hop(target, source, headers=dict.fromkeys(ORDINARY | CUSTOM | SECRET, "1"), meta=meta, cookies={"a": 1})
    assert {name.decode() for name in sent.headers} == kept and not sent.cookies
    assert [key in sent.meta for key in meta] == ["Authorization" in kept] * 3


def test_keep_headers_lets_all_but_the_origins_own_leave():
    layer = Redirect(keep_headers=["x-trace", "X-API-KEY", "Authorization", "Cookie", "Host"])
    sent = hop("https://other.test/", layer=layer, headers=dict.fromkeys({"X-Other", *CUSTOM, *SECRET}, "1"))
    assert set(sent.headers) == {b"X-Trace", b"X-Api-Key", b"User-Agent"}


def test_credentials_in_a_location_replace_the_old_ones():
    sent = hop("https://new:pw@shop.test/", headers={"Authorization": "old"}, meta={"http_user": "old"})
    assert sent.url == "https://new:pw@shop.test/"
    assert "Authorization" not in sent.headers and "http_user" not in sent.meta


@pytest.mark.parametrize(
    ("meta", "kept"),
    [
        ({"proxy": "http://proxy.test"}, True),
        ({"proxy": "http://proxy.test", "_scheme_proxy": True}, False),
        ({}, False),
    ],
)
def test_a_proxys_credentials_stay_with_the_proxy(meta, kept):
    sent = hop("https://other.test/", headers={"Proxy-Authorization": "Basic x"}, meta=meta)
    assert ("Proxy-Authorization" in sent.headers) == ("proxy" in sent.meta) == kept


@pytest.mark.parametrize(
    ("target", "declared", "meta", "referer"),
    [
        ("https://other.test/", None, {}, b"https://from.test/page"),
        ("http://other.test/", None, {}, None),
        ("/c", "no-referrer", {}, None),
        ("https://other.test/", "no-referrer, origin, unknown,", {}, b"https://from.test/"),
        ("https://other.test/", "os.abort", {}, b"https://from.test/page"),
        ("https://other.test/", "unsafe-url", {"referrer_policy": "same-origin"}, None),
    ],
)
def test_a_hop_keeps_the_referer_that_its_policy_allows(target, declared, meta, referer):
    request = Request(START, headers={"Referer": "https://from.test/page"}, meta=meta)
    answer = to(target, **{"Referrer-Policy": declared})
    assert follow(answer, request).request.headers.get("Referer") == referer


def test_a_host_header_follows_the_url_to_www():
    assert hop("https://www.shop.test/", headers={"Host": "shop.test"}).headers["Host"] == b"www.shop.test"


def test_a_dropped_header_is_named_once_and_its_value_never(caplog):
    requests = [Request(START, headers={"X-Api-Key": "hunter2"}) for _ in range(2)]
    fetch_all(Redirect(), ScriptedFetcher({START: to("https://other.test/")}), requests)
    (warning,) = (each.getMessage() for each in caplog.records if each.levelname == "WARNING")
    assert "X-Api-Key" in warning and "keep_headers" in warning and "hunter2" not in warning


@pytest.mark.parametrize("refresh", ["0; url=/c", "1;URL='/c'", '0.5, url = "/c"', "1 /c"])
def test_a_prompt_refresh_header_is_followed(refresh):
    assert follow(reply(headers={"Refresh": refresh})).url == "https://shop.test/c"


@pytest.mark.parametrize(
    "refresh", ["3; url=/c", "1", "1;", "0; url=?q", "0; url=app://done", "0; url=http://[bad/", "soon"]
)
def test_any_other_refresh_header_leaves_the_page(refresh):
    assert follow(reply(headers={"Refresh": refresh})).url == START


def test_pages_that_refresh_to_each_other_end_in_a_page():
    script = {"/a/b": reply(headers={"Refresh": "0; url=/c"}), "/c": reply(headers={"Refresh": f"0; url={START}"})}
    assert fetch_all(Redirect(), ScriptedFetcher(script), [START])[0].url == "https://shop.test/c"


def test_a_crawl_gets_the_response_whose_location_is_not_http(serve, crawl):
    origin = serve(lambda hit: redirect("app://done?code=1"))
    assert crawl([origin.url()], settings={"HTTPERROR_ALLOWED_CODES": [302]}).paths == ["/"]

import pytest
from scrapy import Request

from foxmw import Duplicate
from foxmw.middleware import Dedup
from foxmw.testing import ScriptedFetcher
from foxmw.urls import request_key, url_key
from tests.support.origin import page, site
from tests.support.virtual import fetch_all

SHOP = "https://shop.test"


def is_duplicate(first, second, chain=None):
    requests = [Request(each) if isinstance(each, str) else each for each in (first, second)]
    fetcher = ScriptedFetcher()
    refused = isinstance(fetch_all(chain or Dedup(), fetcher, requests)[1], Duplicate)
    assert len(fetcher.urls) == 2 - refused
    return refused


@pytest.mark.parametrize(
    "second", [f"{SHOP}/a?x=1&y=2#part", f"{SHOP}/a?y=2&x=1", "HTTPS://Shop.Test:443/a?x=1&y=2", f"{SHOP}/%61?x=1&y=2"]
)
def test_another_spelling_is_a_duplicate(second):
    assert is_duplicate(f"{SHOP}/a?x=1&y=2", second)


@pytest.mark.parametrize(
    ("first", "second"),
    [("/a%2Bb", "/a+b"), ("/?k=1&k=2", "/?k=2&k=1"), ("/a", "/A"), ("/a", "/a/"), ("/?k", "/?k="), (":444/", "/")],
)
def test_urls_that_a_server_can_tell_apart_are_not(first, second):
    assert not is_duplicate(SHOP + first, SHOP + second)


@pytest.mark.parametrize("fields", [{"method": "HEAD"}, {"body": "a=1"}, {"meta": {"cookiejar": 0}}])
def test_method_body_and_cookie_jar_tell_requests_apart(fields):
    assert not is_duplicate(SHOP, Request(SHOP, **fields))
    assert is_duplicate(Request(SHOP, **fields), Request(SHOP, **fields))


def test_headers_do_not():
    assert is_duplicate(SHOP, Request(SHOP, headers={"Accept": "text/plain"}))


@pytest.mark.parametrize("fields", [{"dont_filter": True}, {"meta": {"foxmw": {"skip": ["dedup"]}}}])
def test_a_request_may_ask_to_pass(fields):
    assert not is_duplicate(SHOP, Request(SHOP, **fields))


def test_a_url_given_as_a_string_is_never_a_duplicate():
    assert [each.status for each in fetch_all(Dedup(), ScriptedFetcher(), [Request(SHOP), SHOP, SHOP])] == [200] * 3


def test_ignored_parameters_are_still_sent():
    fetcher = ScriptedFetcher()
    urls = [f"{SHOP}/?utm=a&id=1", f"{SHOP}/?id=1&utm=b", f"{SHOP}/?id=1", f"{SHOP}/?id=1&utmost=c"]
    fetch_all(Dedup(["utm"]), fetcher, list(map(Request, urls)))
    assert fetcher.urls == [urls[0], urls[3]]


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("/a?SID=1&x=1", "/a?x=1&sid=2", True),
        ("/a?utm_source=1&UTM_=2", "/a", True),
        ("/a;SID=1?x=1", "/a?x=1", True),
        ("/a;v=1;sid=1/b;sid=2", "/a;v=1/b", True),
        ("/;sid=1", "", True),
        ("/a?f%5B0%5D=1", "/a", True),
        ("/a?f0=1", "/a", False),
        ("/a?x_utm_y=1", "/a", False),
        ("/a;v=1", "/a;v=2", False),
        ("/a;sid=1/b", "/a;sid=1/c", False),
        ("/sid=1", "/sid=2", False),
        ("/a?q=;sid=1", "/a?q=;sid=2", False),
    ],
)
def test_ignored_parameters_match_in_any_case_by_wildcard_and_in_the_path(first, second, same):
    assert is_duplicate(SHOP + first, SHOP + second, Dedup(["sid", "utm_*", "f[0]"])) == same


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("https://shop.test/a;v=1?b=2&utm=x&a=1", "a3605da64d1acd71a21953e1977adef6"),
        ("https://ann:p@ss@shop.test/?f[0]=1&f0=2", "d43c58af0d7ae800e3cbfa5b1042bf69"),
        ("https://shop.test/@ann?q=a+b", "7354d51a8b6cf868763dc3294eebe176"),
    ],
)
def test_the_stored_keys_stay_as_they_are(url, key):
    assert url_key(url, frozenset({"utm", "f[0]"})).hex() == key


@pytest.mark.parametrize("url", ["http://a[nn@shop.test/", "http://a\u2100@shop.test/", "http://shop.test/\ud800"])
def test_an_odd_url_has_a_key(url):
    assert len(url_key(url, frozenset())) == len(request_key(Request(url, meta={"verbatim_url": True}))) == 16


def test_a_domain_has_its_own_ignored_parameters():
    config = {"domains": {"shop.test": {"dedup": {"ignore_params": ["s"]}}}}
    assert is_duplicate(f"{SHOP}/?s=1", f"{SHOP}/?s=2", config)
    assert not is_duplicate("https://else.test/?s=1", "https://else.test/?s=2", config)


def test_of_requests_made_together_one_is_sent():
    fetcher = ScriptedFetcher()
    fetch_all(Dedup(), fetcher, [Request(SHOP)] * 10, together=True)
    assert len(fetcher.urls) == 1


def test_a_page_met_at_the_depth_limit_and_then_nearer_gives_its_links_and_no_second_item(serve, crawl, tmp_path):
    def after_hub(hit):
        # Until /hub has been read at the limit, this start page keeps failing and being retried.
        return page("/hub") if origin.seen("/hub") else page(status=500)

    origin = serve(site({"/far": page("/step"), "/step": page("/hub"), "/hub": page("/leaf"), "/near": after_hub}))
    yaml = "middleware: {depth_limit: {max: 2}, retry: {max_retries: 100, base_delay: 200ms, max_delay: 200ms}}"
    result = crawl([origin.url("/far"), origin.url("/near")], yaml, item_per_page=True)
    assert result.paths == ["/far", "/hub", "/hub", "/leaf", "/near", "/step"]
    assert result.stats["item_scraped_count"] == 5 and result.stats["foxmw/skip/depth_exceeded"] == 1


@pytest.mark.parametrize("first_route", ["addon", "stock"])
def test_jobdir_keeps_what_was_seen_whoever_began_the_job(serve, crawl, first_route):
    origin = serve(site({"/1": page("/a"), "/2": page("/a", "/b")}))
    crawl([origin.url("/1")], settings={"JOBDIR": "job"}, route=first_route)
    result = crawl([origin.url("/2")], settings={"JOBDIR": "job"})
    assert result.paths == ["/2", "/b"] and result.stats["dupefilter/filtered"] == 1 and not result.errors

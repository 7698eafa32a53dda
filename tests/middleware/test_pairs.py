"""Layers that meet, in the builder's order."""

import pytest
from scrapy import Request

from foxmw import Blocked, DepthExceeded, Duplicate, HostRefused, RobotsDisallowed, StatusError, TooManyRedirects
from foxmw.testing import ScriptedFetcher, reply
from tests.support.virtual import ending, fetch_all, intervals, to

SHOP, ELSE = "https://shop.test", "https://else.test"
ROBOTS = {"robots_txt": {"enabled": True}}
BLOCKS = {"block_detector": {"max_retries": 2, "patterns": [{"name": "wall", "body_contains": "Halt!"}]}}


def run(script, requests, together=False, **sections):
    """The status or type of error of each request, and the fetcher. A path stands for a request to the shop."""
    fetcher = ScriptedFetcher({"/robots.txt": reply(404), **script})
    requests = [Request(SHOP + each) if isinstance(each, str) else each for each in requests]
    results = fetch_all({"middleware": sections}, fetcher, requests, together=together)
    return [ending(each) for each in results], fetcher


def sent(fetcher, header):
    return [request.headers.getlist(header) for request in fetcher.requests]


def test_a_redirect_meets_the_robots_txt_of_its_target():
    script = {"/": to(f"{ELSE}/private"), f"{ELSE}/robots.txt": reply(200, "User-agent: *\nDisallow: /private")}
    results, fetcher = run(script, ["/"], **ROBOTS)
    assert results == [RobotsDisallowed] and fetcher.urls == [f"{SHOP}/robots.txt", f"{SHOP}/", f"{ELSE}/robots.txt"]


def test_a_robots_txt_that_redirects_to_a_page_does_not_use_that_page_up():
    results, fetcher = run({"/robots.txt": to("/")}, ["/"], **ROBOTS)
    assert results == [200] and fetcher.urls == [f"{SHOP}/robots.txt", f"{SHOP}/", f"{SHOP}/"]


def test_a_refused_host_is_not_asked_for_its_robots_txt():
    results, fetcher = run({}, ["/"], guard={"deny_hosts": ["shop.test"]}, **ROBOTS)
    assert results == [HostRefused] and fetcher.urls == []


def test_robots_txt_cannot_redirect_to_a_private_address():
    results, fetcher = run({"/robots.txt": to("http://10.0.0.1/rules")}, ["/"], guard={"private": "named"}, **ROBOTS)
    assert results == [200] and fetcher.urls == [f"{SHOP}/robots.txt", f"{SHOP}/"]


def test_waiting_for_robots_txt_costs_a_page_no_retry():
    script = {"/robots.txt": [reply(500)] * 5 + [reply(404)], "/": [reply(500), reply()]}
    assert run(script, ["/"], retry={"max_retries": 1}, **ROBOTS)[0] == [200]


@pytest.mark.parametrize(("rate", "gap"), [(1, 5), (0.125, 8)])
def test_crawl_delay_and_the_rate_limit_combine_by_their_maximum(rate, gap):
    script = {"/robots.txt": reply(200, "User-agent: *\nCrawl-delay: 5")}
    _, fetcher = run(script, ["/a", "/b"], together=True, ratelimit={"requests_per_sec": rate}, **ROBOTS)
    assert fetcher.times == pytest.approx([0, gap, 2 * gap])


def test_every_hop_retry_and_robots_txt_takes_a_token():
    script = {"/": [reply(500), to("/a")], "/a": [reply(200, "Halt!"), reply()]}
    results, fetcher = run(script, ["/"], ratelimit={"requests_per_minute": 6}, **ROBOTS, **BLOCKS)
    assert results == [200] and intervals(fetcher.times) == pytest.approx([10] * 4)


def test_a_request_that_is_skipped_or_refused_takes_none():
    script = {"/robots.txt": reply(200, "User-agent: *\nDisallow: /private")}
    requests = ["/a", "/a", "/private", Request(f"{SHOP}/deep", meta={"depth": 2}), "/b"]
    results, fetcher = run(script, requests, ratelimit={"requests_per_sec": 1}, depth_limit={"max": 1}, **ROBOTS)
    assert results == [200, Duplicate, RobotsDisallowed, DepthExceeded, 200]
    assert fetcher.times == pytest.approx([0, 1, 2])


def test_a_backoff_holds_no_place():
    script = {"/a": [reply(500, delay=1), reply()]}
    _, fetcher = run(script, ["/a", "/b"], together=True, concurrency={"per_domain": 1}, retry={"base_delay": 20})
    assert fetcher.urls == [f"{SHOP}/a", f"{SHOP}/b", f"{SHOP}/a"] and fetcher.times[1] == pytest.approx(1)


def test_a_redirect_to_a_page_already_seen_is_a_duplicate_even_after_a_retry():
    assert run({"/b": to("/a"), "/c": [reply(503), to("/a")]}, ["/a", "/b", "/c"])[0] == [200, Duplicate, Duplicate]


def test_a_redirect_may_return_to_its_start_with_a_cookie():
    script = {"/": [to("/login"), reply()], "/login": to("/", **{"Set-Cookie": "sid=7"})}
    results, fetcher = run(script, ["/"])
    assert results == [200] and sent(fetcher, "Cookie") == [[], [], [b"sid=7"]]


def test_a_redirect_loop_ends_as_too_many_redirects_and_not_as_a_duplicate():
    assert run({"/a": to("/b"), "/b": to("/a")}, ["/a"])[0] == [TooManyRedirects]


def test_a_retry_passes_dedup_and_the_page_stays_seen():
    results, fetcher = run({"/": [reply(500), OSError(), reply()]}, ["/", "/"])
    assert results == [200, Duplicate] and len(fetcher.urls) == 3


def test_a_page_that_was_too_deep_is_not_seen():
    deep = Request(f"{SHOP}/", meta={"depth": 2})
    assert run({}, [deep, "/"], depth_limit={"max": 1})[0] == [DepthExceeded, 200]


def test_a_retry_sends_the_cookie_that_the_failure_set_and_nothing_piles_up():
    failures = [reply(503, headers={"Set-Cookie": f"try={n}"}) for n in (1, 2)]
    _, fetcher = run({"/": [*failures, reply()]}, ["/"], referer={"first": "search"})
    assert sent(fetcher, "Cookie") == [[], [b"try=1"], [b"try=2"]]
    assert [len(values) for values in sent(fetcher, "Referer")] == [1, 1, 1]


def test_cookies_do_not_follow_a_redirect_to_another_site():
    script = {"/login": reply(headers={"Set-Cookie": "sid=7"}), "/out": [reply(500), to(f"{ELSE}/")]}
    assert sent(run(script, ["/login", "/out"])[1], "Cookie") == [[], [b"sid=7"], [b"sid=7"], []]


def test_the_retries_of_a_block_and_of_its_status_do_not_add_up():
    results, fetcher = run({"/": reply(503, "Halt!")}, ["/"], **BLOCKS)
    assert results == [Blocked] and len(fetcher.urls) == 3


def test_a_block_that_redirects_is_retried_and_not_followed():
    _, fetcher = run({"/": [reply(302, "Halt!", {"Location": "/wall"}), reply()]}, ["/"], **BLOCKS)
    assert fetcher.urls == [f"{SHOP}/"] * 2


def test_a_redirect_wins_over_a_retry_of_its_status():
    results, fetcher = run({"/": to("/a")}, ["/"], retry={"statuses": [302]})
    assert results == [200] and fetcher.urls == [f"{SHOP}/", f"{SHOP}/a"]


def test_a_post_that_a_redirect_turned_into_a_get_may_be_retried():
    script = {"/303": to("/done", 303), "/307": to("/do", 307), "/done": [reply(500), reply()], "/do": reply(500)}
    results, fetcher = run(script, [Request(SHOP + path, method="POST") for path in ("/303", "/307")])
    assert results == [200, StatusError] and fetcher.urls.count(f"{SHOP}/do") == 1

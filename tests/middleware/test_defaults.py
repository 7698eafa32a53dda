import asyncio
import pickle

import pytest
from scrapy import Request

from foxmw import Client, ConfigError, RobotsDisallowed
from foxmw.builder import load_config
from foxmw.testing import FakeClock, ScriptedFetcher, reply
from tests.support.origin import Reply, page, redirect, site
from tests.support.virtual import ending, fetch_all, to

A, B, C = "https://a.test/", "https://b.test/", "https://c.test/"
CONFIG = {
    "client": {"user_agent": "project"},
    "domains": {
        "a.test": {"defaults": {"headers": {"User-Agent": "a", "X-A": 1}, "timeout": 10}},
        "b.test": {"defaults": {"headers": {"user-agent": "b"}, "timeout": 20}},
        "sub.a.test": {"defaults": {"headers": {"USER-AGENT": "sub"}}},
    },
}
OF_A, OF_B, OF_PROJECT = (b"a", b"1", 10), (b"b", None, 20), (b"project", None, None)


def values(request):
    return request.headers.get("User-Agent"), request.headers.get("X-A"), request.meta.get("download_timeout")


def sent(requests, script=None):
    fetcher = ScriptedFetcher(script)
    assert set(map(ending, fetch_all(CONFIG, fetcher, requests))) == {200}
    return list(map(values, fetcher.requests))


def test_each_host_gets_its_own_and_a_subdomain_inherits():
    assert sent([A, B, C, "https://sub.a.test/"]) == [OF_A, OF_B, OF_PROJECT, (b"sub", b"1", 10)]


@pytest.mark.parametrize("agent", [b"own", b"project", b"b", None])
def test_the_requests_own_values_win_through_retries_and_redirects(agent):
    request = Request(A, headers={"User-Agent": agent}, meta={"download_timeout": 180})
    found = sent([request], {A: [reply(500), to(B)]})
    assert found == [(agent, b"1", 180), (agent, b"1", 180), (agent, None, 180)]


def test_defaults_do_not_follow_a_redirect():
    script = {C: to(A), A: [reply(500), to(B)], B: to(C + "end")}
    assert sent([C], script) == [OF_PROJECT, OF_A, OF_A, OF_B, OF_PROJECT]


@pytest.mark.parametrize(("url", "expected"), [(A + "2", OF_A), (B, OF_B), (C, OF_PROJECT)])
def test_defaults_do_not_follow_copied_headers_or_meta(url, expected):
    (response,) = fetch_all(CONFIG, ScriptedFetcher(), [A])
    first = response.request
    assert values(first) == OF_A
    copies = [
        first.replace(url=url),
        Request(url, headers=pickle.loads(pickle.dumps(first.headers)), dont_filter=True),
        Request(url, meta=first.meta, dont_filter=True),
    ]
    assert sent(copies) == [expected] * 3


def test_a_value_set_beside_copied_meta_is_the_requests_own():
    (response,) = fetch_all(CONFIG, ScriptedFetcher(), [A])
    assert sent([Request(B, meta={**response.meta, "download_timeout": 3})]) == [(b"b", None, 3)]


def test_an_edit_may_add_the_first_defaults_and_remove_the_last(tmp_path):
    clock, fetcher, file = FakeClock(), ScriptedFetcher(), tmp_path / "foxmw.yaml"
    plain = "client: {user_agent: project}\n"
    file.write_text(plain)

    async def main():
        async with Client.from_config(file, fetcher, clock=clock) as client:
            await client.fetch(A)
            file.write_text(plain + "domains: {a.test: {defaults: {headers: {User-Agent: a}}}}")
            await asyncio.sleep(2)
            response = await client.fetch(A)
            file.write_text(plain)
            await asyncio.sleep(12)
            await client.fetch(response.request)

    clock.run(main())
    assert [request.headers["User-Agent"] for request in fetcher.requests] == [b"project", b"a", b"project"]


def test_a_request_may_skip_the_layer():
    assert sent([Request(A, meta={"foxmw": {"skip": "defaults"}})]) == [OF_PROJECT]


@pytest.mark.parametrize(("own", "result"), [(None, RobotsDisallowed), ("project", 200), ("own", 200)])
def test_robots_txt_goes_by_the_user_agent_that_is_sent(own, result):
    fetcher = ScriptedFetcher({"/robots.txt": reply(body="User-agent: a\nDisallow: /")})
    config = {**CONFIG, "middleware": {"robots_txt": {"enabled": True}}}
    assert ending(*fetch_all(config, fetcher, [Request(A, headers=own and {"User-Agent": own})])) == result
    assert values(fetcher.requests[0]) == ((own or "a").encode(), b"1", 30)


def test_defaults_do_not_follow_a_redirect_of_robots_txt():
    fetcher = ScriptedFetcher({A + "robots.txt": to(C + "robots.txt")})
    fetch_all({**CONFIG, "middleware": {"robots_txt": {"enabled": True}}}, fetcher, [A])
    assert values(fetcher.requests[1]) == (b"project", None, 30)


@pytest.mark.parametrize("headers", [{"X-A": "s3cr3t\r\nX-B: 1"}, {"X A": "s3cr3t"}, {"X-A": None}])
def test_a_bad_header_is_named_without_its_value(headers):
    with pytest.raises(ConfigError, match=r"defaults\.headers") as caught:
        load_config({"middleware": {"defaults": {"headers": headers}}})
    assert "s3cr3t" not in str(caught.value)


def test_a_crawl_puts_defaults_between_the_project_and_the_request(serve, crawl, route):
    pages = {
        "/in": lambda hit: redirect(origin.url("/flaky")),
        "/flaky": lambda hit: redirect(origin.url("/out", 1)) if len(origin.seen("/flaky")) > 1 else Reply(500),
        "/own": page(),
    }
    origin = serve(site(pages), hosts=2)
    own = {"url": origin.url("/own"), "headers": {"Accept-Language": "en"}, "meta": {"download_timeout": 30}}
    yaml = """
        middleware: {retry: {base_delay: 1ms}}
        domains: {127.1.0.1: {defaults: {timeout: 5s, headers: {User-Agent: special, Accept-Language: de}}}}
    """
    settings = {"USER_AGENT": "project", "DOWNLOAD_TIMEOUT": 30, "JOBDIR": "job", "HTTPCACHE_ENABLED": True}
    start = [origin.url("/in", 1), own, origin.url("/plain")]
    result = crawl(start, yaml, settings | {"ROBOTSTXT_OBEY": True}, route=route, keep_meta=["download_timeout"])
    seen = {(hit.host[-1], hit.path, hit.headers["user-agent"], hit.headers["accept-language"]) for hit in origin.hits}
    assert seen == {
        *(("1", path, "special", "de") for path in ("/robots.txt", "/flaky", "/plain")),
        *(("2", path, "project", "en") for path in ("/robots.txt", "/in", "/out")),
        ("1", "/own", "special", "en"),
    }
    timeouts = {each["url"].rpartition("/")[2]: each["meta"]["download_timeout"] for each in result.pages}
    assert timeouts == {"out": 30, "own": 30, "plain": 5}

import tracemalloc

import pytest
from scrapy import Request

from foxmw import ConfigError, Duplicate, PageBudgetExceeded, RepeatedSegment, RobotsDisallowed
from foxmw.builder import load_config
from foxmw.middleware import Traps
from foxmw.testing import ScriptedFetcher, reply
from tests.support.origin import page, redirect
from tests.support.virtual import ending, fetch_all, to

SHOP = "https://shop.test"
OVER = PageBudgetExceeded


def outcomes(paths, script=None, domains=None, **layers):
    requests = [Request(SHOP + each if each[0] == "/" else each) if isinstance(each, str) else each for each in paths]
    config = {"middleware": layers, "domains": domains}
    return [ending(each) for each in fetch_all(config, ScriptedFetcher(script), requests)]


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.name == Traps.__module__]


@pytest.mark.parametrize("path", ["/a" * 6, "/docs/www" * 6 + "/", "/a/1/a/2/a/3/a/4/a/5/a?x=1", "/文" * 6])
def test_a_segment_that_repeats_too_often_is_skipped(path):
    assert outcomes([path]) == [RepeatedSegment]


@pytest.mark.parametrize(
    "path",
    [
        "/a" * 5 + "/b/c",
        "/0/0/0/0/0/0/0.png",
        "/2020/01/01/01/01/01/01",
        "/box" + "/-1.5" * 8,
        "/cars" + "/-" * 9,
        "/cars" + "/%2A" * 9,
        "/films" + "/All" * 9 + "/page-2",
        "/api/search" + "/null" * 9,
        "/a////////b",
        "/login?next=" + "/a" * 9,
        "/app#" + "/a" * 9,
        "/" + "/".join("abcdefghijklmnopqrstuvwxyz"),
    ],
)
def test_ordinary_deep_urls_pass(path):
    assert outcomes([path]) == [200]


def test_a_page_over_the_limit_may_lead_to_others_like_it_but_no_deeper():
    start = SHOP + "/alle" * 7
    links = [Request(start + end, headers={"Referer": start}) for end in ("/page-2", "/alle")]
    assert outcomes(links) == [200, RepeatedSegment]


def test_the_rule_can_be_lifted():
    deep = "/a" * 9
    assert outcomes([deep], traps={"max_repeats": 0}) == [200]
    assert outcomes([deep], domains={"shop.test": {"traps": {"enabled": False}}}) == [200]
    assert outcomes([Request(SHOP + deep, meta={"foxmw": {"skip": "traps"}})]) == [200]


def test_a_url_given_as_a_string_is_never_skipped():
    urls = [SHOP + "/a" * 9, SHOP + "/b", Request(SHOP + "/c")]
    assert list(map(ending, fetch_all(Traps(max_pages=1), ScriptedFetcher(), urls))) == [200, 200, OVER]


def test_each_host_has_its_own_budget_and_one_warning_for_each_rule(caplog):
    urls = [f"https://{host}.test/{path}" for host in "ab" for path in ("1", "2", "3", "4", "x/" * 6, "y/" * 6)]
    assert outcomes(urls, traps={"max_pages": 2}) == [200, 200, OVER, OVER, RepeatedSegment, RepeatedSegment] * 2
    found = warnings(caplog)
    assert len(found) == 4 and "traps.max_pages" in found[0] and "traps.max_repeats" in found[1]


@pytest.mark.parametrize(
    ("pattern", "path", "matches"),
    [
        ("/calendar/*", "/calendar/2020/1?view=day", True),
        ("/calendar/*", "/en/calendar/1", False),
        ("/search", "/search?q=1", True),
        ("/search", "/searches", False),
        ("/search?*", "/searches", False),
        ("*sort=*", "/list?page=1&sort=price", True),
        ("*f[0]=*", "/list?f[0]=red", True),
        ("/märz/*", "/m%C3%A4rz/1", True),
    ],
)
def test_a_pattern_matches_the_path_with_or_without_the_query(pattern, path, matches):
    assert outcomes([path], traps={"budgets": {pattern: 0}}) == [OVER if matches else 200]


def test_a_page_that_one_budget_refuses_costs_the_others_nothing():
    traps = {"max_pages": 3, "budgets": {"/c/*": 1}}
    assert outcomes(["/c/1", "/c/2", "/c/3", "/a", "/b", "/d"], traps=traps) == [200, OVER, OVER, 200, 200, OVER]


def test_a_domain_can_lift_a_pattern():
    domains = {"shop.test": {"traps": {"budgets": {"/c/*": None}}}}
    assert outcomes(["/c/1", "https://else.test/c/1"], None, domains, traps={"budgets": {"/c/*": 0}}) == [200, OVER]


def test_duplicates_retries_hops_and_refusals_are_free():
    script = {
        "/robots.txt": reply(body="User-agent: *\nDisallow: /no"),
        "/moved": [reply(500), to("/new")],
        "/new": [reply(500), reply()],
    }
    paths = ["/no", "/a", "/a", "/moved", "/a", "/b"]
    found = outcomes(paths, script, traps={"max_pages": 2}, robots_txt={"enabled": True})
    assert found == [RobotsDisallowed, 200, Duplicate, 200, Duplicate, OVER]


def test_a_redirect_into_a_budget_is_charged_there():
    script = {f"/go/{n}": to(f"/c/{n}") for n in range(2)}
    assert outcomes(list(script), script, traps={"budgets": {"/c/*": 1}}) == [200, OVER]


@pytest.mark.parametrize("cap", [1, 7, 32])
def test_of_requests_made_together_exactly_the_budget_is_sent(cap):
    fetcher = ScriptedFetcher()
    fetch_all(Traps(max_pages=cap), fetcher, [Request(f"{SHOP}/{n}") for n in range(40)], together=True)
    assert len(fetcher.urls) == cap


def test_a_pattern_that_could_never_match_is_an_error():
    with pytest.raises(ConfigError, match="starts with / or"):
        load_config({"middleware": {"traps": {"budgets": {"calendar/*": 1}}}})


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/a;jsessionid={:X}", "jsessionid"),
        ("/a?x=1&PHPSESSID={:032x}", "PHPSESSID"),
        ("/a?sid={:032x}", "sid"),
        ("/a?session_id={:032x}", "session_id"),
        ("/story?sid={}", None),
        ("/api?cursor={:032x}", None),
        ("/?s=a+long+search+for+{}", None),
        ("/{0}?sid={0:032x}", None),
        ("/a?page={}&jsessionid=same", None),
    ],
)
def test_a_session_id_that_keeps_making_pages_is_named_once(caplog, path, name):
    assert outcomes([path.format(n) for n in range(20)]) == [200] * 20
    assert [each.split()[2] for each in warnings(caplog)] == [name] * bool(name)


def test_a_host_with_a_budget_costs_only_the_keys_of_its_pages():
    layer = Traps(max_pages=5)
    tracemalloc.start()
    fetch_all(layer, ScriptedFetcher(), [Request(f"https://{n}.test/") for n in range(300)])
    held = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/foxmw/middleware/*")])
    tracemalloc.stop()
    assert 0 < sum(trace.size for trace in held.traces) < 300 * 64


def test_a_crawl_ends_in_a_catch_all_site_and_keeps_its_start_requests(serve, crawl, route):
    deep = "/start" * 7
    origin = serve(lambda hit: {"/": redirect(deep), deep: page("/x/")}.get(hit.path) or page("docs/"))
    result = crawl([origin.url("/"), origin.url("/y" * 7)], route=route)
    ends = {"/x" + "/docs" * 5 + "/", "/y" * 6 + "/docs" * 6 + "/"}
    assert {deep, "/y" * 7, *ends} < set(result.paths) and len(result.paths) == 14
    assert result.stats["foxmw/skip/repeated_segment"] == 2 and not result.errors
    assert result.log.count("(traps.max_repeats)") == 1


def test_a_budget_survives_a_kill_and_can_be_raised(serve, launch):
    def calendar(hit):
        number = int(hit.path.rpartition("/")[2])
        if number == 4:
            first.process.kill()
        return page(f"/c/{number + 1}")

    def start(number, cap):
        yaml = f"middleware: {{traps: {{budgets: {{'/c/*': {cap}}}}}}}"
        return launch([origin.url(f"/c/{number}")], yaml, {"JOBDIR": "job"})

    origin = serve(calendar)
    first = start(1, 10)
    first.wait()
    assert start(100, 10).wait().stats["foxmw/skip/page_budget"] >= 1
    assert len({hit.path for hit in origin.hits}) == 10
    assert start(200, 13).wait().paths == ["/c/200", "/c/201", "/c/202"]

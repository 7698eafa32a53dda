import asyncio
from itertools import pairwise

import pytest
from scrapy import Request
from scrapy.exceptions import CannotResolveHostError
from scrapy.http import Response

from foxmw import Chain, Client, Interrupted, RobotsDisallowed, RobotsUnreachable, WaitBudgetExceeded
from foxmw.middleware import Redirect, Retry, RobotsTxt
from foxmw.testing import FakeClock, ScriptedFetcher, reply
from tests.support.virtual import ending, fetch_all

SHOP = "https://shop.test"
ROBOTS = f"{SHOP}/robots.txt"
OPEN, PRIVATE = f"{SHOP}/open", f"{SHOP}/private"
RULES = "User-agent: *\nDisallow: /private\n"


def site(robots):
    return ScriptedFetcher({"/robots.txt": robots})


def outcomes(results):
    return [ending(result) for result in results]


def times(fetcher, url):
    return [time for time, each in zip(fetcher.times, fetcher.urls, strict=True) if each == url]


def fetch_at(layer, fetcher, schedule):
    """The outcome of each (time, request)."""
    clock = FakeClock()

    async def main():
        async def later(time, request):
            await asyncio.sleep(time)
            return await client.fetch(request)

        async with Client(layer, fetcher, clock=clock) as client:
            return await asyncio.gather(*(later(*each) for each in schedule), return_exceptions=True)

    return outcomes(clock.run(main()))


@pytest.mark.parametrize("padding", ["", "#" * 5000, "Allow: /x\n" * 6000, "Allow: /*x\n" * 6000], ids=len)
def test_one_fetch_serves_all_the_pages_that_wait(padding):
    fetcher = site(reply(200, RULES + padding, delay=1))
    results = fetch_all(RobotsTxt(), fetcher, [OPEN, PRIVATE] * 20, together=True)
    assert outcomes(results) == [200, RobotsDisallowed] * 20
    assert fetcher.urls == [ROBOTS] + [OPEN] * 20


def test_each_origin_has_its_own_file():
    origins = [SHOP, "http://shop.test", "https://shop.test:8443", "https://www.shop.test"]
    fetcher = site(reply(404))
    fetch_all(RobotsTxt(), fetcher, [f"{origin}/" for origin in origins])
    assert fetcher.urls[::2] == [f"{origin}/robots.txt" for origin in origins]


def test_other_spellings_of_an_origin_share_its_file():
    fetcher = site(reply(200, RULES))
    urls = [f"https://{host}/private" for host in ("ann:pw@shop.test", "shop.test.", "SHOP.test:443")]
    assert outcomes(fetch_all(RobotsTxt(), fetcher, urls)) == [RobotsDisallowed] * 3
    assert fetcher.urls == [ROBOTS]


def test_other_schemes_and_dont_obey_robotstxt_need_no_file():
    fetcher = site(reply(200, RULES))
    requests = ["data:,x", "ftp://shop.test/private", Request(PRIVATE, meta={"dont_obey_robotstxt": True})]
    assert outcomes(fetch_all(RobotsTxt(), fetcher, requests)) == [200] * 3 and len(fetcher.urls) == 3


def test_the_agent_is_the_option_or_else_the_requests():
    rules = reply(200, "User-agent: picky\nDisallow: /")
    requests = [Request(OPEN, headers={"User-Agent": agent}) for agent in ("Picky/1.0", "Other/1.0")]
    assert outcomes(fetch_all(RobotsTxt(), site(rules), requests)) == [RobotsDisallowed, 200]
    assert outcomes(fetch_all(RobotsTxt("picky"), site(rules), requests)) == [RobotsDisallowed] * 2


def test_the_file_is_fetched_with_the_pages_agent_and_proxy_and_nothing_else():
    fetcher = site(reply(404))
    headers = {"User-Agent": "Picky/1.0", "Authorization": "Bearer t"}
    fetch_all(RobotsTxt(), fetcher, [Request(OPEN, method="POST", headers=headers, meta={"proxy": "http://p.test"})])
    robots = fetcher.requests[0]
    assert (robots.method, robots.meta["proxy"]) == ("GET", "http://p.test")
    assert dict(robots.headers) == {b"User-Agent": [b"Picky/1.0"]}


@pytest.mark.parametrize("status", [400, 401, 403, 404, 410, 451])
def test_a_4xx_means_no_rules_whatever_its_body(status):
    fetcher = site(reply(status, RULES))
    assert outcomes(fetch_all([RobotsTxt(), Retry()], fetcher, [PRIVATE])) == [200]
    assert fetcher.urls == [ROBOTS, PRIVATE]


@pytest.mark.parametrize("others", [list, lambda: [Redirect(1)]], ids=["alone", "with-redirect"])
@pytest.mark.parametrize(("hops", "outcome"), [(5, RobotsDisallowed), (6, 200)])
def test_five_redirects_are_followed_and_more_mean_no_rules(others, hops, outcome):
    paths = ["/robots.txt", *(f"/{n}" for n in range(hops))]
    script = {old: reply(301, headers={"Location": f"https://cdn.test{new}"}) for old, new in pairwise(paths)}
    fetcher = ScriptedFetcher({**script, paths[-1]: reply(200, RULES)})
    assert outcomes(fetch_all([RobotsTxt(), *others()], fetcher, [PRIVATE])) == [outcome]


def test_a_redirect_off_the_web_means_no_rules():
    fetcher = site(reply(302, RULES, {"Location": "ftp://shop.test/robots.txt"}))
    fetch_all(RobotsTxt(), fetcher, [PRIVATE])
    assert fetcher.urls == [ROBOTS, PRIVATE]


@pytest.mark.parametrize("failure", [reply(500), reply(503), reply(429), ConnectionResetError()])
def test_a_failing_file_is_asked_for_until_unreachable_wait_and_then_refuses(failure):
    fetcher = site(failure)
    results = fetch_all([RobotsTxt(unreachable_wait=600), Retry()], fetcher, [OPEN] * 5, together=True)
    assert outcomes(results) == [RobotsUnreachable] * 5 and set(fetcher.urls) == {ROBOTS}
    assert 5 < len(fetcher.times) < 40 and 600 <= fetcher.times[-1] < 700


def test_pages_wait_out_a_passing_failure():
    fetcher = site([reply(503), TimeoutError(), reply(200, RULES)])
    assert outcomes(fetch_all(RobotsTxt(), fetcher, [OPEN, PRIVATE], together=True)) == [200, RobotsDisallowed]
    assert fetcher.urls == [ROBOTS] * 3 + [OPEN]


def test_on_unreachable_allow_goes_on_after_the_wait():
    fetcher = site(reply(500))
    fetch_all(RobotsTxt(on_unreachable="allow", unreachable_wait=10), fetcher, [OPEN])
    assert times(fetcher, OPEN) == [pytest.approx(10)]


def test_the_verdict_unreachable_lasts_as_long_as_the_wait():
    fetcher = site(lambda request: reply(500 if fetcher.times[-1] < 11 else 404))
    schedule = [(0, OPEN), (19, OPEN), (21, OPEN)]
    assert fetch_at(RobotsTxt(unreachable_wait=10), fetcher, schedule) == [RobotsUnreachable, RobotsUnreachable, 200]


@pytest.mark.parametrize(("retry", "asked"), [({}, 4), ({"max_retries": 1}, 2), ({"enabled": False}, 1)])
def test_an_unknown_name_gets_only_ordinary_retries(retry, asked):
    fetcher = site(CannotResolveHostError())
    config = {"middleware": {"robots_txt": {"enabled": True}}, "domains": {"shop.test": {"retry": retry}}}
    assert outcomes(fetch_all(config, fetcher, [OPEN])) == [RobotsUnreachable]
    assert fetcher.urls == [ROBOTS] * asked and fetcher.times[-1] < 5


@pytest.mark.parametrize("order", [list, reversed])
def test_an_unknown_name_is_known_even_if_a_middleware_turns_the_error_into_a_response(order):
    async def rescue(job, fetch):
        try:
            return await fetch(job)
        except CannotResolveHostError:
            return Response(job.request.url, status=599)

    fetcher = site(CannotResolveHostError())
    assert outcomes(fetch_all([*order([RobotsTxt(), rescue])], fetcher, [OPEN])) == [RobotsUnreachable]
    assert fetcher.urls == [ROBOTS] * 4 and fetcher.times[-1] < 5


def test_retry_after_on_the_file_is_kept_even_past_unreachable_wait():
    fetcher = site([reply(429, headers={"Retry-After": "90"}), reply(200, RULES)])
    assert outcomes(fetch_all(RobotsTxt(), fetcher, [OPEN])) == [200]
    assert times(fetcher, ROBOTS) == pytest.approx([0, 90])


def test_max_wait_fails_only_the_page_that_has_it():
    fetcher = site([reply(429, headers={"Retry-After": "30"}), reply(200, RULES)])
    hasty = Request(OPEN, meta={"foxmw": {"max_wait": 5}})
    assert outcomes(fetch_all(RobotsTxt(), fetcher, [hasty, OPEN], together=True)) == [WaitBudgetExceeded, 200]


def test_max_wait_ends_the_wait_for_a_failing_file():
    fetcher = site(reply(500))
    (error,) = fetch_all(RobotsTxt(), fetcher, [Request(OPEN, meta={"foxmw": {"max_wait": 0.1}})])
    assert isinstance(error, WaitBudgetExceeded) and error.retry_after > 0.1 and fetcher.times == [0]


def test_the_rules_are_fetched_again_after_ttl():
    fetcher = site([reply(200, RULES), reply(404)])
    schedule = [(0, PRIVATE), (99, PRIVATE), (101, PRIVATE)]
    assert fetch_at(RobotsTxt(ttl=100), fetcher, schedule) == [RobotsDisallowed, RobotsDisallowed, 200]


def test_a_ttl_of_zero_asks_before_each_page():
    fetcher = site(reply(200, RULES))
    fetch_all(RobotsTxt(ttl=0), fetcher, [OPEN, OPEN])
    assert fetcher.urls == [ROBOTS, OPEN] * 2


def test_a_failed_refresh_keeps_the_old_rules_and_holds_nothing_up():
    fetcher = site([reply(200, RULES), reply(500)])
    schedule = [(0, OPEN), (101, OPEN), (102, PRIVATE)]
    assert fetch_at(RobotsTxt(ttl=100), fetcher, schedule) == [200, 200, RobotsDisallowed]
    assert times(fetcher, OPEN) == times(fetcher, ROBOTS) == pytest.approx([0, 101])


@pytest.mark.parametrize(
    ("options", "gap"),
    [({}, 10), ({"crawl_delay": "clamp", "max_crawl_delay": 4}, 4), ({"crawl_delay": "ignore"}, 0), ({"ttl": 0}, 10)],
)
@pytest.mark.parametrize("together", [False, True])
def test_crawl_delay_spaces_every_request_and_robots_txt_too(options, gap, together):
    fetcher = site(reply(200, RULES + "Crawl-delay: 10"))
    fetch_all(RobotsTxt(**options), fetcher, [OPEN] * 4, together=together)
    assert fetcher.urls.count(OPEN) == 4
    assert {round(b - a, 3) for a, b in pairwise(fetcher.times)} == {gap}


def test_a_refresh_may_lower_the_delay():
    fetcher = site([reply(200, RULES + "Crawl-delay: 10"), reply(200, RULES)])
    fetch_at(RobotsTxt(ttl=50), fetcher, [(0, OPEN), (60, OPEN), (61, OPEN)])
    assert times(fetcher, OPEN) == pytest.approx([10, 60, 61])


def test_a_delay_over_the_maximum_is_refused_at_once():
    clock, fetcher = FakeClock(), site(reply(200, RULES + "Crawl-delay: 3600"))
    (error,) = fetch_all(RobotsTxt(), fetcher, [OPEN], clock=clock)
    assert isinstance(error, WaitBudgetExceeded) and "max_crawl_delay" in str(error)
    assert (error.retry_after, clock.now(), fetcher.urls) == (3600, 0, [ROBOTS])


def test_cancelling_the_first_page_does_not_fail_the_others():
    clock, fetcher = FakeClock(), site(reply(200, RULES, delay=2))

    async def main():
        async with Client(RobotsTxt(), fetcher, clock=clock) as client:
            pages = asyncio.wait_for(client.fetch(OPEN), 1), asyncio.wait_for(client.fetch(OPEN), 3)
            return await asyncio.gather(*pages, return_exceptions=True)

    assert outcomes(clock.run(main())) == [TimeoutError, 200] and fetcher.urls == [ROBOTS, OPEN]


def test_closing_interrupts_a_page_that_waits_for_the_file():
    clock = FakeClock()

    async def main():
        async with Client(RobotsTxt(), site(reply(delay=100)), clock=clock) as client:
            page = asyncio.create_task(client.fetch(OPEN))
            await asyncio.sleep(1)
        await page

    with pytest.raises(Interrupted):
        clock.run(main())
    assert clock.now() == 1


def test_unreachable_wait_counts_from_the_first_send():
    fetcher = site(reply(504, delay=30))
    fetch_all(RobotsTxt(on_unreachable="allow", unreachable_wait=20), fetcher, [OPEN])
    assert fetcher.urls == [ROBOTS, OPEN] and fetcher.times == pytest.approx([0, 30])


def test_the_file_has_its_own_timeout():
    fetcher = site(reply(404))
    fetch_all(RobotsTxt(), fetcher, [Request(OPEN, meta={"download_timeout": 600})])
    assert fetcher.requests[0].meta["download_timeout"] == 30


def through(proxy, url=OPEN):
    return Request(url, meta={"proxy": f"http://{proxy}.test"})


@pytest.mark.parametrize("failure", [ConnectionRefusedError(), reply(407), reply(502)])
@pytest.mark.parametrize("together", [False, True])
def test_a_failing_proxy_says_nothing_about_the_site(failure, together):
    fetcher = site(lambda request: failure if "dead" in request.meta["proxy"] else reply(200, RULES))
    pages = [through("dead"), through("good"), through("good", PRIVATE)]
    results = fetch_all(RobotsTxt(), fetcher, pages, together=together)
    assert outcomes(results)[1:] == [200, RobotsDisallowed]
    assert times(fetcher, OPEN)[0] == pytest.approx(0 if together else 60)


def test_a_site_that_fails_through_every_proxy_is_not_asked_once_for_each():
    fetcher = site(reply(500))
    results = fetch_all(RobotsTxt(), fetcher, [through(f"p{n}") for n in range(100)], together=True)
    assert set(outcomes(results)) == {RobotsUnreachable} and len(fetcher.urls) < 30


@pytest.mark.parametrize("urls", [[ROBOTS, OPEN], [OPEN, ROBOTS]])
def test_a_request_for_the_file_itself_shares_the_download(urls):
    fetcher = site(reply(200, RULES, delay=1))
    response = fetch_all(RobotsTxt(), fetcher, urls, together=True)[urls.index(ROBOTS)]
    assert fetcher.urls == [ROBOTS, OPEN] and response.text == RULES and "is_robotstxt_request" not in response.meta


def test_a_long_delay_and_a_failing_file_are_each_logged_once_with_their_key(caplog):
    fetch_all(RobotsTxt(), site([reply(500), reply(500), reply(200, RULES + "Crawl-delay: 36")]), [OPEN] * 3)
    failing, slow = (each.getMessage() for each in caplog.records if each.levelname == "WARNING")
    assert "unreachable_wait" in failing and "on_unreachable" in failing
    assert "10.0 hours" in slow and "crawl_delay" in slow


def test_a_fault_in_a_middleware_is_not_hidden_as_an_unreachable_file(caplog):
    async def faulty(job, fetch):
        raise KeyError("colour")

    caplog.set_level("DEBUG", "foxmw")
    assert outcomes(fetch_all(Chain(RobotsTxt(), faulty), site(reply()), [OPEN])) == [RobotsUnreachable]
    assert "robots.txt failed (KeyError: 'colour')" in caplog.text and "in faulty" in caplog.text

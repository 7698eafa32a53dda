"""Published budgets, blame, calendar quotas and pauses, through the default chain in virtual time."""

import asyncio
from collections import Counter
from datetime import datetime
from email.utils import formatdate
from math import ceil, floor
from random import Random

import pytest
from pytest import approx
from scrapy import Request
from scrapy.http import Response

from foxmw import Client, ConfigError, FoxmwError
from foxmw.builder import load_config
from foxmw.job import identity_of
from foxmw.middleware import RateLimit
from foxmw.testing import FakeClock, ScriptedFetcher, reply
from tests.support.virtual import ending, fetch_all

EIGHT = {"middleware": {"concurrency": {"per_domain": 8}}}


def urls(count):
    return [f"http://a.test/{n}" for n in range(count)]


class Api:
    """A fixed window, whose responses overtake each other. Unless `aligned`, a first request starts it."""

    def __init__(self, clock, size, seconds, dialect, aligned=True):
        self.clock, self.size, self.seconds, self.dialect, self.aligned = clock, size, seconds, dialect, aligned
        self.used = self.reset = self.refused = 0
        self.random = Random(1)

    async def __call__(self, job):
        await asyncio.sleep(self.random.uniform(0, 0.03))
        if (now := self.clock.wall()) >= self.reset:
            self.used, self.reset = 0, now + self.seconds - self.aligned * (now % self.seconds)
        self.used += 1
        is_refused, left = self.used > self.size, max(self.size - self.used, 0)
        self.refused += is_refused
        reset = {"epoch": ceil(self.reset), "seconds": ceil(self.reset - now), "floor": floor(self.reset - now)}
        headers = {"X-RateLimit-Remaining": left, "X-RateLimit-Reset": reset[self.dialect], "Date": formatdate(now)}
        await asyncio.sleep(self.random.uniform(0, 0.03))
        return Response(job.request.url, status=403 if is_refused else 200, headers=headers)


@pytest.mark.parametrize(
    ("size", "seconds", "dialect", "aligned"),
    [
        (20, 4, "epoch", True),
        (10, 1, "seconds", True),
        (10, 1, "epoch", True),
        (20, 4, "seconds", False),
        (30, 60, "epoch", False),
    ],
)
def test_a_published_budget_is_used_to_the_full_and_never_passed(size, seconds, dialect, aligned):
    clock = FakeClock(1_700_000_040)
    api = Api(clock, size, seconds, dialect, aligned)
    results = fetch_all(EIGHT, api, urls(size * 30), together=True, clock=clock)
    assert {ending(result) for result in results} == {200} and not api.refused
    assert clock.now() < (29 * seconds + 0.2) / 0.97


def test_a_site_that_rounds_its_reset_down_refuses_once():
    clock = FakeClock()
    api = Api(clock, 10, 5, "floor")
    assert {ending(result) for result in fetch_all(EIGHT, api, urls(200), together=True, clock=clock)} == {200}
    assert api.refused <= 2


def test_workers_share_a_published_budget(tmp_path):
    clock, config = FakeClock(1_700_000_040), {**EIGHT, "limiter": {"backend": "sqlite"}, "state_dir": str(tmp_path)}
    api = Api(clock, 20, 4, "epoch")

    async def worker():
        async with Client.from_config(config, api, clock=clock) as client:
            await asyncio.gather(*map(client.fetch, urls(100)))

    async def main():
        await asyncio.gather(*(worker() for _ in range(4)))

    clock.run(main())
    assert not api.refused and clock.now() < (19 * 4 + 0.2) / 0.97


def budget(status, remaining, reset, **headers):
    return reply(status, headers={"X-RateLimit-Remaining": remaining, "X-RateLimit-Reset": reset, **headers})


@pytest.mark.parametrize(
    ("steps", "config", "times"),
    [
        ([budget(200, 0, 600), reply()], {}, [0, 600, 600]),
        ([budget(200, 0, 86400), reply()], {}, [0, 3900, 3900]),
        ([budget(200, 0, 600), reply()], {"limiter": {"max_reset": 0}}, [0, 0, 0]),
        ([budget(200, 0, 600)], {}, [0, 600, 600]),
        ([budget(200, 0, 5)], {}, [0, 5, 5]),
        ([budget(503, 4997, 3000), reply()], {"middleware": {"retry": {"base_delay": 0}}}, [0, 0, 0, 0]),
        ([budget(429, 0, 600, **{"Retry-After": 7}), reply()], {}, [0, 7, 7, 7]),
        (
            [*[budget(403, 0, 600)] * 3, reply()],
            {"middleware": {"retry": {"max_retries": 1}}},
            [0, 600, 1200, *[1800] * 3],
        ),
        ([reply(403, headers={"Retry-After": 7}), reply()], {"middleware": {"retry": {"enabled": False}}}, [0, 7, 7]),
    ],
    ids=["used up", "capped", "off", "a constant", "a short constant", "left", "Retry-After wins", "is free", "403"],
)
def test_what_a_budget_holds(steps, config, times):
    fetch_all(config, fetcher := ScriptedFetcher(default=steps), urls(3))
    assert fetcher.times == approx(times)


def test_a_bad_urls_retry_after_holds_the_host_once():
    fetcher = ScriptedFetcher({"/5": reply(503, headers={"Retry-After": 10})}, reply(delay=1))
    fetch_all({}, fetcher, urls(100), together=True)
    served = [time for url, time in zip(fetcher.urls, fetcher.times, strict=True) if not url.endswith("/5")]
    assert fetcher.urls.count("http://a.test/5") == 4 and served[98] < 61


@pytest.mark.parametrize("keys", [2, 3])
def test_a_refused_key_holds_itself_and_several_hold_the_host(keys):
    requests = [Request(url, headers={"x-api-key": f"secret{n}"}) for n, url in enumerate(urls(keys + 1))]
    fetcher = ScriptedFetcher(default=[*[reply(429, headers={"Retry-After": 60})] * keys, reply()])
    fetch_all([], fetcher, requests)
    assert fetcher.times[-1] == (60 if keys == 3 else 0)


def test_an_identitys_name_holds_no_secret_and_is_the_same_after_scrapys_proxy_middleware():
    before = identity_of(Request("http://a.test/", meta={"proxy": "http://ann:hunter%32@p.test:81"}))
    headers = {"Proxy-Authorization": "Basic YW5uOmh1bnRlcjI="}
    assert before == identity_of(Request("http://a.test/", meta={"proxy": "http://p.test:81"}, headers=headers))
    assert "hunter" not in before.proxy and before.proxy.startswith("p.test:81")
    assert identity_of(Request("http://a.test/", headers={"Authorization": "AWS4 Credential=a, Signature=b"})) is None


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer secret"}])
@pytest.mark.parametrize("size", [1, 5])
def test_a_used_up_budget_for_one_resource_holds_only_that(headers, size):
    clock, searches = FakeClock(), Counter()

    def answer(request):
        if "/search/" not in request.url:
            return budget(200, 4000, 3600, **{"X-RateLimit-Resource": "core"})
        window, passed = divmod(clock.now(), 60)
        searches[window] += 1
        return budget(200, max(size - searches[window], 0), ceil(60 - passed), **{"X-RateLimit-Resource": "search"})

    paths = [*(f"search/{n}" for n in range(size)), *range(5), "search/more"]
    fetcher = ScriptedFetcher(default=answer)
    fetch_all({}, fetcher, [Request(f"http://a.test/{path}", headers=headers) for path in paths], clock=clock)
    assert fetcher.times == approx([0] * (size + 5) + [60])


@pytest.mark.parametrize("seconds", [30, 400])
@pytest.mark.parametrize(
    "failure",
    [
        ConnectionRefusedError(),
        reply(502),
        reply(429),
        reply(429, headers={"Retry-After": 5}),
        reply(403, "<title>Just a moment...</title>", {"cf-mitigated": "challenge"}),
    ],
    ids=["refused", "502", "429", "429 with a hold", "block"],
)
def test_an_outage_of_any_kind_loses_no_page_and_ends_promptly(failure, seconds):
    clock = FakeClock()
    fetcher = ScriptedFetcher(default=lambda _: failure if 1 < clock.now() < 1 + seconds else reply(delay=0.1))
    results = fetch_all(EIGHT, fetcher, urls(200), together=True, clock=clock)
    assert {ending(result) for result in results} == {200}
    assert sum(1 < time < 1 + seconds for time in fetcher.times) < 80
    assert clock.now() < 1 + seconds + max(15, seconds / 10) + 10


@pytest.mark.parametrize(
    ("quota", "start", "renewed"),
    [
        ({"per": "minute"}, "2024-03-09T12:00:20Z", 40),
        ({"per": "hour", "timezone": "Asia/Kolkata"}, "2024-03-09T12:00:00Z", 1800),
        ({"per": "day", "timezone": "America/Los_Angeles"}, "2024-03-10T08:00:00Z", 23 * 3600),
        ({"per": "month"}, "2024-02-01T00:00:00Z", 29 * 86400),
    ],
)
def test_a_calendar_quota_is_renewed_whole_when_its_period_ends(quota, start, renewed):
    clock, fetcher = FakeClock(datetime.fromisoformat(start).timestamp()), ScriptedFetcher()
    fetch_all(RateLimit(quota={"requests": 2, **quota}), fetcher, urls(4), together=True, clock=clock)
    assert fetcher.times == approx([0, 0, renewed, renewed])


@pytest.mark.parametrize("quota", [{}, {"per": "day", "window": 5}, {"per": "day", "timezone": "../Mars"}])
def test_a_quota_needs_one_period_and_a_known_zone(quota):
    with pytest.raises(ConfigError, match="quota"):
        RateLimit(quota={"requests": 2, **quota})


def test_a_paused_host_waits_for_an_edit_whatever_its_max_wait(caplog):
    clock, fetcher = FakeClock(), ScriptedFetcher()

    async def main():
        async with Client.from_config({"domains": {"a.test": {"paused": True}}}, fetcher, clock=clock) as client:
            waiting = asyncio.create_task(client.fetch(Request("http://a.test/", meta={"foxmw": {"max_wait": 1}})))
            await client.fetch("http://b.test/")
            await asyncio.sleep(5000)
            await client._running[0].reconfigure(load_config({}))
            await waiting

    clock.run(main())
    assert fetcher.times == [0, 5000] and "a.test must wait until an edit (paused)" in caplog.text


def test_a_wait_is_put_down_to_the_limit_that_took_most_of_it():
    config, waited = {"middleware": {"ratelimit": {"requests_per_sec": 10}}}, Counter()
    on_wait = {"wait": lambda event: waited.update({event.detail: event.seconds})}
    fetch_all(config, ScriptedFetcher(default=reply(delay=1)), urls(3), together=True, events=on_wait)
    assert waited["concurrency"] > 2 * waited["rate"] > 0


ANSWERS = [
    reply(),
    reply(404),
    reply(500),
    reply(429),
    ConnectionResetError(),
    reply(503, headers={"Retry-After": 10**9}),
    reply(429, headers={"Retry-After": 5}),
    budget(403, 0, 10**6),
    budget(200, 0, 10**6),
    reply(403, "<title>Just a moment...</title>", {"cf-mitigated": "challenge"}),
]


@pytest.mark.parametrize("seed", range(40))
def test_every_crawl_ends_in_a_time_that_the_config_bounds(seed):
    random, clock, pages, longest = Random(seed), FakeClock(), 12, 30
    answers, sticky = random.sample(ANSWERS, random.randint(1, 4)), random.choice([0, 0.9])
    last = reply() if seed % 2 else answers[0]

    def answer(request):
        nonlocal last
        if seed % 3 == 0 and request.url.endswith("/0"):
            return reply()
        given, last = last, last if random.random() < sticky else random.choice(answers)
        return given

    layers = {"retry": {"max_retry_after": longest}, "circuit_breaker": {"give_up_after": 60, "patience": "earned"}}
    config, fetcher = {"middleware": layers, "limiter": {"max_reset": longest}}, ScriptedFetcher(default=answer)
    results = fetch_all(config, fetcher, urls(pages), together=True, clock=clock)
    assert all(isinstance(result, Response | FoxmwError | ConnectionResetError) for result in results)
    # No wait is longer than `longest`, and a page's free retries are capped.
    assert len(fetcher.times) < 30 * pages and clock.now() <= longest * len(fetcher.times)


@pytest.mark.parametrize("options", [{"min_delay": 0}, {"quota": None}, {"requests_per_minute": None}, {}])
def test_in_code_a_limit_that_is_named_and_empty_is_no_limit(options):
    fetch_all(RateLimit(**options), fetcher := ScriptedFetcher(), urls(2))
    assert fetcher.times == [0, 0 if options else 1]

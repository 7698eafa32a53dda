"""The host-aware queue in virtual time, with the real gate and a stand-in for the engine's loop."""

import asyncio
from random import Random
from types import SimpleNamespace

import pytest
from scrapy import Request, Spider
from scrapy.settings import Settings
from scrapy.squeues import FifoMemoryQueue

from foxmw.builder import build_chain, load_config
from foxmw.crawler.jobdir.database import JobDatabase
from foxmw.crawler.jobdir.holds import keep_holds
from foxmw.crawler.jobdir.requests import StoredRequests
from foxmw.crawler.queue import HostQueue
from foxmw.driver import Driver
from foxmw.events import Events
from foxmw.meta import NOT_BEFORE
from foxmw.testing import FakeClock, ScriptedFetcher, reply


class Rig:
    def __init__(self, config=None, fetcher=None, *, slots=16, folder=None, clock=None, **settings):
        self.clock, self.fetcher, self.slots = clock or FakeClock(), fetcher or ScriptedFetcher(), slots
        config = load_config(config or {}, settings=Settings(settings) if settings else None)
        settings = Settings(settings)
        options = {"settings": settings, "name": "test", "send": None, "in_crawl": True, "random": Random(1)}
        self.driver = Driver(config, events=Events(), clock=self.clock, **options)
        self.driver.add(build_chain(config))
        self.fetch = self.driver.chain.wrap(self.driver.gate.wrap(self.fetcher))
        self.awake, self.ended, self.running = asyncio.Event(), [], set()
        engine = SimpleNamespace(wake=self.awake.set, downloader=None)
        runtime = SimpleNamespace(driver=self.driver, install=lambda: engine, accounting=SimpleNamespace(job=None))
        crawler = SimpleNamespace(settings=settings, engine=engine, foxmw=runtime, spider=Spider("test"))
        if folder:
            self.job = StoredRequests(JobDatabase(folder), crawler)
            runtime.accounting.job = SimpleNamespace(requests=self.job)
        self.queue = HostQueue(crawler, FifoMemoryQueue, str(folder or ""))

    def close(self):
        self.queue.close()
        asyncio.run(self.job.database.close())

    def push(self, *requests):
        for request in requests:
            self.queue.push(Request(request) if isinstance(request, str) else request)
        return self

    def crawl(self):
        self.clock.run(self._pump())
        return self.fetcher

    async def _pump(self):
        while self.queue or self.running:
            while len(self.running) < self.slots and (request := self.queue.pop()):
                self.running.add(asyncio.create_task(self._run(request)))
            await self.awake.wait()
            self.awake.clear()

    async def _run(self, request):
        try:
            job = self.driver.job(request, scheduled=True)
            job.lane = job.lane._replace(slot=request.meta.get("download_slot"))
            result = await self.driver.attempt(job, self.fetch)
        except Exception as error:
            result = error
        self.driver.gate.reservations.release(request)
        self.push(result) if isinstance(result, Request) else self.ended.append(result)
        self.running.remove(asyncio.current_task())
        self.awake.set()


def pages(host, count, **fields):
    return [Request(f"http://{host}/{n}", **fields) for n in range(count)]


def times(fetcher, host):
    return [time for url, time in zip(fetcher.urls, fetcher.times, strict=True) if f"//{host}/" in url]


def test_slow_hosts_take_no_place_from_a_fast_one():
    config = {"domains": {"slow.test": {"ratelimit": {"min_delay": 10}}}}
    rig = Rig(config, ScriptedFetcher(default=reply(delay=0.1)), slots=2)
    for n in range(5):
        rig.push(*pages(f"{n}.slow.test", 3))
    fetcher = rig.push(*pages("fast.test", 20)).crawl()
    assert max(times(fetcher, "fast.test")) < 1.3 and len(fetcher.urls) == 35


def test_hosts_that_share_a_budget_wait_in_the_queue_too():
    config = {"domains": {"slow.test": {"ratelimit": {"min_delay": 1}, "shared": True}}}
    rig = Rig(config, ScriptedFetcher(default=reply(delay=0.1)), slots=2)
    fetcher = rig.push(*(f"http://{n}.slow.test/" for n in range(30)), *pages("fast.test", 20)).crawl()
    assert max(times(fetcher, "fast.test")) < 1.3 and max(fetcher.times) == pytest.approx(29)


def test_a_host_that_answers_slowly_does_not_fill_every_place():
    fetcher = ScriptedFetcher(default=lambda request: reply(delay=10 if "slow" in request.url else 0.1))
    rig = Rig({"middleware": {"concurrency": {"per_domain": 4}}}, fetcher, slots=4)
    rig.push(*pages("slow.test", 8), *pages("fast.test", 40)).crawl()
    assert max(times(fetcher, "fast.test")) < 2.1


def test_priority_holds_within_and_across_hosts():
    requests = [Request(f"http://{host}.test/{n}", priority=n) for n, host in enumerate("abcabc")]
    assert Rig(slots=1).push(*requests).crawl().urls == [request.url for request in reversed(requests)]


def test_priority_holds_between_lanes_that_wait_for_one_budget():
    rig = Rig({"domains": {"a.test": {"ratelimit": {"min_delay": 1}, "shared": True}}})
    rig.push(*pages("1.a.test", 3), *pages("2.a.test", 3), *pages("urgent.a.test", 3, priority=1))
    assert times(rig.crawl(), "urgent.a.test") == pytest.approx([0, 1, 2])


@pytest.mark.parametrize("delay", [0.25, 3])
def test_time_in_a_slow_middleware_is_not_added_to_a_delay(delay):
    rig = Rig({"middleware": {"ratelimit": {"min_delay": delay}, "concurrency": {"per_domain": 8}}})
    fetch = rig.fetch

    async def slow(job):
        await asyncio.sleep(1)
        return await fetch(job)

    rig.fetch = slow
    sent = rig.push(*pages("a.test", 23)).crawl().times
    assert sent[-1] - sent[8] == pytest.approx(14 * delay)


@pytest.mark.parametrize(
    ("limit", "last"), [({"concurrency": {"per_domain": 2}}, 0.1), ({"ratelimit": {"min_delay": 1}}, 14)]
)
def test_requests_asleep_in_a_middleware_hold_none_of_their_hosts_places(limit, last):
    rig = Rig({"middleware": limit})
    fetch = rig.fetch

    async def nap(job):
        await asyncio.sleep(60 * job.request.priority)
        return await fetch(job)

    rig.fetch = nap
    sent = rig.push(*pages("a.test", 4, priority=1), *(f"http://a.test/awake/{n}" for n in range(10))).crawl().times
    assert sent[9] <= last and len(sent) == 14 and not rig.driver.gate.reservations.counts


def refusing_one_proxy(request):
    is_banned = request.meta["proxy"].endswith("0.test")
    return reply(429, headers={"Retry-After": "60"}) if is_banned else reply(delay=0.1)


@pytest.mark.parametrize("per_domain", [1, 8])
def test_a_refusal_through_one_proxy_holds_that_proxy_alone(per_domain):
    config = {"middleware": {"concurrency": {"per_domain": per_domain}, "retry": {"max_retries": 0}}}
    rig = Rig(config, ScriptedFetcher(default=refusing_one_proxy))
    fetcher = rig.push(*(Request(f"http://a.test/{n}", meta={"proxy": f"p{n % 3}.test"}) for n in range(90))).crawl()
    early = [request.meta["proxy"] for request, time in zip(fetcher.requests, fetcher.times, strict=True) if time < 10]
    assert 1 <= early.count("p0.test") <= 3 and len(early) - early.count("p0.test") == 60


def test_a_middleware_that_rotates_proxies_gets_round_a_held_one():
    rig, random = Rig(fetcher=ScriptedFetcher(default=refusing_one_proxy)), Random(1)
    fetch = rig.fetch

    async def rotate(job):
        job.request.meta["proxy"] = f"p{random.randrange(4)}.test"
        return await fetch(job)

    rig.fetch = rotate
    rig.push(*pages("a.test", 200)).crawl()
    assert [response.status for response in rig.ended] == [200] * 200 and sorted(rig.fetcher.times)[-3] < 20


def test_requests_under_one_held_proxy_wait_in_the_queue():
    steps = [*[reply()] * 9, reply(429, headers={"Retry-After": "60"}), reply()]
    rig = Rig(
        fetcher=ScriptedFetcher({f"/a{n}": lambda _: steps.pop(0) if steps[1:] else steps[0] for n in range(30)}),
        slots=2,
    )
    fetch = rig.fetch

    async def through_a_proxy(job):
        job.request.meta["proxy"] = "p.test"
        return await fetch(job)

    rig.fetch = through_a_proxy
    rig.push(*(f"http://a.test/a{n}" for n in range(30)), *pages("b.test", 30, priority=-5))
    assert max(times(rig.crawl(), "b.test")) < 1 and max(rig.fetcher.times) >= 60


def test_a_429_costs_no_retry_while_slow_pages_are_being_served():
    fetcher = ScriptedFetcher({"/busy": [reply(delay=1), *[reply(429)] * 7, reply()]}, default=reply(delay=20))
    rig = Rig({"middleware": {"retry": {"base_delay": 0.01}}}, fetcher)
    rig.push("http://a.test/busy", "http://a.test/slow", "http://a.test/busy").crawl()
    assert [response.status for response in rig.ended] == [200] * 3


def test_a_backoff_holds_no_place_and_counts_as_queued():
    rig = Rig({"middleware": {"retry": {"base_delay": 20}}}, ScriptedFetcher({"/0": [reply(500), reply()]}), slots=1)
    fetcher = rig.push(*pages("a.test", 3)).crawl()
    assert fetcher.times[:3] == [0, 0, 0] and 15 <= fetcher.times[3] <= 25


def test_a_request_with_a_bad_scope_fails_and_stalls_nothing():
    rig = Rig().push(Request("http://a.test/bad", meta={"foxmw": {"scope": "nope"}}), "http://a.test/good")
    assert rig.crawl().urls == ["http://a.test/good"] and "nope" in str(rig.ended)


@pytest.mark.parametrize("seed", range(30))
def test_every_request_ends_and_none_waits_at_the_gate(seed):
    random = Random(seed)

    def limit():
        bucket = {"requests_per_sec": random.uniform(1, 9), "burst_size": random.randint(1, 4)}
        delay = {"min_delay": random.random(), "spacing": random.choice(["send", "completion"])}
        return random.choice([bucket, delay, {"quota": {"requests": random.randint(1, 5), "window": 2}}])

    def answer(request):
        return reply(random.choice([200, 200, 200, 500]), delay=random.random())

    config = {
        "middleware": {
            "concurrency": {"per_domain": random.randint(0, 3)},
            "retry": {"statuses": [500]},
            "circuit_breaker": {"enabled": False},
        },
        "domains": {f"{name}.test": {"ratelimit": limit(), "shared": random.random() < 0.5} for name in "ab"},
        "limiter": {"scopes": {"api": limit()}},
    }
    rig = Rig(config, ScriptedFetcher(default=answer), slots=random.randint(1, 8))
    for n in range(60):
        meta = {"foxmw": {"scope": "api", "key": random.choice("xy")}} if random.random() < 0.3 else {}
        host = f"{random.choice('pq')}.{random.choice('abc')}.test"
        rig.push(Request(f"http://{host}/{n}", priority=random.randint(0, 2), meta=meta))
    popped, pop = {}, rig.queue.pop

    def timed_pop():
        if request := pop():
            popped[request] = rig.clock.now()
        return request

    rig.queue.pop = timed_pop
    fetcher = rig.crawl()
    assert len(rig.ended) == 60 and not rig.driver.gate.reservations.counts
    assert all(host.users == 0 for host in rig.driver.hosts.entries.values())
    assert [popped[request] for request in fetcher.requests] == pytest.approx(fetcher.times, abs=1e-4)


def test_the_work_for_a_request_does_not_grow_with_the_hosts():
    def looks_per_request(hosts):
        rig = Rig({"middleware": {"ratelimit": {"min_delay": 1}}})
        limits, looks = rig.driver.gate.limits, []
        rig.driver.gate.limits = lambda *arguments: looks.append(1) or limits(*arguments)
        for host in range(hosts):
            rig.push(*pages(f"{host}.test", 3))
        return len(rig.crawl().urls), len(looks) / hosts

    (_, few), (sent, many) = looks_per_request(50), looks_per_request(500)
    assert sent == 1500 and many <= few * 1.1


def test_a_full_host_is_looked_at_again_only_when_a_place_is_free():
    rig = Rig({"middleware": {"concurrency": {"per_domain": 1}}}, ScriptedFetcher(default=reply(delay=1)))
    limits, looks = rig.driver.gate.limits, []
    rig.driver.gate.limits = lambda *arguments: looks.append(1) or limits(*arguments)
    # For each request: by the queue, by the gate, and by the queue for the next one, which must wait.
    assert rig.push(*pages("a.test", 50)).crawl().times == list(range(50)) and len(looks) <= 3 * 50


def test_a_place_is_offered_when_a_request_with_a_lower_cap_leaves_it():
    fetcher = ScriptedFetcher({"/alone": reply(delay=1)}, default=reply(delay=100))
    rig = Rig({"middleware": {"concurrency": {"per_domain": 2}}}, fetcher)
    fetch = rig.fetch

    async def cap_one_page(job):
        if job.request.url.endswith("/alone"):
            job.limits.append(lambda limits: limits.own.cap(1))
        return await fetch(job)

    rig.fetch = cap_one_page
    assert rig.push("http://a.test/alone", *pages("a.test", 2)).crawl().times == [0, 0, 1]


def test_a_download_that_is_cancelled_as_sqlite_admits_it_leaves_no_lane_asleep(tmp_path):
    limits = {"concurrency": {"per_domain": 1}, "ratelimit": {"requests_per_sec": 100, "burst_size": 1}}
    rig = Rig({"middleware": limits, "limiter": {"backend": "sqlite"}, "state_dir": tmp_path})

    async def download(url):
        await rig.driver.attempt(rig.driver.job(Request(url)), rig.fetch)

    async def main():
        await download("http://a.test/first")
        # It is booked 10 ms before its token is due, and holds the host's one place meanwhile.
        cancelled = asyncio.create_task(download("http://a.test/cancelled"))
        asyncio.get_running_loop().call_later(0.005, cancelled.cancel)
        await asyncio.sleep(0.001)
        await rig.push("http://a.test/queued")._pump()
        await rig.driver.close(commit=False)

    rig.clock.run(main())
    assert rig.fetcher.urls == ["http://a.test/first", "http://a.test/queued"]


def test_a_middleware_that_downloads_from_the_pages_own_host_outlasts_an_outage():
    rig = Rig(fetcher=ScriptedFetcher(default=lambda _: reply(503 if 2 < rig.clock.now() < 30 else 200, delay=0.1)))
    fetch = rig.fetch

    async def with_a_token(job):
        for request in pages("a.test/token", 2):
            while isinstance(request, Request):
                request = await rig.driver.attempt(rig.driver.job(request), fetch)
        return await fetch(job)

    rig.fetch = with_a_token
    rig.push(*pages("a.test", 60)).crawl()
    assert [response.status for response in rig.ended] == [200] * 60


@pytest.mark.parametrize(
    ("settings", "earliest"),
    [
        ({"DOWNLOAD_DELAY": 5, "DOWNLOAD_DELAY_JITTER": 0}, [0, 5, 10, 15]),
        ({"CONCURRENT_REQUESTS_PER_DOMAIN": 1}, [0, 2, 4, 6]),
        ({"CONCURRENT_REQUESTS_PER_DOMAIN": 2}, [0, 1, 2, 3]),
    ],
)
def test_a_hosts_first_request_in_a_slot_does_not_reset_the_limits_of_its_others(settings, earliest):
    rig = Rig(fetcher=ScriptedFetcher({"http://a.test/own": reply()}, reply(delay=2)), **settings)
    first, *others = pages("a.test", 4)

    async def crawl():
        pump = asyncio.create_task(rig.push(first)._pump())
        await asyncio.sleep(1)
        rig.push(Request("http://a.test/own", priority=1, meta={"download_slot": "own"}), *others).awake.set()
        await pump

    rig.clock.run(crawl())
    sent = dict(zip(rig.fetcher.urls, rig.fetcher.times, strict=True))
    assert sent.pop("http://a.test/own") == 1 and max(sent.values()) == pytest.approx(earliest[-1])
    assert all(time >= least - 1e-6 for time, least in zip(sorted(sent.values()), earliest, strict=True))


def delayed(rig, url, seconds):
    return Request(url, meta={NOT_BEFORE: (rig.clock.wall(), rig.clock.wall() + seconds)})


async def pop(rig):
    return rig.queue.pop()


def test_a_close_writes_out_delayed_requests_and_lanes(tmp_path):
    config = {"limiter": {"scopes": {"api": {"min_delay": 5}}}}
    first = Rig(config, folder=tmp_path)
    assert first.clock.run(pop(first.push(delayed(first, "http://a.test/late", 100)))) is None
    first.push(*pages("b.test", 2, meta={"foxmw": {"scope": "api", "key": "hunter2"}}))
    assert len(first.queue) == 3
    assert "hunter2" not in str(first.job.database.run("SELECT lane FROM requests"))
    first.close()
    fetcher = Rig(config, folder=tmp_path).crawl()
    assert fetcher.times == pytest.approx([0, 5, 100])


def test_a_saved_wait_is_capped_by_max_retry_after(tmp_path):
    first = Rig(folder=tmp_path)
    first.push(delayed(first, "http://a.test/", 1000)).close()
    config, later = {"middleware": {"retry": {"max_retry_after": 7}}}, FakeClock(first.clock.wall() + 1)
    assert Rig(config, folder=tmp_path, clock=later).crawl().times == pytest.approx([7])


def test_a_backward_step_of_the_wall_clock_freezes_no_retry():
    rig = Rig()
    rig.push(delayed(rig, "http://a.test/", 5))
    rig.clock._epoch -= 3600
    assert rig.crawl().times == pytest.approx([5])


def test_one_delayed_request_may_be_queued_several_times():
    rig = Rig()
    assert rig.push(*[delayed(rig, "http://a.test/", 5)] * 3).crawl().times == pytest.approx([5, 5, 5])


def test_draining_takes_out_waiting_and_delayed_requests():
    rig = Rig()
    assert rig.clock.run(pop(rig.push(delayed(rig, "http://a.test/late", 100)))) is None
    assert len(rig.push(*pages("b.test", 2)).queue.drain()) == 3 and len(rig.queue) == 0 and rig.queue.pop() is None


@pytest.mark.parametrize(
    ("config", "set_by", "left"),
    [
        ({"domains": {"a.test": {"retry": {"max_retry_after": "1h"}}}}, "retry.max_retry_after", 3500),
        ({}, "retry.hold", 3500),
        ({}, "retry.max_retry_after", 300),
    ],
)
def test_a_resumed_hold_is_cut_only_by_its_own_hosts_cap(tmp_path, config, set_by, left):
    first = Rig()
    holds, wall = keep_holds(tmp_path / "holds.json", first.driver), first.clock.wall()

    async def hold():
        first.driver.gate.hold(first.driver.hosts["a.test"], 3600, set_by)
        await holds.close()

    first.clock.run(hold())
    second = Rig(config, clock=FakeClock(wall + 100))
    keep_holds(tmp_path / "holds.json", second.driver)
    assert second.push("http://a.test/").crawl().times == pytest.approx([left])


def test_a_resource_whose_budget_is_used_up_waits_in_the_queue_while_the_host_goes_on():
    def answer(request):
        resource, left = ("search", 0) if "/search/" in request.url else ("core", 4000)
        values = {"Resource": resource, "Remaining": left, "Limit": left or 1, "Reset": 60}
        return reply(headers={f"X-RateLimit-{name}": value for name, value in values.items()}, delay=0.1)

    rig = Rig({"middleware": {"concurrency": {"per_domain": 1}}}, ScriptedFetcher(default=answer), slots=2)
    fetcher = rig.push(*pages("a.test/search", 3), *pages("a.test", 20)).crawl()
    assert times(fetcher, "a.test/search") == pytest.approx([0, 60.1, 120.2])
    assert sum(time < 3 for time in fetcher.times) == 21

"""Random limits, requests and mishaps, checked against what the fetcher saw."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass
from math import inf
from random import Random

import pytest
from scrapy import Request
from scrapy.http import Response

from foxmw import Client
from foxmw.builder import load_config
from foxmw.errors import CircuitOpen, StatusError, WaitBudgetExceeded
from foxmw.meta import FAILURES
from foxmw.testing import FakeClock

HOSTS = ["a.test", "b.test", "shared.test", "www.shared.test"]
SLACK = 1e-4


def random_terms(random):
    choices = [
        {"requests_per_sec": random.uniform(0.5, 20), "burst_size": random.randint(1, 5)},
        {
            "min_delay": random.uniform(0.01, 1),
            "jitter": random.choice([0, 0.5]),
            "spacing": random.choice(["send", "completion"]),
        },
        {"quota": {"requests": random.randint(1, 8), "window": random.uniform(0.5, 5)}},
    ]
    terms = {key: value for each in random.sample(choices, random.randint(1, 3)) for key, value in each.items()}
    return {**terms, "concurrency": random.randint(0, 4)}


def config_of(terms, extras):
    def layers(given):
        ratelimit = {key: value for key, value in given.items() if key != "concurrency"}
        return {"ratelimit": ratelimit, "concurrency": {"per_domain": given["concurrency"]}}

    return {
        "middleware": extras,
        "domains": {
            "a.test": layers(terms["a.test"]),
            "b.test": layers(terms["b.test"]),
            "shared.test": {**layers(terms["shared.test"]), "shared": True},
        },
        "limiter": {"scopes": {"api": terms["api"]}},
    }


@dataclass
class Send:
    at: float
    cost: float
    terms: dict
    in_flight: int
    done: float = inf


class World:
    def __init__(self, seed):
        self.random, self.clock = Random(seed), FakeClock()
        self.terms = {name: random_terms(self.random) for name in ("a.test", "b.test", "shared.test", "api")}
        self.extras = self.random.choice(
            [{}, {}, {"autothrottle": {"max_delay": 3}}, {"circuit_breaker": {"failure_threshold": 0.1}}]
        )
        self.costs = self.random.choice([[1], [1], [0.5, 1, 3, 7]])
        self.sends, self.held_until, self.faults = defaultdict(list), defaultdict(float), []

    async def fetch(self, job):
        host, options, now = job.lane.host, job.request.meta["foxmw"], self.clock.now()
        if now < self.held_until[host] - SLACK:
            self.faults.append(f"{host} was held at {now}")
        budgets = [(host.removeprefix("www."), None)] + [("api", options.get("key"))] * ("scope" in options)
        sends = []
        for budget in budgets:
            in_flight = 1 + sum(send.done == inf for send in self.sends[budget])
            sends.append(Send(now, options["cost"], self.terms[budget[0]], in_flight))
            self.sends[budget].append(sends[-1])
        try:
            await asyncio.sleep(self.random.choice([0, 0.01, 0.3, 4]) * self.random.random())
        finally:
            for send in sends:
                send.done = self.clock.now()
        [status] = self.random.choices([200, 429, 503, 500, 0], [20, 2, 1, 1, 1])
        if not status:
            raise ConnectionResetError
        hold = self.random.randint(0, 2) if status in (429, 503) else 0
        # A page that keeps failing holds only itself.
        if FAILURES not in job.request.meta and not job.host.bad_url_streak:
            self.held_until[host] = max(self.held_until[host], self.clock.now() + hold)
        return Response(job.request.url, status=status, headers={"Retry-After": str(hold)})

    async def request(self, client):
        random = self.random
        options = {"cost": random.choice(self.costs), "max_wait": random.choice([None, None, None, 0, 3])}
        options |= random.choice([{}, {}, {"scope": "api"}, {"scope": "api", "key": random.choice("xy")}])
        request = Request(f"http://{random.choice(HOSTS)}/", meta={"foxmw": options}, dont_filter=True)
        await asyncio.sleep(random.choice([0, 20]) * random.random())
        async with asyncio.timeout(random.choice([None, None, None, 8 * random.random()])):
            return await client.fetch(request)

    async def edit(self, driver):
        for _ in range(self.random.randint(0, 4)):
            await asyncio.sleep(8 * self.random.random())
            self.terms[self.random.choice(list(self.terms))] = random_terms(self.random)
            await driver.reconfigure(load_config(config_of(self.terms, self.extras)))

    async def look_for_idlers(self, gate):
        """With mixed costs, a cheap request rightly leaves the bucket to a dear one that came first."""
        while self.costs == [1] and self.clock.now() < 60:
            await asyncio.sleep(0.5 * self.random.random())
            for job in gate._waiters.jobs:
                limits = gate.limits(job.lane, job.host, job.limits)
                if gate.delay_of(job.request, limits) <= 0 and not gate.reservations.expected_wait(limits, lambda _: 0):
                    self.faults.append(f"{job.lane} could go at {self.clock.now()}")

    async def run(self):
        config = config_of(self.terms, self.extras)
        async with Client.from_config(config, self.fetch, clock=self.clock, random=self.random) as client:
            self.driver = driver = client._running[0]
            requests = asyncio.gather(*(self.request(client) for _ in range(80)), return_exceptions=True)
            return (await asyncio.gather(requests, self.edit(driver), self.look_for_idlers(driver.gate)))[0]


def check(sends):
    """Each send keeps the terms of its time, against all earlier sends under the same terms."""
    for index, send in enumerate(sends):
        terms = send.terms
        earlier = [each for each in sends[:index] if each.terms is terms]
        assert send.in_flight <= (terms["concurrency"] or inf)
        if earlier and "min_delay" in terms:
            last = earlier[-1].at if terms["spacing"] == "send" else max(each.done for each in earlier)
            assert send.at - last >= terms["min_delay"] - SLACK
        if quota := terms.get("quota"):
            assert sum(each.at > send.at - quota["window"] + SLACK for each in earlier) < quota["requests"]
        if rate := terms.get("requests_per_sec"):
            spent = min(send.cost, terms["burst_size"])
            for each in reversed(earlier):
                spent += each.cost
                assert spent <= terms["burst_size"] + rate * (send.at - each.at) + SLACK


@pytest.mark.parametrize("seed", range(60))
def test_no_limit_is_broken_nothing_leaks_nobody_idles_and_every_request_ends(seed):
    world = World(seed)
    results = world.clock.run(world.run())
    ends = (Response, TimeoutError, WaitBudgetExceeded, StatusError, ConnectionResetError, CircuitOpen)
    assert [result for result in results if not isinstance(result, ends)] == []
    assert sum(isinstance(result, Response) for result in results) > 10 and world.faults == []
    for sends in world.sends.values():
        check(sends)
    gate = world.driver.gate
    assert not (
        gate.reservations.counts or gate._waiters.jobs or gate._waiters._groups or gate._waiters.by_budget.queues
    )
    assert not any(budget.in_flight for budget in gate.limiter.budgets.entries.values())
    assert not any(host.in_flight or host.users for host in world.driver.hosts.entries.values())

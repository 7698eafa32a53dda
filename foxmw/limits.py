"""The terms that decide when a request may go. Layers add them, and the gate reads them."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

from scrapy import Request
from xxhash import xxh3_64_hexdigest

from foxmw.config.schema import Pacing, RequestOptions


class Host:
    """What this process knows of one host. Times are `Clock.now()`."""

    __slots__ = ("down", "held_until", "in_flight", "keep_until", "last_served", "name", "state", "users")

    def __init__(self, name: str) -> None:
        self.name = name
        self.state: dict[str, Any] = {}
        """Each layer's own notes, under its name. They are dropped with an idle host."""
        self.in_flight = 0
        self.down = False
        """Set while the circuit breaker is open: a failure then costs a request no retry."""
        self.users = 0
        """Jobs and queue lanes that need this state."""
        self.held_until = self.keep_until = self.last_served = -inf

    def keep(self, until: float) -> None:
        """Keeps the state, however idle the host is."""
        self.keep_until = max(self.keep_until, until)

    def binds(self, now: float) -> bool:
        return self.users > 0 or now < max(self.held_until, self.keep_until)


class Lane(NamedTuple):
    """Requests of one lane meet the same limits."""

    host: str
    slot: str | None = None
    """A `download_slot` that the project chose."""
    scope: str | None = None
    key: str | None = None
    """A hash, because the key is often a secret."""
    cost: float = 1.0
    max_wait: float | None = None
    skip: tuple[str, ...] = ()

    @classmethod
    def of(cls, request: Request, host: str, options: RequestOptions) -> "Lane":
        skip: tuple[str, ...] = options.skip
        if request.meta.get("dont_obey_robotstxt"):
            skip += ("robots_txt",)
        key = None if options.key is None else xxh3_64_hexdigest(options.key.encode())
        return cls(host, None, options.scope, key, options.cost, options.max_wait, skip)


@dataclass(slots=True)
class Limit:
    """The terms on one budget: a host, a shared domain, a slot or a scope. Zero means no limit.

    Each method only ever tightens, so terms combine by the strictest and never by their product.
    """

    budget: str
    cost: float = 1.0
    concurrency: int = 0
    rate: float = 0.0
    burst: float = 0.0
    delay: float = 0.0
    """Seconds from the last send: a random time between this and `delay_max`."""
    delay_max: float = 0.0
    rest: float = 0.0
    """Seconds from the last completion: a random time between this and `rest_max`."""
    rest_max: float = 0.0
    quota: int = 0
    window: float = 0.0

    def cap(self, concurrency: int) -> None:
        if concurrency and not 0 < self.concurrency < concurrency:
            self.concurrency = concurrency

    def space(self, least: float, most: float = 0.0) -> None:
        self.delay, self.delay_max = max(self.delay, least), max(self.delay_max, least, most)

    def pace(self, pacing: Pacing, *, with_delay: bool = True) -> None:
        """Adds a config section's bucket, quota and delay."""
        if rate := pacing.rate:
            self.burst = min(self.burst or inf, pacing.burst_size)
            self.rate = min(self.rate or inf, rate)
        if quota := pacing.quota:
            self.quota = min(self.quota or quota.requests, quota.requests)
            self.window = max(self.window, quota.window)
        if with_delay and (least := pacing.min_delay):
            most = least * (1 + pacing.jitter)
            if pacing.spacing == "send":
                self.space(least, most)
            else:
                # A request in flight has no completion to count from.
                self.cap(1)
                self.rest, self.rest_max = max(self.rest, least), max(self.rest_max, most)

    @property
    def ceiling(self) -> float:
        """The most requests a second over a long time, or 0 if there is no such bound."""
        gap = max(self.delay + self.delay_max, self.rest + self.rest_max) / 2
        if self.rate:
            gap = max(gap, self.cost / self.rate)
        if self.quota:
            gap = max(gap, self.window / self.quota)
        return 1 / gap if gap else 0.0


class Limits:
    """All the terms on one request, as they stand now."""

    __slots__ = (
        "budgets",
        "domain",
        "host",
        "lane",
        "max_hold",
        "max_wait",
        "own",
        "pause",
        "paused_by",
        "single",
    )

    def __init__(self, lane: Lane, host: Host, domain: str | None, max_hold: float) -> None:
        self.lane, self.host, self.domain = lane, host, domain
        self.own = Limit(lane.host, lane.cost)
        """The host's own budget, which also carries its holds and its learned rate."""
        self.budgets = [self.own]
        self.max_wait = lane.max_wait
        self.max_hold = max_hold
        self.pause = 0.0
        """Seconds before anything may go from this process."""
        self.single = False
        """Whether this process may have only one request to the host under way."""
        self.paused_by = ""

    def on(self, budget: str) -> Limit:
        for limit in self.budgets:
            if limit.budget == budget:
                return limit
        self.budgets.append(Limit(budget, self.lane.cost))
        return self.budgets[-1]

    def on_domain(self) -> Limit:
        """The budget of configured limits: the host's, or its domain's if that is `shared`."""
        return self.on(f"domain:{self.domain}") if self.domain else self.own

    def on_slot(self) -> Limit:
        """The budget of Scrapy's own delay and concurrency settings."""
        return self.on(f"slot:{self.lane.slot}") if self.lane.slot else self.on_domain()

    def wait(self, seconds: float, why: str, *, single: bool = False) -> None:
        """Pauses the host in this process, and with `single` lets only one request go at a time after that."""
        if seconds >= self.pause:
            self.pause, self.paused_by = seconds, why
        self.single |= single


Terms = Callable[[Limits], None]
"""Adds terms. It is called afresh before each decision, so it must be cheap and change nothing else."""

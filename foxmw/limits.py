"""The limits on a request, and what is known of its host. Layers add limits, and the gate keeps them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from scrapy import Request
from xxhash import xxh3_64_hexdigest

from foxmw.clock import Clock
from foxmw.config.schema import Pacing, Quota
from foxmw.meta import RequestOptions


class Forgettable(Protocol):
    def is_needed(self, now: float) -> bool:
        """Whether forgetting this would change a decision."""


V = TypeVar("V", bound=Forgettable)


class IdleMap(Generic[V]):
    """Creates entries on demand and forgets idle ones, so that memory stays flat over any number of hosts.

    It keeps every entry that is still needed, and the `keep` most recently used.
    """

    def __init__(self, create: Callable[[str], V], clock: Clock, keep: int = 10_000) -> None:
        self._create, self._clock, self._keep = create, clock, keep
        self._sweep_at = 2 * keep
        self.entries: dict[str, V] = {}

    def __getitem__(self, key: str) -> V:
        # Taking the entry out and putting it back keeps the dict in order of use.
        entry = self.entries.pop(key, None)
        if entry is None:
            if len(self.entries) >= self._sweep_at:
                self._sweep()
            entry = self._create(key)
        self.entries[key] = entry
        return entry

    def _sweep(self) -> None:
        now = self._clock.now()
        for key in list(self.entries)[: -self._keep]:
            if not self.entries[key].is_needed(now):
                del self.entries[key]
        self._sweep_at = max(2 * self._keep, len(self.entries) * 3 // 2)


@dataclass(slots=True)
class BeforeSlots:
    """What a host was sent before its first request in a `download_slot` of the project's."""

    last_sent: float
    in_flight: int


class Host:
    """What this process knows of one host, or of one identity at a host. Times are `Clock.now()`."""

    __slots__ = (
        "bad_url_streak", "before_slots", "down", "held_by", "held_until", "in_flight", "keep_until", "last_sent",
        "last_served", "name", "resources", "served_after", "state", "transit_times", "users",
    )  # fmt: skip

    def __init__(self, name: str) -> None:
        self.name = name
        self.state: dict[str, Any] = {}
        """Each layer's own state, under its name. It is dropped with an idle host."""
        self.in_flight = 0
        self.before_slots: BeforeSlots | None = None
        self.down = False
        """Set while its requests wait for an outage to end."""
        self.bad_url_streak = 0
        """Above 0 while the host serves probes and no page, so the URLs are to blame. Each refusal adds 1."""
        self.served_after = 0
        """How often the last page that was served had failed before."""
        self.resources: tuple[str, ...] = ()
        """The first path segments, such as `search`, for which the site publishes a separate budget."""
        self.users = 0
        """Jobs and queue lanes that need this state."""
        self.held_until = self.keep_until = self.last_sent = self.last_served = -inf
        self.held_by = ""
        """The config key or the call that set the hold."""
        self.transit_times = (0.0, 0.0)
        """Seconds that the last two requests took from the queue to the gate, if they were slow."""

    @property
    def head_start(self) -> float:
        """Seconds by which a request should leave the queue early, to reach the gate in time."""
        # The shorter of the two, since a single slow one may only have waited for robots.txt.
        return min(self.transit_times)

    def keep(self, until: float) -> None:
        """Keeps the state, however idle the host is."""
        self.keep_until = max(self.keep_until, until)

    def is_needed(self, now: float) -> bool:
        return self.users > 0 or now < max(self.held_until, self.keep_until)


class Identity(NamedTuple):
    """Who a site takes a request to come from. The names are logged and stored, so they hold no secret."""

    proxy: str = ""
    credential: str = ""
    resource: str = ""
    """One of the host's `resources`. The site counts it apart, as it does another key."""


class Pause(NamedTuple):
    """A wait that is known to last `seconds`, which may be 0 if it ends with a request in flight."""

    seconds: float = 0.0
    term: str = ""
    """The limit that causes the wait. Empty if there is no wait."""


class Lane(NamedTuple):
    """What decides a request's limits. Requests with an equal lane wait in one queue."""

    host: str
    slot: str | None = None
    """A `download_slot` that the project chose."""
    scope: str | None = None
    key: str | None = None
    """A hash, because the key is often a secret."""
    cost: float = 1.0
    max_wait: float | None = None
    skip: tuple[str, ...] = ()
    identity: Identity | None = None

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

    Each method can only tighten the limit, so the strictest term wins and delays never add up.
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
    more_quotas: tuple[Quota, ...] = field(default=(), compare=False, repr=False)
    """Further quotas. The gate gives each a budget of its own, so a backend ignores this."""
    ends_in: float = field(default=inf, compare=False, repr=False)
    """Seconds until a new budget takes the place of this one, as at the end of a calendar period."""

    def cap(self, concurrency: int) -> None:
        if concurrency and not 0 < self.concurrency < concurrency:
            self.concurrency = concurrency

    def space(self, least: float, most: float = 0.0) -> None:
        self.delay, self.delay_max = max(self.delay, least), max(self.delay_max, least, most)

    def add_quota(self, requests: int, window: float) -> None:
        """Adds a quota: at most `requests` in any `window` seconds."""
        if not self.quota or window == self.window:
            self.quota, self.window = min(self.quota or requests, requests), window
        elif window < self.window:
            self.more_quotas += (Quota(requests=requests, window=window),)
        else:
            # The longest window stays on this budget, so that its history outlasts an edit of the others.
            self.more_quotas += (Quota(requests=self.quota, window=self.window),)
            self.quota, self.window = requests, window

    def pace(self, pacing: Pacing, *, with_delay: bool = True) -> None:
        """Adds a config section's bucket, quota and delay."""
        if rate := pacing.rate:
            self.burst = min(self.burst or inf, pacing.burst_size)
            self.rate = min(self.rate or inf, rate)
        if quota := pacing.quota:
            if quota.window:
                self.add_quota(quota.requests, quota.window)
            else:
                self.more_quotas += (quota,)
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
        "budgets", "credentials", "domain", "host", "identity", "lane", "max_hold", "max_wait", "one_at_a_time",
        "own", "pause", "paused_by", "proxies", "sender", "slot_overrides",
    )  # fmt: skip

    def __init__(self, lane: Lane, host: Host, domain: str | None, max_hold: float) -> None:
        self.lane, self.host, self.domain = lane, host, domain
        self.own = Limit(lane.host, lane.cost)
        """The host's own budget, which all its identities share."""
        self.budgets = [self.own]
        """The first one carries the holds, the learned rate and the published budget."""
        self.proxies: Iterable[str] = ()
        self.credentials: Sequence[str] = ()
        """A layer may offer the name of a proxy or of a credential, which takes the place of the request's own."""
        self.identity, self.sender = lane.identity, host
        """The identity that the gate took, and its state at this host. With no identity, that is the host's."""
        self.max_wait = lane.max_wait
        self.max_hold = max_hold
        self.pause = 0.0
        """Seconds before anything may go from this process."""
        self.one_at_a_time = False
        """Whether this process may have only one request to the host under way."""
        self.paused_by = ""
        self.slot_overrides: tuple[str, ...] = ()
        """Which of `concurrency` and `delay` a project wrote to the download slot, in place of Scrapy's settings."""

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
        host = self.host
        if self.lane.slot:
            host.before_slots = host.before_slots or BeforeSlots(host.last_sent, host.in_flight)
            return self.on(f"slot:{self.lane.slot}")
        # The host's own budget also counts its requests in other slots, which Scrapy's settings do not.
        return self.on(f"slot:{self.lane.host}") if host.before_slots and not self.domain else self.on_domain()

    def carry_over(self, before: BeforeSlots, now: float) -> None:
        """The budget of the host's default slot starts empty, so it must allow for the requests that went before."""
        if self.lane.slot or self.domain:
            return
        limit = self.on_slot()
        if (left := before.last_sent + limit.delay - now) > 0:
            self.wait(left, "delay")
        if limit.concurrency > before.in_flight:
            limit.concurrency -= before.in_flight
        elif limit.concurrency:
            self.wait(0, "concurrency", one_at_a_time=True)

    def note_served(self, now: float, failures: int) -> None:
        """Records that the page was served. The failures of the host's other pages are judged against that."""
        self.host.last_served = self.sender.last_served = now
        self.host.bad_url_streak, self.host.served_after = 0, failures

    def wait(self, seconds: float, why: str, *, one_at_a_time: bool = False) -> None:
        """Pauses the host in this process. With `one_at_a_time`, no two requests overlap after that."""
        if seconds >= self.pause:
            self.pause, self.paused_by = seconds, why
        self.one_at_a_time |= one_at_a_time


Terms = Callable[[Limits], None]
"""Adds terms. It is called afresh before each decision, so it must be cheap and change nothing else."""

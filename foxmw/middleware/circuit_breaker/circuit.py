"""One host's circuit: when it opens, and when it lets a probe through."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from math import inf
from typing import Literal

from pydantic import Field
from scrapy.settings import BaseSettings

from foxmw.config.entries import Entry, Tree, places
from foxmw.config.options import LayerOptions
from foxmw.config.values import Duration, Share, written_duration
from foxmw.job import Diagnosis, Job
from foxmw.limits import Limits
from foxmw.pacing.backend import EPSILON

# Attempts: how many are remembered, and how many failures in a row open the circuit.
WINDOW, STREAK = 20, 5
# Probes are at most this many seconds apart, or this share of the outage so far if that is longer.
PROMPTLY, OUTAGE_SHARE = 10.0, 0.08
# For this many seconds after a page was served, refusals are put down to a rate limit.
REFILL = 1.0
# The history of a host whose whole window was served.
ALL_SERVED = 1 << WINDOW


class CircuitBreakerOptions(LayerOptions):
    failure_threshold: Share = Field(
        0.5, description="With `patience: always`, a host is down once over this share of its last 20 attempts failed."
    )
    base_timeout: Duration = Field(1.0, description="The wait before the first probe. It doubles.")
    max_timeout: Duration = Field(600.0, description="The longest wait between probes.")
    give_up_after: Duration = Field(600.0, description="After this long, requests fail with CircuitOpen.")
    patience: Literal["earned", "always"] = Field(
        "earned",
        description="`always` also waits for a host that never served. "
        "Setting `enabled`, `failure_threshold` or `base_timeout` makes that the default.",
    )

    @classmethod
    def implied(cls, given: Tree | None, settings: BaseSettings | None) -> Tree:
        implied = super().implied(given, settings)
        if given and "patience" not in given and given.keys() - {"give_up_after", "max_timeout"}:
            implied["patience"] = Entry("always", places(given))
        return implied

    def differences(self, settings: BaseSettings) -> Iterator[str]:
        yield f"a host that stops serving is waited for, up to {written_duration(self.give_up_after)} (give_up_after)"


@dataclass(slots=True)
class Circuit:
    history: int = 1
    """One bit for each recent attempt, set for a failure, after a leading 1."""
    streak: int = 0
    failing_since: float = inf
    failed_at: float = -inf
    served_at: float = -inf
    opened_at: float | None = None
    timeout: float = 0.0
    probe_at: float = 0.0
    check: asyncio.Task[None] | None = None
    """Set while a page that worked is being asked for again."""

    def count(self, *, failed: bool) -> None:
        self.history = self.history << 1 | failed
        if self.history >> WINDOW > 1:
            self.history = self.history % (1 << WINDOW) | 1 << WINDOW

    def failure_share(self) -> float:
        attempts = self.history.bit_length() - 1
        return (self.history.bit_count() - 1) / attempts if attempts >= STREAK else 0.0

    def patience(self, options: CircuitBreakerOptions, now: float) -> float:
        """Seconds until requests stop waiting."""
        return options.give_up_after - (0.0 if self.opened_at is None else now - self.opened_at)

    def gave_up(self, options: CircuitBreakerOptions, now: float) -> bool:
        return self.opened_at is not None and self.patience(options, now) <= EPSILON

    def is_probe(self, job: Job, now: float) -> bool:
        """An attempt that was already under way when the circuit opened is none."""
        return job.is_probe or now - (job.latency or 0.0) >= self.probe_at - EPSILON

    def trips(self, job: Job, diagnosis: Diagnosis, options: CircuitBreakerOptions, now: float) -> bool:
        """Counts a failure, and says whether the host now seems to be down."""
        has_served = self.served_at > -inf
        # One page's retries say nothing more of a host that has served others.
        if has_served and diagnosis.failures > 1:
            return False
        if not diagnosis.refused:
            self.count(failed=True)
        elif now - (job.latency or 0.0) < self.failed_at - EPSILON:
            return False  # A rate limit refuses all that is in flight, so those refusals count as one.
        self.streak, self.failed_at, self.failing_since = self.streak + 1, now, min(self.failing_since, now)
        if options.patience == "always" and self.failure_share() > options.failure_threshold:
            return True
        # Without this, a host that never serves and always asks for a wait could keep a crawl going for months.
        only_puts_off = (diagnosis.refused or job.host.held_until > now) and job.sender is job.host
        is_hopeless = only_puts_off and now - self.failing_since > options.give_up_after
        is_rate_limit = diagnosis.refused and now - self.served_at < REFILL
        return self.streak >= STREAK and (has_served or is_hopeless) and not is_rate_limit

    def open(self, options: CircuitBreakerOptions, now: float) -> None:
        """Opens the circuit, or puts off its next probe."""
        if self.opened_at is None:
            self.opened_at, self.timeout = now, options.base_timeout
        else:
            longest = max(options.base_timeout, PROMPTLY, OUTAGE_SHARE * (now - self.opened_at))
            self.timeout = min(2 * self.timeout, longest)
        self.probe_at = now + min(self.timeout, options.max_timeout)

    def limit(self, limits: Limits, options: CircuitBreakerOptions, now: float) -> None:
        """Keeps the host's requests waiting for the next probe."""
        host, pause = limits.host, max(self.probe_at - now, 0.0)
        if not self.gave_up(options, now):
            pause = min(pause, self.patience(options, now))
        elif pause > EPSILON:
            # This ends the waits in the queue and at the gate, and the layer names the cause.
            limits.max_wait = 0.0
        if host.in_flight and self.opened_at is not None:
            # A download that hangs must not put off the next probe until it times out.
            if host.last_sent >= self.probe_at - EPSILON:
                pause = max(pause, host.last_sent + max(self.timeout, PROMPTLY) - now)
            limits.wait(pause, "circuit_breaker")
        else:
            limits.wait(pause, "circuit_breaker", one_at_a_time=True)

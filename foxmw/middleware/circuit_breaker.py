"""Waits for a host that has stopped serving, without losing its pages."""

import asyncio
import logging
from collections.abc import Awaitable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from math import inf
from typing import Literal

from pydantic import Field
from scrapy.http import Response
from scrapy.settings import BaseSettings

from foxmw.compat import BodyFileResponse
from foxmw.config.entries import Entry, Tree, places
from foxmw.config.options import LayerOptions
from foxmw.config.values import Duration, Share, written_duration
from foxmw.context import Context, Shared
from foxmw.errors import Blocked, CircuitOpen, WaitBudgetExceeded
from foxmw.job import Cause, Fetcher, FollowUp, Job, Verdict
from foxmw.layer import Layer
from foxmw.limits import Host, Limits
from foxmw.meta import ATTEMPT_KEYS
from foxmw.pacing.backend import EPSILON
from foxmw.pacing.blame import ROUNDING, note_failure
from foxmw.tasks import Tasks

logger = logging.getLogger(__name__)

# Attempts: how many are remembered, and how many failures in a row open the circuit.
WINDOW, STREAK = 20, 5
# Probes are at most this many seconds apart, or this share of the outage so far if that is longer.
PROMPTLY, OUTAGE_SHARE = 10.0, 0.08
# Taken from a failed page's priority. The fault may be its URL's, so another page must probe next.
DEMOTION = 1000
# A page's retries stop being free after this many failures, so that every crawl ends.
MOST_FAILURES = 200
# A page that worked is kept for this many hosts. One under SMALL bytes is preferred; one over LARGE is never used.
MOST_HOSTS, SMALL, LARGE = 1000, 256_000, 2_000_000


class CircuitBreakerOptions(LayerOptions):
    failure_threshold: Share = Field(
        0.5, description="With `patience: always`, it also opens when over this share of the last 20 attempts failed."
    )
    base_timeout: Duration = Field(1.0, description="The wait before the first probe. It doubles.")
    max_timeout: Duration = Field(600.0, description="The longest wait between probes.")
    give_up_after: Duration = Field(600.0, description="After this long, requests fail with CircuitOpen.")
    patience: Literal["earned", "always"] = Field(
        "earned", description="`always` also waits for a host that never served. Setting any other option implies it."
    )

    @classmethod
    def implied(cls, given: Tree | None, settings: BaseSettings | None) -> Tree:
        implied = super().implied(given, settings)
        if given and "patience" not in given:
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


class CircuitBreaker(Layer[CircuitBreakerOptions]):
    """When a host stops serving, its requests wait and keep their retries, while one at a time probes it.

    To tell an outage from bad URLs, it first asks again for a page that worked.
    """

    section = "circuit_breaker"
    pages_only = True
    switchable = True

    def share(self, shared: Shared) -> None:
        shared.patience = lambda host: self.options_at(host).give_up_after

    def open(self, context: Context) -> None:
        super().open(context)
        self._worked: dict[str, Job] = {}
        self._checks = Tasks()

    async def close(self) -> None:
        self._worked.clear()
        for check in self._checks:
            check.cancel()
        await asyncio.gather(*self._checks, return_exceptions=True)

    def wrap(self, fetch: Fetcher) -> Fetcher:
        self._fetch, run = fetch, super().wrap(fetch)

        def guarded(job: Job) -> Awaitable[Response]:
            # An edit may switch the layer off while a circuit is open.
            if job.host.down and self.options_for(job.lane.host) is None:
                job.host.down = False
                job.host.state.pop(self.section, None)
            return run(job)

        return guarded

    def limit(self, limits: Limits, options: CircuitBreakerOptions) -> None:
        host = limits.host
        circuit: Circuit | None = host.state.get(self.section)
        if circuit is None or (circuit.opened_at is None and circuit.check is None):
            return
        now = self.context.clock.now()
        pause = max(circuit.probe_at - now, 0.0)
        if not circuit.gave_up(options, now):
            pause = min(pause, circuit.patience(options, now))
        elif pause > EPSILON:
            # This ends the waits in the queue and at the gate, and `handle` names the cause.
            limits.max_wait = 0.0
        if host.in_flight and circuit.opened_at is not None:
            # A probe that hangs must not put off the next one until it times out.
            limits.wait(max(pause, host.last_sent + max(circuit.timeout, PROMPTLY) - now), self.section)
        else:
            limits.wait(pause, self.section, single=True)

    async def handle(self, job: Job, fetch: Fetcher, options: CircuitBreakerOptions) -> Response:
        state = job.host.state
        circuit: Circuit = state.get(self.section) or state.setdefault(self.section, Circuit())
        try:
            response = await fetch(job)
        except WaitBudgetExceeded:
            self._check_patience(job, circuit, options)
            raise
        except Exception as error:
            if verdict := self._failure_of(job):
                await self._failed(job, verdict, circuit, options, type(error))
            raise
        if verdict := self._failure_of(job):
            await self._failed(job, verdict, circuit, options, None)
        elif job.latency is not None:
            self._answered(job, response, circuit)
        return response

    def _failure_of(self, job: Job) -> Verdict | None:
        if job.fault and not job.verdict and isinstance(job.fault, Blocked) and job.latency is not None:
            return note_failure(job, self.context.clock)
        return job.verdict

    def _answered(self, job: Job, response: Response, circuit: Circuit) -> None:
        if circuit.opened_at is not None:
            if not self._is_probe(job, circuit):
                return
            circuit.opened_at, circuit.probe_at, circuit.history, job.host.down = None, 0.0, 1, False
            logger.info("%s answers again", job.lane.host)
        circuit.count(failed=False)
        circuit.streak, circuit.failing_since = 0, inf
        if response.status >= 300:
            return
        circuit.served_at, worked, name = self.context.clock.now(), self._worked, job.lane.host
        is_in_memory = not isinstance(response, BodyFileResponse)
        if job.request.method == "GET" and is_in_memory and len(response.body) <= (SMALL if name in worked else LARGE):
            worked.pop(name, None)
            worked[name] = job
            if len(worked) > MOST_HOSTS:
                del worked[next(iter(worked))]

    def _is_probe(self, job: Job, circuit: Circuit) -> bool:
        """An attempt that was already under way when the circuit opened is none."""
        return job.is_probe or self.context.clock.now() - (job.latency or 0.0) >= circuit.probe_at - EPSILON

    async def _failed(
        self,
        job: Job,
        verdict: Verdict,
        circuit: Circuit,
        options: CircuitBreakerOptions,
        error: type[Exception] | None,
    ) -> None:
        has_page = job.lane.host in self._worked
        if circuit.opened_at is None:
            suspect = self._trips(job, verdict, circuit, options)
            # A page is not given up while nothing shows that its host is up.
            suspect |= has_page and job.give_up is not None and circuit.served_at <= verdict.previous_at + ROUNDING
            if suspect and not has_page:
                self._open(job, circuit, options)
        elif suspect := self._is_probe(job, circuit):
            self._open(job, circuit, options)
        if suspect and has_page and circuit.check is None:
            # One page may slip through a rate limit by chance, but hardly two right after a refusal.
            circuit.check = self._checks.spawn(self._check(job, circuit, options, 2 if verdict.refused else 1))
        if circuit.check and job.give_up and circuit.opened_at is None:
            await asyncio.wait([circuit.check])
        if circuit.opened_at is not None:
            self._check_patience(job, circuit, options)
            self._keep_retries(job, verdict, error)

    def _trips(self, job: Job, verdict: Verdict, circuit: Circuit, options: CircuitBreakerOptions) -> bool:
        now, has_served = self.context.clock.now(), circuit.served_at > -inf
        # One page's retries say nothing more of a host that has served others.
        if has_served and verdict.failures > 1:
            return False
        if not verdict.refused:
            circuit.count(failed=True)
        elif now - (job.latency or 0.0) < circuit.failed_at - EPSILON:
            return False  # A rate limit refuses all that is in flight, so those refusals count as one.
        circuit.streak, circuit.failed_at = circuit.streak + 1, now
        circuit.failing_since = min(circuit.failing_since, now)
        if options.patience == "always" and circuit.failure_share() > options.failure_threshold:
            return True
        # Without this, a host that never serves and always asks for a wait could keep a crawl going for months.
        only_puts_off = (verdict.refused or job.host.held_until > now) and job.sender is job.host
        if not has_served and only_puts_off and now - circuit.failing_since > options.give_up_after:
            return circuit.streak >= STREAK
        return has_served and circuit.streak >= STREAK

    def _open(self, job: Job, circuit: Circuit, options: CircuitBreakerOptions) -> None:
        """Opens the circuit, or puts off its next probe."""
        now = self.context.clock.now()
        if circuit.opened_at is None:
            circuit.opened_at, circuit.timeout, job.host.down = now, options.base_timeout, True
            logger.warning(
                "%s keeps failing. Its requests wait until it is back, for up to %s (circuit_breaker.give_up_after).",
                job.lane.host,
                written_duration(options.give_up_after),
            )
        else:
            longest = max(options.base_timeout, PROMPTLY, OUTAGE_SHARE * (now - circuit.opened_at))
            circuit.timeout = min(2 * circuit.timeout, longest)
        circuit.probe_at = now + min(circuit.timeout, options.max_timeout)
        job.host.keep(circuit.probe_at + options.max_timeout)

    async def _check(self, failed: Job, circuit: Circuit, options: CircuitBreakerOptions, times: int) -> None:
        """Asks again for a page that worked. If that is served, the URLs are to blame and not the host."""
        host, worked = failed.host, self._worked.get(failed.lane.host, failed)
        host.users, started = host.users + 1, self.context.clock.now()
        try:
            for _ in range(times):
                probe, response = self._probe_like(worked, host), None
                with suppress(Exception):
                    response = await self._fetch(probe)
                if self._failure_of(probe):
                    host.vouched = 0
                    if circuit.opened_at is None and circuit.served_at < started + EPSILON:
                        self._open(failed, circuit, options)
                    return
                if response is None or probe.latency is None:
                    return
            assert response
            host.vouched = max(host.vouched, 1) if circuit.served_at < started + EPSILON else 0
            self._answered(probe, response, circuit)
            circuit.served_at = self.context.clock.now()
        finally:
            host.users, circuit.check = host.users - 1, None

    def _probe_like(self, worked: Job, host: Host) -> Job:
        request = worked.copy(dont_filter=True)
        for key in ATTEMPT_KEYS:
            request.meta.pop(key, None)
        timeout = max(PROMPTLY, 4 * (worked.latency or 0.0))
        request.meta.update(dont_retry=True, dont_cache=True, download_timeout=timeout)
        # As a scheduled request, it stops waiting when the crawl closes.
        probe = type(worked)(request, worked.origin, host, scheduled=True)
        probe.is_probe, probe.vet, probe.limits = True, worked.vet, list(worked.limits)
        probe.lane = worked.lane._replace(skip=(*worked.lane.skip, self.section), identity=None)
        probe.start_edits()
        return probe

    def _keep_retries(self, job: Job, verdict: Verdict, error: type[Exception] | None) -> None:
        """Makes the page's next attempt free, whether the layer that retries is inside this one or outside."""
        follow_up, verdict.free = job.follow_up, verdict.failures <= MOST_FAILURES
        if verdict.free and (follow_up.cause in (Cause.RETRY, Cause.BLOCK) if follow_up else job.give_up):
            request = job.again()
            request.priority -= DEMOTION
            job.follow_up = (
                replace(follow_up, request=request)
                if follow_up
                else FollowUp(request, Cause.RETRY, 0.0, "outage", error)
            )

    def _check_patience(self, job: Job, circuit: Circuit, options: CircuitBreakerOptions) -> None:
        if circuit.gave_up(options, self.context.clock.now()):
            job.follow_up = None
            raise CircuitOpen(
                f"{job.lane.host} has been failing for more than {options.give_up_after:g} s "
                "(circuit_breaker.give_up_after)"
            )

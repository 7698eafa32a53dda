"""Keeps the pages of a host that is down, and tells an outage from bad URLs."""

import asyncio
import logging
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import replace
from math import inf

from scrapy.http import Response

from foxmw.compat import BodyFileResponse
from foxmw.config.values import written_duration
from foxmw.context import Context, Shared
from foxmw.errors import Blocked, CircuitOpen, StatusError, WaitBudgetExceeded
from foxmw.job import Cause, Diagnosis, Fetcher, FollowUp, Job
from foxmw.layer import Layer
from foxmw.limits import Host, Limits
from foxmw.meta import ATTEMPT_KEYS
from foxmw.middleware.circuit_breaker.circuit import ALL_SERVED, PROMPTLY, Circuit, CircuitBreakerOptions
from foxmw.pacing.backend import EPSILON
from foxmw.pacing.blame import ROUNDING, note_failure
from foxmw.tasks import Tasks

logger = logging.getLogger(__name__)

# Taken from a failed page's priority. The fault may be its URL's, so another page must probe next.
DEMOTION = 1000
# A page's retries stop being free after this many failures, so that every crawl ends.
MAX_FAILURES = 200
# A page that worked is kept for this many hosts. One under SMALL bytes is preferred; one over LARGE is never used.
MAX_HOSTS, SMALL, LARGE = 1000, 256_000, 2_000_000


class CircuitBreaker(Layer[CircuitBreakerOptions]):
    """When a host stops serving, its requests wait and keep their retries, while one at a time probes it.

    To tell an outage from bad URLs, it first asks again for a page that worked.
    """

    section = "circuit_breaker"
    pages_only = True
    switchable = True

    def share(self, shared: Shared) -> None:
        shared.max_outage = lambda host: self.options_at(host).give_up_after

    def open(self, context: Context) -> None:
        super().open(context)
        self._worked: dict[str, Job] = {}
        self._checks = Tasks()

    async def close(self) -> None:
        self._worked.clear()
        await self._checks.cancel()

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
        circuit: Circuit | None = limits.host.state.get(self.section)
        if circuit and (circuit.opened_at is not None or circuit.check):
            circuit.limit(limits, options, self.context.clock.now())

    async def handle(self, job: Job, fetch: Fetcher, options: CircuitBreakerOptions) -> Response:
        state = job.host.state
        circuit: Circuit = state.get(self.section) or state.setdefault(self.section, Circuit())
        try:
            response = await fetch(job)
        except WaitBudgetExceeded:
            self._check_patience(job, circuit, options)
            raise
        except Exception as error:
            if diagnosis := self._failure_of(job):
                await self._failed(job, diagnosis, options, type(error))
            raise
        if (job.diagnosis or job.fault) and (diagnosis := self._failure_of(job)):
            await self._failed(job, diagnosis, options)
        elif job.latency is not None:
            self._answered(job, response, circuit)
        return response

    def _failure_of(self, job: Job) -> Diagnosis | None:
        if not job.diagnosis and isinstance(job.fault, Blocked) and job.latency is not None:
            return note_failure(job, self.context.clock)
        return job.diagnosis

    def _answered(self, job: Job, response: Response, circuit: Circuit) -> None:
        now, worked, name = self.context.clock.now(), self._worked, job.lane.host
        if circuit.opened_at is not None:
            if not circuit.is_probe(job, now):
                return
            circuit.opened_at, circuit.probe_at, circuit.history, job.host.down = None, 0.0, 1, False
            logger.info("%s answers again", job.lane.host)
        if circuit.history != ALL_SERVED:
            circuit.count(failed=False)
        circuit.streak, circuit.failing_since = 0, inf
        if response.status >= 300:
            return
        circuit.served_at = now
        is_in_memory = not isinstance(response, BodyFileResponse)
        if job.request.method == "GET" and is_in_memory and len(response.body) <= (SMALL if name in worked else LARGE):
            worked.pop(name, None)
            worked[name] = job
            if len(worked) > MAX_HOSTS:
                del worked[next(iter(worked))]

    async def _failed(
        self, job: Job, diagnosis: Diagnosis, options: CircuitBreakerOptions, error: type[Exception] | None = None
    ) -> None:
        circuit: Circuit = job.host.state.setdefault(self.section, Circuit())
        now = self.context.clock.now()
        has_page = job.lane.host in self._worked
        if circuit.opened_at is None:
            suspect = circuit.trips(job, diagnosis, options, now)
            # A page is not given up while nothing shows that its host is up.
            suspect |= has_page and job.give_up is not None and self._may_be_outage(job, diagnosis, circuit)
            if suspect and not has_page:
                self._open(job, circuit, options)
        elif suspect := circuit.is_probe(job, now):
            self._open(job, circuit, options)
        if suspect and has_page and circuit.check is None:
            # One page may slip through a rate limit by chance, but hardly two right after a refusal.
            circuit.check = self._checks.spawn(self._check(job, circuit, options, 2 if diagnosis.refused else 1))
        if circuit.check and job.give_up and circuit.opened_at is None:
            await asyncio.wait([circuit.check])
        if circuit.opened_at is not None:
            self._check_patience(job, circuit, options)
            self._keep_retries(job, diagnosis, error)

    def _may_be_outage(self, job: Job, diagnosis: Diagnosis, circuit: Circuit) -> bool:
        """Whether a page that has no retry left may have failed because its host is down."""
        if isinstance(job.fault, Blocked):
            return circuit.served_at <= diagnosis.first_at + ROUNDING
        # A crawl may have no other way on, but a Client's caller can judge one 500 for itself.
        if isinstance(job.fault, StatusError) and job.fault.status == 500 and not self.context.in_crawl:
            return circuit.streak > 1
        return circuit.served_at <= diagnosis.previous_at + ROUNDING

    def _open(self, job: Job, circuit: Circuit, options: CircuitBreakerOptions) -> None:
        if circuit.opened_at is None:
            job.host.down = True
            logger.warning(
                "%s keeps failing. Its requests wait until it is back, for up to %s (circuit_breaker.give_up_after).",
                job.lane.host,
                written_duration(options.give_up_after),
            )
        circuit.open(options, self.context.clock.now())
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
                    host.bad_url_streak = 0
                    if circuit.opened_at is None and circuit.served_at < started + EPSILON:
                        self._open(failed, circuit, options)
                    return
                if response is None or probe.latency is None:
                    return
            assert response
            host.bad_url_streak = max(host.bad_url_streak, 1) if circuit.served_at < started + EPSILON else 0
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

    def _keep_retries(self, job: Job, diagnosis: Diagnosis, error: type[Exception] | None) -> None:
        """Makes the page's next attempt free, whether the layer that retries is inside this one or outside."""
        follow_up, diagnosis.free = job.follow_up, diagnosis.failures <= MAX_FAILURES
        if diagnosis.free and (follow_up.cause in (Cause.RETRY, Cause.BLOCK) if follow_up else job.give_up):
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

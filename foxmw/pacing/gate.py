"""The one place where a request waits for its limits, and where the server's pushback is read."""

import asyncio
from collections.abc import Iterable
from functools import partial
from math import inf
from random import Random

from scrapy import Request
from scrapy.http import Response

from foxmw.clock import Clock
from foxmw.config.schema import Config
from foxmw.errors import ConfigError, GenerationRetired, Interrupted, WaitBudgetExceeded, classify
from foxmw.events import Event, Events
from foxmw.job import Fetcher, Job
from foxmw.limits import Host, Lane, Limits, Terms
from foxmw.meta import IS_ROBOTS, NOT_BEFORE
from foxmw.pacing.backend import Limiter, Outcome, Permit, Wait
from foxmw.pacing.budget import EPSILON
from foxmw.pacing.forecast import Forecast
from foxmw.pacing.learner import learn
from foxmw.pacing.pushback import PUSHBACK_STATUSES, retry_after
from foxmw.pacing.room import WaitingRoom
from foxmw.tasks import Tasks
from foxmw.urls import DomainMap

# At a close, a request that cannot go back to the scheduler may still wait this many seconds.
CLOSING_GRACE = 10.0


class Gate:
    def __init__(self, limiter: Limiter, config: Config, clock: Clock, random: Random, events: Events) -> None:
        self.limiter, self._clock, self._random, self._events = limiter, clock, random, events
        self.forecast = Forecast(limiter, clock)
        self._room = WaitingRoom()
        self.forecast.watchers.append(self._room.wake)
        self._holding = Tasks()
        self._started, self._closed_at = clock.wall(), inf
        self._generation = 0
        self._configure(config)

    def _configure(self, config: Config) -> None:
        self._config, self._domains = config, DomainMap(config.domains)

    async def reconfigure(self, config: Config) -> None:
        """Starts a new generation of limits, on the same history."""
        self._configure(config)
        self._generation += 1
        self._room.wake_all()
        await self.limiter.retire(self._generation - 1)

    def limits(self, lane: Lane, host: Host, terms: Iterable[Terms]) -> Limits:
        """The terms on a request, as they stand now."""
        domain = self._domains.domain_for(lane.host)
        entry = self._domains.entries[domain] if domain else None
        max_hold = (entry or self._config.middleware).retry.max_retry_after
        limits = Limits(lane, host, domain if entry and entry.shared else None, max_hold)
        if lane.scope is not None:
            self._add_scope(limits, lane.scope)
        for add in terms:
            add(limits)
        if (held := host.held_until - self._clock.now()) > 0:
            limits.wait(held, "hold")
        return limits

    def _add_scope(self, limits: Limits, name: str) -> None:
        scopes, key = self._config.limiter.scopes, limits.lane.key
        if name not in scopes:
            raise ConfigError(f"limiter.scopes has no scope {name!r}; it has: {', '.join(scopes) or 'none'}")
        limit = limits.on(f"scope:{name}" if key is None else f"scope:{name}:{key}")
        limit.cap(scopes[name].concurrency)
        limit.pace(scopes[name])
        if limits.max_wait is None:
            limits.max_wait = scopes[name].max_wait

    def delay_of(self, request: Request, limits: Limits) -> float:
        """Seconds until the request's own not-before time."""
        if NOT_BEFORE not in request.meta:
            return 0.0
        set_at, due = request.meta[NOT_BEFORE]
        if set_at is not None and set_at < self._started:
            due = min(due, self._started + limits.max_hold)
        return float(due - self._clock.wall())

    async def wait_until_due(self, job: Job) -> None:
        """Waits out the request's own not-before time. One from the host-aware queue already has."""
        started, outcome = self._clock.now(), None
        try:
            while (delay := self.delay_of(job.request, self.limits(job.lane, job.host, ()))) > EPSILON:
                outcome = "canceled"
                self._time_to_close(job, Wait("", "backoff", delay, delay))
                await self._room.sleep(delay)
                outcome = "acquired"
            del job.request.meta[NOT_BEFORE]
        finally:
            if outcome:
                self._events.about(job, "wait", seconds=self._clock.now() - started, reason=outcome, detail="backoff")

    def check_hold(self, job: Job) -> None:
        """Fails a request whose host is held past its max_wait, which a backoff as long as the hold would hide."""
        max_wait, held = self.limits(job.lane, job.host, job.limits).max_wait, job.host.held_until - self._clock.now()
        if max_wait is not None and held > max_wait + EPSILON:
            self._events.about(job, "wait", reason="budget_exceeded", detail="hold")
            raise _over_budget(job, Wait(job.lane.host, "hold", held, held), max_wait)

    def hold(self, host: Host, seconds: float) -> None:
        """Holds a host: in this process at once, and for other workers as soon as the backend hears."""
        self._hold_here(host, seconds)
        self._holding.spawn(self.limiter.hold(host.name, seconds))

    def _hold_here(self, host: Host, seconds: float) -> None:
        host.held_until = max(host.held_until, self._clock.now() + seconds)
        self._events.emit(Event("retry-after", host.name, seconds=seconds))

    def interrupt(self) -> None:
        """Ends all waits, now and from now on."""
        self._closed_at = min(self._closed_at, self._clock.now())
        self._room.wake_all()

    async def close(self) -> None:
        await asyncio.gather(*self._holding)
        await self.limiter.close()

    def wrap(self, fetch: Fetcher) -> Fetcher:
        now, events = self._clock.now, self._events

        async def gated(job: Job) -> Response:
            limits, permit = await self._admit(job)
            response, started = None, now()
            job.host.in_flight += 1
            try:
                self.forecast.drop_claim(job.original)
                for prepare in job.before_send:
                    prepare(job)
                events.about(job, "attempt", rate=_ceiling(permit))
                response = await fetch(job)
            except BaseException as error:
                events.about(job, "error", seconds=now() - started, reason=classify(error))
                raise
            else:
                events.about(job, "response", status=response.status, seconds=now() - started)
                return response
            finally:
                job.latency = now() - started
                await self._release(job, limits, permit, response)

        return gated

    async def _admit(self, job: Job) -> tuple[Limits, Permit]:
        self.forecast.arrived(job.original)
        limits, answer = await self._ask(job)
        if isinstance(answer, Permit):
            return limits, answer
        arrived = self._clock.now()
        outcome, longest = "canceled", answer
        try:
            while isinstance(answer, Wait):
                longest = max(longest, answer, key=lambda wait: wait.seconds)
                self.forecast.claim(job.original, limits)
                await self._room.wait(job, answer, self._patience(job, limits, answer, arrived))
                limits, answer = await self._ask(job)
            outcome = "acquired"
            return limits, answer
        except WaitBudgetExceeded:
            outcome = "budget_exceeded"
            raise
        finally:
            self._room.leave(job)
            if outcome != "acquired":
                self.forecast.drop_claim(job.original)
            seconds = self._clock.now() - arrived
            self._events.about(job, "wait", seconds=seconds, reason=outcome, detail=longest.term)

    async def _ask(self, job: Job) -> tuple[Limits, Permit | Wait]:
        host = job.host
        while True:
            limits = self.limits(job.lane, host, job.limits)
            if (self._room.waiters or limits.paused_by) and (wait := self._local_wait(job, limits)):
                return limits, wait
            in_flight, held_until, down = host.in_flight, host.held_until, host.down
            try:
                answer = await self.limiter.admit(limits.budgets, self._generation, self._random.random())
            except GenerationRetired:
                continue
            # While a shared backend answers, a place may come free, or the host may be paused.
            if isinstance(answer, Wait):
                if answer.seconds or host.in_flight >= in_flight:
                    return limits, answer
            elif host.held_until > held_until or host.down > down or (limits.single and host.in_flight):
                await self.limiter.release(answer, Outcome())
                self.forecast.changed(limits)
            else:
                return limits, answer

    def _local_wait(self, job: Job, limits: Limits) -> Wait | None:
        """What this process can tell by itself: a pause, or others that came first."""
        ahead = partial(self._room.ahead_of, job)
        wait = self.forecast.wait(limits, ahead)
        # A newcomer may take a spare place, but never the one that a line is waiting for.
        return wait if wait and (limits.pause > EPSILON or limits.single or ahead(wait.budget)) else None

    def _time_to_close(self, job: Job, wait: Wait) -> float:
        """Seconds until a close ends the request's waiting, or an error if the wait would outlast that."""
        patient = not (job.scheduled or job.request.meta.get(IS_ROBOTS))
        left = self._closed_at + (CLOSING_GRACE if patient else 0) - self._clock.now()
        if wait.seconds >= left - EPSILON:
            raise Interrupted(f"Closed while a request to {job.lane.host} waited on {wait.term}")
        return left

    def _patience(self, job: Job, limits: Limits, wait: Wait, arrived: float) -> float:
        """Seconds for which the request may still wait, or an error."""
        to_close = self._time_to_close(job, wait)
        if limits.max_wait is None:
            return to_close
        left = arrived + limits.max_wait - self._clock.now()
        if wait.seconds > left + EPSILON or left <= EPSILON:
            raise _over_budget(job, wait, limits.max_wait)
        return min(left, to_close)

    async def _release(self, job: Job, limits: Limits, permit: Permit, response: Response | None) -> None:
        host, status, hold = job.host, 0 if response is None else response.status, 0.0
        if response is not None and status in PUSHBACK_STATUSES:
            hold = min(retry_after(response, self._clock.wall()), limits.max_hold)
            if hold:
                self._hold_here(host, hold)
        outcome = Outcome(0 < status < 500 and status != 429, status == 429, hold, job.connect_time)
        if outcome.served:
            host.last_served = self._clock.now()
        try:
            tally = await self.limiter.release(permit, outcome)
            if tally and (lesson := learn(permit, outcome, tally)):
                await self.limiter.hold(host.name, 0.0, lesson.pace)
                if (gap := lesson.pace.gap) != tally.pace.gap:
                    self._events.about(job, "rate", rate=1 / gap if gap else 0.0, reason=lesson.reason)
        finally:
            host.in_flight -= 1
            self.forecast.changed(limits)


def _over_budget(job: Job, wait: Wait, max_wait: float) -> WaitBudgetExceeded:
    more = f"{wait.seconds:.3g} s more" if wait.seconds else "longer"
    message = f"A request to {job.lane.host} must wait {more} ({wait.term}), past max_wait of {max_wait:g} s"
    return WaitBudgetExceeded(message, wait.seconds)


def _ceiling(permit: Permit) -> float:
    """The most requests a second that a permit's terms allow, or 0."""
    lowest = 1 / permit.pace.gap if permit.pace.gap else inf
    for limit in permit.limits:
        lowest = min(lowest, limit.ceiling or inf)
    return lowest if lowest < inf else 0.0

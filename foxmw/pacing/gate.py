"""The one place where a request waits for its limits, and where the server's pushback is read."""

import asyncio
from collections.abc import Iterable
from functools import partial
from math import inf

from scrapy import Request
from scrapy.http import Response

from foxmw.context import Context
from foxmw.errors import ConfigError, GenerationRetired, Interrupted, WaitBudgetExceeded, classify
from foxmw.events import Event
from foxmw.job import Fetcher, Job
from foxmw.limits import Host, Lane, Limits, Terms
from foxmw.meta import IS_ROBOTS, NOT_BEFORE
from foxmw.pacing.backend import EPSILON, Limiter, Outcome, Permit, Wait
from foxmw.pacing.learner import learn
from foxmw.pacing.long_waits import HOLD_CAP, LongWaits
from foxmw.pacing.pushback import PUSHBACK_STATUSES, retry_after
from foxmw.pacing.waiting import Reservations, Waiters
from foxmw.tasks import Tasks
from foxmw.transport.errors import StaleConnection

# Waits on these terms end by themselves at the host's usual pace, so an orderly close sits them out.
ROUTINE_TERMS = frozenset({"concurrency", "rate", "delay", "learned", "autothrottle"})
# For any other wait, an orderly close allows this many seconds in which the host serves nothing.
CLOSING_GRACE = 30.0
# Each resend uses up a dead connection, and a pool seldom holds more.
MOST_RESENDS = 16


class Gate:
    def __init__(self, limiter: Limiter, context: Context) -> None:
        self.limiter, self._context, clock = limiter, context, context.clock
        self._clock, self._random, self._events = clock, context.random, context.events
        self.reservations, self.long_waits = Reservations(limiter, clock), LongWaits(clock)
        self.terms: list[Terms] = []
        """Applied to every request, before its own."""
        self._waiters = Waiters()
        self.reservations.watchers.append(self._waiters.by_budget.wake)
        self._holding = Tasks()
        self._started, self._closing_since, self._interrupted = clock.wall(), inf, False
        self._generation = 0

    async def reconfigure(self) -> None:
        """Applies edited limits, also to requests that already wait. Counters are not reset."""
        self._generation += 1
        self._waiters.wake_all()
        await self.limiter.retire(self._generation - 1)

    def limits(self, lane: Lane, host: Host, terms: Iterable[Terms]) -> Limits:
        """The terms on a request, as they stand now."""
        context = self._context
        domain = context.config.by_domain.domain_for(lane.host)
        is_shared = domain and context.config.domains[domain].shared
        limits = Limits(lane, host, domain if is_shared else None, context.retry_rules(lane.host).max_retry_after)
        if lane.scope is not None:
            self._add_scope(limits, lane.scope)
        for add in (*self.terms, *terms):
            add(limits)
        for limit in limits.budgets:
            for requests, window in limit.more_quotas:
                limits.on(f"quota:{window:g}:{limit.budget}").ration(requests, window)
        if (held := host.held_until - self._clock.now()) > 0:
            limits.wait(held, "hold")
        return limits

    def _add_scope(self, limits: Limits, name: str) -> None:
        scopes, key = self._context.config.limiter.scopes, limits.lane.key
        if name not in scopes:
            raise ConfigError(f"limiter.scopes has no scope {name!r}; it has: {', '.join(scopes) or 'none'}")
        limit = limits.on(f"scope:{name}" if key is None else f"scope:{name}:{key}")
        limit.cap(scopes[name].concurrency)
        limit.pace(scopes[name])
        if limits.max_wait is None:
            limits.max_wait = scopes[name].max_wait

    def delay_of(self, request: Request, limits: Limits) -> float:
        """Seconds until the request's own not-before time. Ask once, and time the wait on a steady clock."""
        if NOT_BEFORE not in request.meta:
            return 0.0
        (set_at, due), now = request.meta[NOT_BEFORE], self._clock.wall()
        if set_at is None:
            return float(due - now)
        if set_at < self._started:
            due = min(due, self._started + limits.max_hold)
        # The wall clock may have stepped back since, or be that of another machine.
        return float(due - max(now, set_at))

    async def wait_until_due(self, job: Job) -> None:
        """Waits until the request's own not-before time. One from the host-aware queue already has."""
        started, outcome = self._clock.now(), "canceled"
        due = started + self.delay_of(job.request, self.limits(job.lane, job.host, ()))
        try:
            while (left := due - self._clock.now()) > EPSILON:
                wait = Wait("", "backoff", left, left)
                await self._waiters.wait(job, wait, min(left, self._time_to_close(job, wait)))
            outcome = "acquired"
            del job.request.meta[NOT_BEFORE]
        finally:
            self._waiters.leave(job)
            if due > started + EPSILON:
                self._events.about(job, "wait", seconds=self._clock.now() - started, reason=outcome, detail="backoff")

    def check_hold(self, job: Job) -> None:
        """Fails a request whose host is held past its max_wait, which a backoff as long as the hold would hide."""
        max_wait, held = self.limits(job.lane, job.host, job.limits).max_wait, job.host.held_until - self._clock.now()
        if max_wait is not None and held > max_wait + EPSILON:
            self._events.about(job, "wait", reason="budget_exceeded", detail="hold")
            raise _over_budget(job, Wait(job.lane.host, "hold", held, held), max_wait)

    def hold(self, host: Host, seconds: float, set_by: str = "retry.hold") -> None:
        """Holds a host: in this process at once, and for other workers as soon as the backend hears."""
        self._hold_here(host, seconds, set_by)
        self._holding.spawn(self.limiter.hold(host.name, seconds))

    def _hold_here(self, host: Host, seconds: float, set_by: str) -> None:
        if (until := self._clock.now() + seconds) > host.held_until:
            host.held_until, host.held_by = until, set_by
            self.long_waits.log(host, "hold", seconds)
        self._events.emit(Event("retry-after", host.name, seconds=seconds))

    def drain(self) -> None:
        """Begins an orderly close: scheduled requests stop waiting, and others, such as an item's files, go on."""
        self._closing_since = min(self._closing_since, self._clock.now())
        self._waiters.wake_all()

    def interrupt(self) -> None:
        """Ends all waits, now and from now on."""
        self._interrupted = True
        self.drain()

    async def close(self) -> None:
        await asyncio.gather(*self._holding)
        await self.limiter.close()

    def wrap(self, fetch: Fetcher) -> Fetcher:
        now, events = self._clock.now, self._events

        async def gated(job: Job, resends: int = MOST_RESENDS) -> Response:
            limits, permit = await self._admit(job)
            response, started = None, now()
            job.host.in_flight += 1
            try:
                self.reservations.release(job.original)
                for prepare in job.before_send:
                    prepare(job)
                events.about(job, "attempt", rate=_ceiling(permit))
                response = await fetch(job)
            except BaseException as error:
                events.about(job, "error", seconds=now() - started, reason=classify(error))
                if not (resends and isinstance(error, StaleConnection)):
                    raise
            else:
                events.about(job, "response", status=response.status, seconds=now() - started)
                return response
            finally:
                job.latency = now() - started
                await self._release(job, limits, permit, response)
            # The server had closed an idle connection. That is nobody's failure, so no middleware hears of it.
            return await gated(job, resends - 1)

        return gated

    async def _admit(self, job: Job) -> tuple[Limits, Permit]:
        self.reservations.arrive(job.original)
        limits, answer = await self._ask(job)
        if isinstance(answer, Permit):
            return limits, answer
        arrived = self._clock.now()
        outcome, longest = "canceled", answer
        try:
            while isinstance(answer, Wait):
                longest = max(longest, answer, key=lambda wait: wait.seconds)
                timeout = self._patience(job, limits, answer, arrived)
                self.long_waits.log(job.host, answer.term, answer.seconds)
                self.reservations.reserve(job.original, limits)
                await self._waiters.wait(job, answer, timeout)
                limits, answer = await self._ask(job)
            outcome = "acquired"
            return limits, answer
        except WaitBudgetExceeded:
            outcome = "budget_exceeded"
            raise
        finally:
            self._waiters.leave(job)
            if outcome != "acquired":
                self.reservations.release(job.original)
            seconds = self._clock.now() - arrived
            self._events.about(job, "wait", seconds=seconds, reason=outcome, detail=longest.term)

    async def _ask(self, job: Job) -> tuple[Limits, Permit | Wait]:
        host = job.host
        while True:
            limits = self.limits(job.lane, host, job.limits)
            if (self._waiters.jobs or limits.paused_by) and (wait := self._local_wait(job, limits)):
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
                self.reservations.changed(limits)
            else:
                return limits, answer

    def _local_wait(self, job: Job, limits: Limits) -> Wait | None:
        """A wait that needs no call to the backend: a pause, or jobs that came first."""
        ahead = partial(self._waiters.ahead_of, job)
        wait = self.reservations.expected_wait(limits, ahead)
        # A newcomer may take a spare place, but never one that others are waiting for.
        return wait if wait and (limits.pause > EPSILON or limits.single or ahead(wait.budget)) else None

    def _time_to_close(self, job: Job, wait: Wait) -> float:
        """Seconds until a close cuts the request off. Raises if the wait would outlast that."""
        if self._closing_since == inf:
            return inf
        left = 0.0
        if not (self._interrupted or job.scheduled):
            if wait.term in ROUTINE_TERMS:
                return inf
            if not job.request.meta.get(IS_ROBOTS):
                left = max(self._closing_since, job.host.last_served) + CLOSING_GRACE - self._clock.now()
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
                self._hold_here(host, hold, HOLD_CAP)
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
            self.reservations.changed(limits)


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

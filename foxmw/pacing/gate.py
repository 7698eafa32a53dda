"""The one place where a request waits for its limits."""

import asyncio
from collections.abc import Iterable
from functools import partial
from math import inf

from scrapy import Request
from scrapy.http import Response

from foxmw.context import Context
from foxmw.errors import GenerationRetired, WaitBudgetExceeded, classify
from foxmw.job import Fetcher, Job, header_names, identity_of
from foxmw.limits import Host, Identity, IdleMap, Lane, Limit, Limits, Pause, Terms
from foxmw.meta import FAILURES, NOT_BEFORE
from foxmw.pacing.backend import EPSILON, Limiter, Outcome, Permit, Wait
from foxmw.pacing.deadlines import Deadlines, past_max_wait
from foxmw.pacing.feedback import Feedback
from foxmw.pacing.identities import Identities, reroute, with_resource
from foxmw.pacing.long_waits import NO_WAIT, LongWaits
from foxmw.pacing.quotas import add_quotas, add_scope
from foxmw.pacing.waiting import Reservations, Stopwatch, Waiters
from foxmw.transport.errors import StaleConnection

# Each resend uses up a dead connection, and a pool seldom holds more.
MAX_RESENDS = 16
# Seconds after which a waiting request chooses again among the identities on offer.
CHOOSE_AGAIN = 1.0


class Gate:
    def __init__(self, limiter: Limiter, context: Context) -> None:
        self.limiter, self._context, clock = limiter, context, context.clock
        self._clock, self._random, self._events = clock, context.random, context.events
        self.reservations, self.long_waits = Reservations(limiter, clock), LongWaits(context)
        self.hosts = IdleMap(Host, clock)
        self.identities = Identities(self.hosts, limiter, clock)
        self.terms: list[Terms] = []
        """Applied to every request, before its own."""
        self._waiters = Waiters()
        self.reservations.watchers.append(self._waiters.by_budget.wake_for)
        self._deadlines, self._feedback = Deadlines(clock), Feedback(limiter, context, self.identities, self.long_waits)
        self.hold = self._feedback.hold
        self._started, self._generation = clock.wall(), 0

    async def reconfigure(self) -> None:
        """Applies edited limits, also to requests that already wait. Counters are not reset."""
        self._generation += 1
        self.long_waits.latest = NO_WAIT
        self._waiters.wake_all()
        await self.limiter.retire(self._generation - 1)

    def limits(self, lane: Lane, host: Host, terms: Iterable[Terms]) -> Limits:
        """The terms on a request, as they stand now."""
        context = self._context
        domain = context.config.by_domain.domain_for(lane.host)
        entry = context.config.domains[domain] if domain else None
        is_shared = entry and entry.shared
        limits = Limits(lane, host, domain if is_shared else None, context.retry_rules(lane.host).max_retry_after)
        if lane.scope is not None:
            add_scope(limits, lane.scope, context.config.limiter.scopes)
        for add in (*self.terms, *terms):
            add(limits)
        if host.before_slots:
            limits.carry_over(host.before_slots, self._clock.now())
        for limit in limits.budgets:
            if limit.more_quotas:
                add_quotas(limits, limit, self._clock.wall())
        if lane.identity or limits.proxies or limits.credentials:
            self.identities.choose(limits)
        if (held := self._held_for(limits)) > 0:
            limits.wait(held, "hold")
        if entry and entry.paused:
            limits.wait(inf, "paused")
            limits.max_wait = None
        return limits

    def pause_of(self, like: Limits, identity: Identity, terms: Terms | None) -> Pause:
        """What one identity at a host waits for, apart from the host's own limits."""
        limits = Limits(like.lane, like.host, None, like.max_hold)
        sender = self.identities.sender(like.host, identity)
        limits.budgets = [Limit(sender.name)]
        if terms:
            terms(limits)
            for limit in limits.budgets:
                add_quotas(limits, limit, self._clock.wall())
        wait = self.reservations.expected_wait(limits, lambda budget: 0)
        if (held := sender.held_until - self._clock.now()) > (wait.seconds if wait else EPSILON):
            return Pause(held, "hold")
        return Pause(wait.seconds, wait.term) if wait else Pause()

    def _held_for(self, limits: Limits) -> float:
        return max(limits.host.held_until, limits.sender.held_until) - self._clock.now()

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
                await self._waiters.wait(job, wait, min(left, self._deadlines.time_left(job, wait)))
            outcome = "acquired"
            job.request.meta.pop(NOT_BEFORE, None)
        finally:
            self._waiters.leave(job)
            if due > started + EPSILON:
                self._events.about(job, "wait", seconds=self._clock.now() - started, reason=outcome, detail="backoff")

    def check_hold(self, job: Job) -> None:
        """Fails a request whose host is held past its max_wait, which a backoff as long as the hold would hide."""
        limits = self.limits(job.lane, job.host, job.limits)
        max_wait, held = limits.max_wait, self._held_for(limits)
        if max_wait is not None and held > max_wait + EPSILON:
            self._events.about(job, "wait", reason="budget_exceeded", detail="hold")
            raise past_max_wait(job, Wait(job.lane.host, "hold", held, held), max_wait)

    def drain(self, *, interrupt: bool = False) -> None:
        """Begins an orderly close: scheduled requests stop waiting, and others, such as an item's files, go on."""
        self._deadlines.begin_close(interrupt=interrupt)
        self._waiters.wake_all()

    def interrupt(self) -> None:
        """Ends all waits, now and from now on."""
        self.drain(interrupt=True)

    async def close(self) -> None:
        await self._feedback.close()
        await self.limiter.close()

    def wrap(self, fetch: Fetcher) -> Fetcher:
        now, events = self._clock.now, self._events

        async def gated(job: Job, resends: int = MAX_RESENDS) -> Response:
            limits, permit = await self._admit(job)
            result: Response | BaseException
            job.host.last_sent = started = now()
            job.host.in_flight += 1
            had_slots = job.host.before_slots
            job.identity, job.sender = limits.identity, limits.sender
            try:
                self.reservations.release(job.original)
                for prepare in job.before_send:
                    prepare(job)
                events.about(job, "attempt", rate=_ceiling(permit))
                result = response = await fetch(job)
            except BaseException as error:
                result = error
                events.about(job, "error", seconds=now() - started, reason=classify(error))
                if not (resends and isinstance(error, StaleConnection)):
                    raise
            else:
                events.about(job, "response", status=response.status, seconds=now() - started)
                return response
            finally:
                job.latency = now() - started
                if job.host.before_slots and not had_slots:
                    job.host.before_slots.in_flight -= 1
                if job.after_send:
                    undo, job.after_send = job.after_send, ()
                    for each in undo:
                        each()
                await self._release(job, limits, permit, result)
                del result  # An error's traceback holds this frame.
            # The server had closed an idle connection. That is nobody's failure, so no middleware hears of it.
            return await gated(job, resends - 1)

        return gated

    async def _admit(self, job: Job) -> tuple[Limits, Permit]:
        self.reservations.arrive(job.original)
        # Only now is the identity known, since a middleware may have set a proxy or a key.
        if identity := identity_of(job.request):
            self.identities.note(job.host, identity, late=identity != job.identity)
            job.lane = job.lane._replace(identity=identity)
        if job.host.resources:
            job.lane = job.lane._replace(identity=with_resource(identity, job.host, job.request))
        limits, answer = await self._ask(job)
        if isinstance(answer, Permit):
            return limits, answer
        arrived, outcome, stopwatch = self._clock.now(), "canceled", Stopwatch()
        try:
            while isinstance(answer, Wait):
                stopwatch.switch(answer.term, self._clock.now())
                timeout = self._deadlines.time_left(job, answer, limits.max_wait, arrived)
                self.long_waits.log(limits.sender, answer.term, answer.seconds)
                if self.identities.binds_one(limits, answer):
                    # The host's places are left to its other identities.
                    self.reservations.release(job.original)
                    reroute(job)
                else:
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
            seconds, term = stopwatch.stop(self._clock.now())
            self._events.about(job, "wait", seconds=seconds, reason=outcome, detail=term)

    async def _ask(self, job: Job) -> tuple[Limits, Permit | Wait]:
        host = job.host
        while True:
            limits = self.limits(job.lane, host, job.limits)
            if (self._waiters.jobs or limits.paused_by) and (wait := self._local_wait(job, limits)):
                return limits, wait
            in_flight, down = host.in_flight, host.down
            try:
                answer = await self.limiter.admit(limits.budgets, self._generation, self._random.random())
            except GenerationRetired:
                continue
            except asyncio.CancelledError:
                # A shared backend may have booked a place and given it back, and others may be waiting for that.
                self.reservations.changed(limits)
                raise
            # While a shared backend answers, a place may come free, or the host may be paused.
            if isinstance(answer, Wait):
                if answer.seconds or host.in_flight >= in_flight:
                    ends = {limit.budget: limit.ends_in for limit in limits.budgets}
                    if limits.proxies or limits.credentials:
                        # Another worker may have used this identity up, and the next choice will know.
                        answer = answer._replace(ask_in=min(answer.ask_in, CHOOSE_AGAIN))
                    return limits, answer.at_most(ends.get(answer.budget, inf))
            elif self._held_for(limits) > EPSILON or host.down > down or (limits.one_at_a_time and host.in_flight):
                await self.limiter.release(answer, Outcome())
                self.reservations.changed(limits)
            else:
                return limits, answer

    def _local_wait(self, job: Job, limits: Limits) -> Wait | None:
        """A wait that needs no call to the backend: a pause, or jobs that came first."""
        ahead = partial(self._waiters.ahead_of, job)
        wait = self.reservations.expected_wait(limits, ahead)
        # A newcomer may take a spare place, but never one that others are waiting for.
        return wait if wait and (limits.pause > EPSILON or limits.one_at_a_time or ahead(wait.budget)) else None

    async def _release(self, job: Job, limits: Limits, permit: Permit, result: Response | BaseException) -> None:
        try:
            if limits.identity or permit.pace.version or not _is_plain(result):
                await self._feedback.release(job, limits, permit, result)
            else:
                if not job.is_probe:
                    limits.note_served(self._clock.now(), job.original.meta.get(FAILURES, (0,))[0])
                await self.limiter.release(permit, Outcome(True, False, 0.0, job.connect_time))
        finally:
            job.host.in_flight -= 1
            self.reservations.changed(limits)


def _is_plain(result: Response | BaseException) -> bool:
    """Whether it is a page with no header that could publish a budget."""
    return isinstance(result, Response) and result.status < 400 and b"limit" not in header_names(result.headers)


def _ceiling(permit: Permit) -> float:
    """The most requests a second that a permit's terms allow, or 0."""
    lowest = 1 / permit.pace.gap if permit.pace.gap else inf
    for limit in permit.limits:
        lowest = min(lowest, limit.ceiling or inf)
    return lowest if lowest < inf else 0.0

"""One attempt through a proxy or with a key: which it takes, and who is to blame if it fails.

A refusal may be the fault of the member, the URL or the host. So the request goes again through another member,
and the first rests only if that one is served. Bad URLs therefore never empty a pool.
"""

import logging
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import Generic, NoReturn

from scrapy.http import Response

from foxmw.errors import Postponed
from foxmw.job import Cause, Fetcher, FollowUp, Job
from foxmw.limits import Limits, Pause
from foxmw.meta import FOR_AUTH, TRIED
from foxmw.middleware.pool.pool import Pool
from foxmw.middleware.pool.rotation import HostMember, M, MemberHealth

logger = logging.getLogger(__name__)

# A page that keeps being refused is tried through at most this many members, before its ordinary retries.
MAX_TRIED = 10


@dataclass(unsafe_hash=True)
class Attempt(Generic[M]):
    """Calling it adds the job's limits. Jobs whose attempts are equal wait as one group, so `job` is not compared."""

    pool: Pool[M]
    job: Job = field(compare=False)
    session_key: Hashable = None
    """Requests of one session, such as a cookie jar, keep one member."""
    tried: tuple[str, ...] = ()
    """The members through which the page has failed."""
    tried_enough: bool = False
    """Whether the page has failed through enough members to show that they are not to blame."""
    sent: bool = field(default=False, compare=False)

    async def fetch(self, fetch: Fetcher) -> Response:
        job = self.job
        tried, self.tried_enough = job.original.meta.get(TRIED, {}).get(self.pool.section, ((), False))
        self.tried = tuple(tried)
        job.limits.append(self)
        job.before_send.append(self.before_send)
        try:
            return await fetch(job)
        finally:
            job.limits.remove(self)
            job.before_send.clear()  # They refer to the job, and the cycle would keep it alive.

    def __call__(self, limits: Limits) -> None:
        """The gate calls this before each decision, so the member is chosen as late as can be."""
        self.rotation = self.pool.rotation(limits)
        self.entry, self.pause = self._choose(limits)
        self.pool.add_terms(limits, self.entry, self.pause)

    def _choose(self, limits: Limits) -> tuple[HostMember[M], Pause]:
        pool, rotation, avoid = self.pool, self.rotation, () if self.tried_enough else self.tried
        kept, unhealthy = pool.by_session.get(self.session_key), ("hold", pool.section)
        has_failed_page = kept is not None and kept.name in avoid
        if kept and not has_failed_page and pool.pause_of(limits, rotation.entry(kept)).term not in unhealthy:
            return rotation.entry(kept), Pause()
        # The member that served last is known to work, so it best shows whether the URL does.
        entry, pause = rotation.last_served if avoid or self.job.is_probe else None, Pause()
        if entry is None or entry.member.name in avoid or pool.pause_of(limits, entry).seconds:
            entry, pause = pool.choose(limits, avoid)
        if self.session_key is not None and not has_failed_page and pause.term not in unhealthy:
            pool.by_session[self.session_key] = entry.member
            rotation.use(entry)
        return entry, pause

    def before_send(self, job: Job) -> None:
        """A subclass also puts the member's secret on the request."""
        self.sent, self.entry.identity = True, job.identity
        self._count_in_flight(1)
        job.after_send += (partial(self._count_in_flight, -1),)
        self.rotation.use(self.entry)

    def _count_in_flight(self, change: int) -> None:
        self.entry.health.in_flight += change
        self.entry.member.health.in_flight += change
        self.rotation.mark_ready(self.entry)

    def served(self) -> None:
        self.report("served")
        if self.entry.health.rest or self.entry.member.health.rest:
            logger.info("%s works again", self.entry.member.label)
        for health, resting in self._health_records(at_any_host=True):
            health.served()
            resting.discard(health)
        self.rotation.last_served, self.pool.down_since = self.entry, inf
        if self.tried:
            self._blame_those_tried()

    def _blame_those_tried(self) -> None:
        pool = self.pool
        self._note_tried((), tried_enough=False)
        if (kept := pool.by_session.get(self.session_key)) and kept.name in self.tried:
            pool.by_session[self.session_key] = self.entry.member
        for other in filter(None, map(self.rotation.entries.get, self.tried)):
            if other.member.health.is_failing:
                pool.rest(other.member, f"requests fail through it ({other.member.health.cause}), not through others")
            elif other.health.is_failing:
                why = f"{self.job.lane.host} refuses it ({other.health.cause}), and serves others"
                pool.log_rest(other.member, other.health, why)
                other.health.send_to_rest(pool.now(), self.rotation.resting)

    def failed(self, cause: object, *, at_any_host: bool = False) -> bool:
        """Counts a failure that may be the member's fault. Returns whether another member should be tried."""
        entry, job, now, name = self.entry, self.job, self.pool.now(), self.entry.member.name
        self.report("failed" if at_any_host else "refused")
        is_proven = entry is self.rotation.last_served or (entry.health.has_served and not entry.health.failures)
        # One that has served and now meets a rate limit is not failing. The gate slows it down.
        if not (entry.health.has_served and job.diagnosis and job.diagnosis.refused):
            for health, resting in self._health_records(at_any_host=at_any_host):
                health.failed(now, job.latency or 0.0, cause)
                if health.rest:
                    health.send_to_rest(now, resting)
        tried = tuple(dict.fromkeys([*self.tried, name]))[-MAX_TRIED:]
        enough = name in self.tried or len(tried) >= min(len(self.pool.members), MAX_TRIED)
        tried_enough = self.tried_enough or enough or (is_proven and len(tried) > 1)
        self._note_tried(tried, tried_enough=tried_enough)
        return not (tried_enough or job.is_probe or job.host.down)

    def _health_records(self, *, at_any_host: bool) -> list[tuple[MemberHealth, set[MemberHealth]]]:
        """The member's health at this host and perhaps at any, each with the set of those that rest there."""
        here, anywhere = (self.entry.health, self.rotation.resting), (self.entry.member.health, self.pool.resting)
        return [here, anywhere] if at_any_host else [here]

    def _note_tried(self, tried: tuple[str, ...], *, tried_enough: bool) -> None:
        meta = self.job.original.meta
        by_pool = {**meta.pop(TRIED, {}), self.pool.section: (tried, tried_enough)}
        if by_pool := {section: each for section, each in by_pool.items() if each[0]}:
            meta[TRIED] = by_pool

    def report(self, outcome: str) -> None:
        job, label = self.job, self.entry.member.label
        self.pool.context.events.about(job, "identity", seconds=job.latency or 0.0, reason=outcome, detail=label)

    def may_resend(self, status: int = 0) -> bool:
        """Whether a request that was sent may go again at once, by the project's wishes and without harm."""
        job, policy = self.job, self.pool.context.retry_policy(self.job.lane.host)
        if job.is_robots or FOR_AUTH in job.request.meta:
            return True
        # Files and other unscheduled requests take any status, though nothing handles it.
        is_handled = job.scheduled and status not in (0, 200, 407) and policy.spider_handles(job.request, status)
        return not is_handled and policy.may_repeat(job.request, status)

    def resend(self) -> NoReturn:
        """Ends the attempt, and has the request go again at no cost in retries. No outer layer sees the answer."""
        request = self.job.again()
        # It goes ahead of other requests, since its outcome shows who is to blame, and a new session soon expires.
        request.priority += 1
        self.job.follow_up = FollowUp(request, Cause.WAIT, error=Postponed)
        raise Postponed

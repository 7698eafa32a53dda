"""Spreads requests over proxies or keys, and routes round those that fail.

A refusal may be the fault of the member, the URL or the host. So the request goes again through another member,
and the first rests only if that one is served. Bad URLs therefore never empty a pool.
"""

import logging
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from itertools import count
from math import inf
from typing import Any, Generic, NoReturn

from scrapy.http import Response

from foxmw.config.schema import Scope
from foxmw.context import Context
from foxmw.errors import Postponed
from foxmw.job import Cause, FollowUp, Job
from foxmw.limits import Host, Identity, Limits, Pause
from foxmw.meta import FOR_AUTH, IS_ROBOTS, TRIED
from foxmw.middleware.rotation import POLL, Entry, Health, M, Rotation
from foxmw.pacing.backend import EPSILON

logger = logging.getLogger(__name__)

# A page that keeps being refused is tried through at most this many members, before its ordinary retries.
MOST_TRIED = 10
# Only so many rests are logged as warnings, since a long list may be mostly dead.
MOST_WARNINGS = 10
# Its multiples spread evenly, so hosts begin at different members.
GOLDEN_RATIO = 0.618034


@dataclass(unsafe_hash=True)
class Attempt(Generic[M]):
    """A job's part in a pool. It is also the job's terms, and jobs with equal terms wait as one group."""

    pool: "Pool[M]"
    session: Hashable
    tried: tuple[str, ...]
    """The members through which the page has failed."""
    settled: bool
    """Whether the page has failed through enough members to show that they are not to blame."""
    job: Job = field(compare=False)
    rotation: Rotation[M] = field(init=False, compare=False)
    entry: Entry[M] = field(init=False, compare=False)
    sent: bool = field(default=False, compare=False)

    def __call__(self, limits: Limits) -> None:
        self.pool.at_gate(self, limits)


class Pool(Generic[M]):
    """A subclass says what a member adds to a request's identity and to the request itself."""

    section: str

    def __init__(self, members: Sequence[M], each: Scope | None, context: Context) -> None:
        """`each` holds the user's limits for one member."""
        self.members, self._each, self.context, self._now = members, each, context, context.clock.now
        self.in_flight = 0
        self.down_since = inf
        """Since when no member works."""
        self._down: set[Health] = set()
        self.sessions: dict[Hashable, M] = {}
        """The member that each session keeps."""
        self.by_name = {member.name: member for member in members}
        self._hosts, self._warnings = count(), count()

    def identity(self, member: M, limits: Limits) -> Identity:
        raise NotImplementedError

    def budget(self, member: M, host: Host) -> str:
        """The budget of a member's own limits."""
        raise NotImplementedError

    def at_gate(self, attempt: Attempt[M], limits: Limits) -> None:
        """Calls `choose`, and offers the result to the gate."""
        raise NotImplementedError

    def applies_to(self, job: Job) -> bool:
        return True

    def put_on(self, attempt: Attempt[M]) -> None:
        raise NotImplementedError

    def begin(self, job: Job, session: Hashable = None) -> Attempt[M]:
        """Requests with one `session` keep one member. The caller must call `end`."""
        tried, settled = job.original.meta.get(TRIED, {}).get(self.section, ((), False))
        attempt = Attempt(self, session, tuple(tried), settled, job)
        job.limits.append(attempt)
        job.before_send.append(partial(self._send, attempt))
        return attempt

    def end(self, attempt: Attempt[M]) -> None:
        attempt.job.limits.remove(attempt)
        attempt.job.before_send.clear()  # They refer to the job, and the cycle would keep it alive.

    def _send(self, attempt: Attempt[M], job: Job) -> None:
        if not self.applies_to(job):
            return
        attempt.sent, attempt.entry.identity = True, job.identity
        self._count(attempt, 1)
        job.after_send += (partial(self._count, attempt, -1),)
        attempt.rotation.use(attempt.entry)
        self.put_on(attempt)

    def _count(self, attempt: Attempt[M], change: int) -> None:
        self.in_flight += change
        attempt.entry.health.in_flight += change
        attempt.entry.member.health.in_flight += change
        attempt.rotation.review(attempt.entry)

    def choose(self, limits: Limits, attempt: Attempt[M] | None = None) -> tuple[M, Pause]:
        """Adds the limits of the member whose turn it is. The queue asks too, with no attempt."""
        rotations = limits.host.state.setdefault(self.section, {})
        # A proxy may be held for one key and free for another.
        if (key := (self, *limits.credentials)) not in rotations:
            rotations[key] = Rotation(self.members, int(next(self._hosts) * GOLDEN_RATIO % 1 * len(self.members)))
        rotation: Rotation[M] = rotations[key]
        if attempt is None:
            entry, pause = rotation.choose(self._now(), partial(self.pause_of, limits), ())
        else:
            attempt.rotation = rotation
            entry, pause = self._choose_for(attempt, limits)
            attempt.entry = entry
        if pause.seconds:
            limits.wait(pause.seconds, pause.term)
        self._limit(entry.member, limits)
        return entry.member, pause

    def _choose_for(self, attempt: Attempt[M], limits: Limits) -> tuple[Entry[M], Pause]:
        rotation, avoid = attempt.rotation, () if attempt.settled else attempt.tried
        kept = self.sessions.get(attempt.session)
        may_stay = kept is not None and kept.name not in avoid
        if kept and may_stay and self.pause_of(limits, rotation.entry(kept)).term not in ("hold", self.section):
            return rotation.entry(kept), Pause()
        # The member that served last is the best witness of whether the URL works.
        entry, pause = rotation.last_served if avoid or attempt.job.is_probe else None, Pause()
        if entry is None or entry.member.name in avoid or self.pause_of(limits, entry).seconds:
            entry, pause = rotation.choose(self._now(), partial(self.pause_of, limits), avoid)
        is_usable = pause.term not in ("hold", self.section)
        if attempt.session is not None and (kept is None or may_stay) and is_usable:
            self.sessions[attempt.session] = entry.member
            rotation.use(entry)
        return entry, pause

    def pause_of(self, limits: Limits, entry: Entry[M]) -> Pause:
        now, member = self._now(), entry.member
        if (rest := max(entry.health.wait(now), member.health.wait(now))) > EPSILON:
            return Pause(rest, self.section)
        pause = self.context.pause_of(limits, self.identity(member, limits), partial(self._limit, member))
        return Pause(POLL, pause.term) if pause.term and pause.seconds <= EPSILON else pause

    def _limit(self, member: M, limits: Limits) -> None:
        if each := self._each:
            limit = limits.on(self.budget(member, limits.host))
            limit.cap(each.concurrency)
            limit.pace(each)
            if limits.max_wait is None:
                limits.max_wait = each.max_wait

    def served(self, attempt: Attempt[M]) -> None:
        """The page was served, so the members that failed it are to blame."""
        entry, job = attempt.entry, attempt.job
        self.report(attempt, "served")
        if entry.health.rest or entry.member.health.rest:
            logger.info("%s works again", entry.member.label)
        for health, resting in self._healths(attempt):
            health.served()
            resting.discard(health)
        attempt.rotation.last_served, self.down_since = entry, inf
        if not attempt.tried:
            return
        self._note(job, (), settled=False)
        if (kept := self.sessions.get(attempt.session)) and kept.name in attempt.tried:
            self.sessions[attempt.session] = entry.member
        for other in filter(None, map(attempt.rotation.entries.get, attempt.tried)):
            if _is_failing(other.member.health):
                self.rest(other.member, f"requests fail through it ({other.member.health.how}), not through others")
            elif _is_failing(other.health):
                why = f"{job.lane.host} refuses it ({other.health.how}), and serves others"
                self._log_rest(other.member, other.health, why)
                other.health.send_to_rest(self._now(), attempt.rotation.resting)

    def _healths(self, attempt: Attempt[M]) -> list[tuple[Health, set[Health]]]:
        """The member's health at this host and at any, each with the set of those that rest."""
        return [(attempt.entry.health, attempt.rotation.resting), (attempt.entry.member.health, self._down)]

    def failed(self, attempt: Attempt[M], how: object, *, at_any_host: bool = False) -> bool:
        """Counts a failure that may be the member's fault. Returns whether another member should be tried."""
        entry, job, now = attempt.entry, attempt.job, self._now()
        self.report(attempt, "failed" if at_any_host else "refused")
        is_witness = entry is attempt.rotation.last_served or (entry.health.has_served and not entry.health.failures)
        # One that has served and now meets a rate limit is not failing. The gate slows it down.
        is_paced = entry.health.has_served and job.verdict is not None and job.verdict.refused
        for health, resting in () if is_paced else self._healths(attempt)[: 1 + at_any_host]:
            health.failed(now, job.latency or 0.0, how)
            if health.rest:
                health.send_to_rest(now, resting)
        name = entry.member.name
        tried = tuple(dict.fromkeys([*attempt.tried, name]))[-MOST_TRIED:]
        enough = name in attempt.tried or len(tried) >= min(len(self.members), MOST_TRIED)
        settled = attempt.settled or enough or (is_witness and len(tried) > 1)
        self._note(job, tried, settled=settled)
        return not (settled or job.is_probe or job.host.down)

    def unreachable(self, attempt: Attempt[M]) -> None:
        self.report(attempt, "failed")
        attempt.entry.member.health.failed(self._now(), attempt.job.latency or 0.0)
        self.rest(attempt.entry.member, "it accepts no connection")

    def may_resend(self, job: Job, response: Response | None, *, was_sent: bool = True) -> bool:
        """Whether a request that failed may go again at once, by the project's wishes and without harm."""
        if job.request.meta.get(IS_ROBOTS) or FOR_AUTH in job.request.meta or not was_sent:
            return True
        policy, status = self.context.retry_policy(job.lane.host), response.status if response else 0
        # Files and other unscheduled requests take any status, though nothing handles it.
        is_handled = job.scheduled and status not in (0, 200, 407) and policy.spider_handles(job.request, status)
        return not is_handled and policy.may_repeat(job.request, status)

    def rest(self, member: M, why: str, at_least: float = 0.0) -> None:
        self._log_rest(member, member.health, why)
        member.health.send_to_rest(self._now(), self._down, at_least)
        if len(self._down) == len(self.members):
            self.down_since = min(self.down_since, self._now())

    def _log_rest(self, member: M, health: Health, why: str) -> None:
        if not health.rest:
            level = logging.WARNING if next(self._warnings) < MOST_WARNINGS else logging.DEBUG
            logger.log(level, "%s rests, and is tried again now and then: %s", member.label, why)

    def _note(self, job: Job, tried: tuple[str, ...], *, settled: bool) -> None:
        meta = job.original.meta
        noted = {**meta.pop(TRIED, {}), self.section: (tried, settled)}
        if noted := {section: each for section, each in noted.items() if each[0]}:
            meta[TRIED] = noted

    def report(self, attempt: Attempt[M], outcome: str) -> None:
        job, label = attempt.job, attempt.entry.member.label
        self.context.events.about(job, "identity", seconds=job.latency or 0.0, reason=outcome, detail=label)


def _is_failing(health: Health) -> bool:
    """One failure among successes may be chance."""
    return health.failures > health.has_served


def resend(job: Job, delay: float = 0.0) -> NoReturn:
    """Ends the attempt, and has the request go again at no cost in retries. No outer layer sees the answer."""
    request = job.again()
    # It goes first: its outcome shows who is to blame, and a session is fresh only for a while.
    request.priority += 1
    job.follow_up = FollowUp(request, Cause.WAIT, delay, error=Postponed)
    raise Postponed


def on_the_wire(job: Job, values: dict[Any, Any], changes: Mapping[Any, Any]) -> None:
    """Changes a request's headers or meta for the download alone, so that no cache, queue or callback sees a secret."""
    before = {key: dict.get(values, key) for key in changes if key in values}

    def undo() -> None:
        for key in changes:
            values.pop(key, None)
        values.update(before)

    job.after_send += (undo,)
    values.update(changes)


def digest(*secrets: object) -> str:
    """A name for secrets that does not show them."""
    return sha256(repr(secrets).encode()).hexdigest()[:12]

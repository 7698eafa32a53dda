"""Acts on how a host answered: holds it or one identity, and teaches the learner."""

import asyncio

from scrapy.http import Response

from foxmw.context import Context
from foxmw.events import Event
from foxmw.job import Job
from foxmw.limits import Host, Limits
from foxmw.meta import FAILURES
from foxmw.pacing.backend import Limiter, Outcome, Pace, Permit, Tally
from foxmw.pacing.blame import excuse_refusal, weigh
from foxmw.pacing.identities import Identities, hostname_of
from foxmw.pacing.learner import learn, lift
from foxmw.pacing.long_waits import HOLD_CAP, LongWaits
from foxmw.pacing.pushback import own_resource
from foxmw.tasks import Tasks

# If this many pages are refused at a pace at which probes were served, the pace was learned from bad URLs.
BAD_RUN = 3


class Feedback:
    def __init__(self, limiter: Limiter, context: Context, identities: Identities, long_waits: LongWaits) -> None:
        self._limiter, self._context, self._identities, self._long_waits = limiter, context, identities, long_waits
        self._holding = Tasks()

    def hold(self, host: Host, seconds: float, set_by: str = "retry.hold") -> None:
        """Holds a host or an identity: in this process at once, and for other workers as soon as the backend hears."""
        if (until := self._context.clock.now() + seconds) > host.held_until:
            host.held_until, host.held_by = until, set_by
            self._long_waits.log(host, "hold", seconds)
        self._context.events.emit(Event("retry-after", hostname_of(host), seconds=seconds))
        self._holding.spawn(self._limiter.hold(host.name, seconds))

    async def close(self) -> None:
        await asyncio.gather(*self._holding)

    async def release(self, job: Job, limits: Limits, permit: Permit, result: Response | BaseException) -> None:
        """Ends a permit, and tells the backend what the result shows."""
        outcome = weigh(job, limits, result, self._context.config.limiter.max_reset, self._context.clock)
        if outcome.served and not job.is_probe:
            limits.note_served(self._context.clock.now(), job.original.meta.get(FAILURES, (0,))[0])
        if outcome.allowance and isinstance(result, Response) and (resource := own_resource(job.request, result)):
            outcome = self._set_apart(job, limits, outcome, resource)
        blamed = self._identities.record(job, limits, outcome) if limits.identity else job.host
        if outcome.hold:
            self.hold(blamed, outcome.hold, HOLD_CAP)
        # A release holds the first budget, which may not be the one to blame.
        is_blamed = blamed.name == limits.budgets[0].budget
        tally = await self._limiter.release(permit, outcome if is_blamed else outcome._replace(hold=0.0))
        pace = await self._learn(job, permit, outcome, tally) if tally else permit.pace
        if job.diagnosis and (pace.gap or pace.concurrency):
            excuse_refusal(job, job.diagnosis, self._context.clock.now())

    def _set_apart(self, job: Job, limits: Limits, outcome: Outcome, resource: str) -> Outcome:
        """Keeps a resource's budget off the rest of the host, if the request went before the resource was known."""
        assert outcome.allowance
        if limits.lane.identity and limits.lane.identity.resource:
            return outcome
        sender = self._identities.add_resource(job.host, job.identity, resource)
        if not outcome.allowance.remaining:
            self.hold(sender, outcome.allowance.reset, "limiter.max_reset")
        return outcome._replace(allowance=None)

    async def _learn(self, job: Job, permit: Permit, outcome: Outcome, tally: Tally) -> Pace:
        """Gives the outcome to the learner, and returns the pace from now on."""
        old = tally.pace
        if not self._context.config.limiter.learn or job.host.bad_url_streak > BAD_RUN:
            lesson = lift(old)
        else:
            lesson = learn(permit, outcome, tally, down=job.host.down)
        if lesson is None:
            return old
        await self._limiter.hold(permit.limits[0].budget, 0.0, lesson.pace)
        if (gap := lesson.pace.gap) != old.gap:
            self._context.events.about(job, "rate", rate=1 / gap if gap else 0.0, reason=lesson.reason)
        return lesson.pace

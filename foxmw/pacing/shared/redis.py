"""The backend that a fleet shares."""

import asyncio
import json
from collections.abc import Sequence
from functools import lru_cache
from itertools import count
from operator import attrgetter
from secrets import token_hex
from typing import Any

from foxmw.clock import Clock
from foxmw.config.schema import Config
from foxmw.errors import GenerationRetired, StateError
from foxmw.limits import Limit
from foxmw.pacing.backend import NO_PACE, Outcome, Pace, Permit, Tally, Wait
from foxmw.pacing.memory import Budget
from foxmw.pacing.shared.fleet import Membership
from foxmw.pacing.shared.health import HEARTBEAT
from foxmw.pacing.shared.scripts import Scripts
from foxmw.state.redis_client import connect

# The version of the keys and their contents.
LAYOUT = 1
# A lease that is not renewed ends after this many seconds.
LEASE_TIME = 10.0
# Booking a little ahead keeps late timers from eating into a rate.
LEAD = 0.02
_FOREVER = 1e9
_COUNTS, _TIMES = (
    ("cost", "concurrency", "rate", "burst", "quota"),
    ("delay", "delay_max", "rest", "rest_max", "window"),
)
_values = attrgetter(*_COUNTS, *_TIMES)


class RedisBackend:
    def __init__(self, config: Config, clock: Clock) -> None:
        self._now = clock.now
        # No socket timeout: `Health` times each call, and allows for a busy event loop.
        self._scripts = Scripts(connect(config.redis, timeout=None))
        self._prefix = f"{config.redis.prefix}:pacing:{LAYOUT}"
        self._worker, self._numbers = token_hex(8), count()
        self._leases: dict[str, Permit] = {}
        self._retired, self._joined_at = -1, 0
        self.membership = Membership(0, 1, clock.wall() - clock.now(), known=False)
        self.lead = min(LEAD, config.limiter.timeout_ms / 4000)

    async def admit(self, limits: Sequence[Limit], generation: int, draw: float) -> Permit | Wait:
        if generation <= self._retired:
            raise GenerationRetired(f"generation {generation} of the limits is retired")
        lease = str(next(self._numbers))
        membership, *answer = await self._run(
            "admit",
            limits,
            lease=self._name(lease),
            draw=draw,
            lead=_micros(self.lead),
            join=not self._joined_at,
        )
        self._note_membership(membership)
        if answer[0] == b"wait":
            index, term, known, ask_in = answer[1:]
            return Wait(limits[index - 1].budget, term.decode(), known / 1e6, ask_in / 1e6)
        at, number, in_flight, pace, room = answer[1:]
        if at > membership[2]:
            await asyncio.sleep((at - membership[2]) / 1e6)
        permit = self._leases[lease] = Permit(limits, at / 1e6, number, in_flight, _pace(pace), lease, room)
        return permit

    async def release(self, permit: Permit, outcome: Outcome) -> Tally | None:
        self._leases.pop(permit.lease, None)
        now, since, admitted, served, refused, in_flight, mean_gap, pace = await self._run(
            "release",
            permit.limits,
            lease=self._name(permit.lease),
            at=round(permit.at * 1e6),
            served=int(outcome.served),
            refused=int(outcome.refused),
            hold=_micros(outcome.hold),
            late=_micros(outcome.late),
            allowance=[allowance.remaining, _micros(allowance.reset)] if (allowance := outcome.allowance) else False,
        )
        if not (outcome.refused or pace):
            return None
        return Tally(now / 1e6, since / 1e6, admitted, served, refused, in_flight, mean_gap / 1e6, _pace(pace))

    async def hold(self, host: str, seconds: float, pace: Pace | None = None) -> None:
        pace = pace or NO_PACE
        terms = {"version": pace.version, "gap": _micros(pace.gap), "concurrency": pace.concurrency}
        await self._run("hold", [Limit(host)], hold=_micros(seconds), pace={**terms, "text": json.dumps(pace)})

    async def retire(self, generation: int) -> None:
        self._retired = max(self._retired, generation)

    async def health(self) -> None:
        (rank, workers, now, _), _ = await self._run("renew", [], leases=[], join=False)
        if rank < 0:
            self.membership = Membership(workers, workers + 1, now / 1e6 - self._now(), known=False)

    async def close(self) -> None:
        try:
            if self._joined_at:
                await self._run("leave", [])
        finally:
            await self._scripts.close()

    async def renew(self) -> None:
        await self._renew(join=not self._joined_at)

    async def rejoin(self) -> bool:
        return await self._renew(join=True)

    async def restore(self, limit: Limit, own: Budget, permits: Sequence[Permit], *, drain: bool) -> None:
        now = self._now()
        self._leases.update((permit.lease, permit) for permit in permits)
        await self._run(
            "restore",
            [limit],
            leases=[self._name(permit.lease) for permit in permits],
            sends=[_micros(now - sent) for sent in own.sends or ()],
            sent=_micros(now - own.sent_at),
            done=_micros(now - own.done_at),
            counts={name: getattr(own, name) for name in ("admitted", "served", "refused")},
            draw=own.draw,
            drain=drain,
        )

    async def _renew(self, *, join: bool) -> bool:
        permits = self._leases.values()
        limits = [limit for permit in permits for limit in permit.limits]
        leases = [self._name(permit.lease) for permit in permits for _ in permit.limits]
        membership, known = await self._run("renew", limits, leases=leases, join=join)
        self._note_membership(membership)
        return bool(known)

    def _note_membership(self, membership: list[int]) -> None:
        rank, workers, now, all_heard_at = membership
        if rank < 0:
            raise StateError("Redis has lost this worker's state")
        offset = now / 1e6 - self._now()
        # A reply that is read late makes Redis's clock seem behind, so the estimate falls only slowly.
        offset = max(offset, self.membership.offset - 0.001) if self._joined_at else offset
        self._joined_at = self._joined_at or now
        # A worker that has been silent for two heartbeats is taken to be dead.
        known = self.membership.known or max(all_heard_at, now - _micros(2 * HEARTBEAT)) >= self._joined_at
        self.membership = Membership(rank, workers, offset, known)

    def _name(self, lease: str) -> str:
        return f"{self._worker}:{lease}"

    async def _run(self, script: str, limits: Sequence[Limit], **call: object) -> Any:
        keys = [f"{self._prefix}:workers", f"{self._prefix}:alive"]
        for limit in limits:
            keys += [f"{self._prefix}:{kind}:{limit.budget}" for kind in ("budget", "leases", "sends")]
        call.update(worker=self._worker, lease_time=_micros(LEASE_TIME))
        terms = ",".join(_terms(_values(limit)) for limit in limits)
        return await self._scripts.run(script, keys, f'{json.dumps(call)[:-1]}, "limits": [{terms}]}}')


def _micros(seconds: float) -> int:
    return round(min(seconds, _FOREVER) * 1e6)


@lru_cache(maxsize=1024)
def _terms(values: tuple[float, ...]) -> str:
    """A limit as JSON. Most requests have the same, so it is cached."""
    terms = dict(zip((*_COUNTS, *_TIMES), values, strict=True))
    return json.dumps(terms | {name: _micros(terms[name]) for name in _TIMES})


def _pace(text: bytes) -> Pace:
    return Pace(*json.loads(text)) if text else NO_PACE

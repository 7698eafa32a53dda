"""A list of proxies or keys: whose turn it is, what that one waits for, and which of them rest."""

import logging
from collections.abc import Container, Hashable, Iterable
from functools import partial
from itertools import count
from math import inf
from typing import Generic

from foxmw.config.schema import Scope
from foxmw.context import Context
from foxmw.limits import Identity, Limits, Pause
from foxmw.middleware.pool.rotation import POLL, HostMember, M, MemberHealth, Rotation
from foxmw.pacing.backend import EPSILON

logger = logging.getLogger(__name__)

# Only so many rests are logged as warnings, since a long list may be mostly dead.
MAX_WARNINGS = 10
# The fractional parts of its multiples spread evenly, so each host's rotation starts at a different member.
GOLDEN_RATIO = 0.618034


class Pool(Generic[M]):
    section: str

    def __init__(self, members: Iterable[M], each: Scope | None, context: Context) -> None:
        """`each` holds the user's limits for one member."""
        self.by_name = {member.name: member for member in members}
        self.members, self._each = list(self.by_name.values()), each
        self.context, self.now = context, context.clock.now
        self.by_session: dict[Hashable, M] = {}
        """The member that each session, such as a cookie jar, keeps."""
        self.resting: set[MemberHealth] = set()
        """The health of each member that fails at every host."""
        self.down_since = inf
        """Since when no member works."""
        self._hosts, self._warnings = count(), count()

    def identity(self, member: M, limits: Limits) -> Identity:
        raise NotImplementedError

    def budget(self, member: M, limits: Limits) -> str:
        """The name under which a member's own limits are counted."""
        raise NotImplementedError

    def rotation(self, limits: Limits) -> Rotation[M]:
        rotations: dict[Hashable, Rotation[M]] = limits.host.state.setdefault(self.section, {})
        # A proxy may be held for one key and free for another.
        if (key := (self, *limits.credentials)) not in rotations:
            rotations[key] = Rotation(self.members, int(next(self._hosts) * GOLDEN_RATIO % 1 * len(self.members)))
        return rotations[key]

    def choose(self, limits: Limits, avoid: Container[str] = ()) -> tuple[HostMember[M], Pause]:
        return self.rotation(limits).choose(self.now(), partial(self.pause_of, limits), avoid)

    def pause_of(self, limits: Limits, entry: HostMember[M]) -> Pause:
        now, member = self.now(), entry.member
        if (rest := max(entry.health.wait(now), member.health.wait(now))) > EPSILON:
            return Pause(rest, self.section)
        pause = self.context.pause_of(limits, self.identity(member, limits), partial(self.limit, member))
        return Pause(POLL, pause.term) if pause.term and pause.seconds <= EPSILON else pause

    def add_terms(self, limits: Limits, entry: HostMember[M], pause: Pause) -> None:
        """Adds the terms of the chosen member, for the queue or the gate. A subclass adds its name."""
        if pause.seconds:
            limits.wait(pause.seconds, pause.term)
        self.limit(entry.member, limits)

    def limit(self, member: M, limits: Limits) -> None:
        if each := self._each:
            limit = limits.on(self.budget(member, limits))
            limit.cap(each.concurrency)
            limit.pace(each)
            if limits.max_wait is None:
                limits.max_wait = each.max_wait

    def rest(self, member: M, why: str, at_least: float = 0.0) -> None:
        """Rests a member at every host."""
        self.log_rest(member, member.health, why)
        member.health.send_to_rest(self.now(), self.resting, at_least)
        if len(self.resting) == len(self.members):
            self.down_since = min(self.down_since, self.now())

    def log_rest(self, member: M, health: MemberHealth, why: str) -> None:
        if not health.rest:
            level = logging.WARNING if next(self._warnings) < MAX_WARNINGS else logging.DEBUG
            logger.log(level, "%s rests, and is tried again now and then: %s", member.label, why)

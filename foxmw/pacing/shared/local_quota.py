"""A worker's share of each limit while the shared backend is down.

Each worker sends in time slots of its own, by its rank and the backend's last known clock.
"""

from math import inf

from foxmw.limits import Limit
from foxmw.pacing.backend import EPSILON, Wait
from foxmw.pacing.memory import Budget
from foxmw.pacing.shared.fleet import Membership
from foxmw.pacing.shared.replies import Replies

# A slot stays open for this part of the gap, since no timer is exact.
SLACK = 0.1
LEAST_OPEN = 0.005
# Seconds of a worker's turn, when there are more workers than places under a concurrency cap.
TURN = 4.0


def local_wait(limit: Limit, own: Budget, seen: Replies, member: Membership, since: float, now: float) -> Wait | None:
    """The wait that keeps a worker within its share, in an outage that began at `since`."""
    gap, term = _gap(limit, own)
    waits = [
        # Another worker may have sent just before the outage.
        (since + gap - now, term),
        (own.sent_at + member.workers * _gap(seen.limit, own)[0] - now, term),
        (_quota_wait(limit, own, seen, gap, since, now), "quota"),
    ]
    step, time = gap * (1 + SLACK), now + member.offset
    if gap:
        open_for = max(gap * SLACK, min(gap, LEAST_OPEN))
        waits.append((_until_open(time - member.rank * step, member.workers * step, open_for), term))
    cap = min(limit.concurrency or inf, own.pace.concurrency or inf)
    if cap < inf:
        # And its downloads may still be running.
        waits.append((since + 2 * seen.busy + limit.rest_max - now, "concurrency"))
        if cap < member.workers and not 0 < 2 * seen.busy + limit.rest_max <= gap * cap:
            waits.append((_turn_wait(limit, seen, member, int(cap), step, time), "concurrency"))
    seconds, term = max(waits)
    if seconds > EPSILON:
        # The backend may be back sooner, so none of this wait is certain.
        return Wait(limit.budget, term, 0.0, seconds)
    if cap < inf and own.in_flight >= max(cap // member.workers + (member.rank < cap % member.workers), 1):
        return Wait(limit.budget, "concurrency", 0.0, inf)
    return None


def _gap(limit: Limit, own: Budget) -> tuple[float, str]:
    """The even spacing of the whole fleet's sends that keeps every term, and the term that sets it."""
    return max(
        (limit.cost / limit.rate if limit.rate else 0.0, "rate"),
        (limit.delay_max, "delay"),
        (limit.window / limit.quota if limit.quota else 0.0, "quota"),
        (own.pace.gap, "learned"),
    )


def _quota_wait(limit: Limit, own: Budget, seen: Replies, gap: float, since: float, now: float) -> float:
    """While sends from before the outage are still in the window, a worker uses only what is sure to be free.

    That is what was left of the quota, and the places of its own sends as they leave the window.
    """
    if not limit.quota or now >= since + limit.window:
        return 0.0
    sends = own.sends or ()
    if seen.places_since != since:
        seen.places, seen.places_since = sum(sent > since - limit.window for sent in sends), since
    unseen = since - seen.room_at
    taken = min(
        (limit.burst + unseen * limit.rate) / min(limit.cost, 1) if limit.rate else inf,
        1 + unseen / limit.delay if limit.delay else inf,
    )
    if now < since + (seen.room - taken) * gap or len(sends) < seen.places:
        return 0.0
    return (min(sends[-seen.places], since) if seen.places else since) + limit.window - now


def _turn_wait(limit: Limit, seen: Replies, member: Membership, cap: int, step: float, time: float) -> float:
    """With more workers than places, each has a place for `cap` turns in a row."""
    turn = TURN + 2 * limit.rest_max
    if period := member.workers * step:
        # Whole rounds of slots, so that each turn has some of the worker's own.
        turn = (turn // period + 2) * period
    # A download starts only if it is likely to end within the turn, or else as the turn begins.
    open_for = max(cap * turn - limit.rest_max - (2 * seen.busy or TURN / 2), period + SLACK)
    return _until_open(time - member.rank * turn, member.workers * turn, open_for)


def _until_open(time: float, period: float, open_for: float) -> float:
    """Seconds until the next slot, if one begins at each multiple of `period` and lasts `open_for`."""
    phase = time % period
    return 0.0 if phase <= open_for else period - phase

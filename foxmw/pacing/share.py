"""A worker's share of a budget, for when workers cannot talk to each other.

They split the last known common time between them, so their sends never bunch.
"""

from math import inf

from foxmw.limits import Limit
from foxmw.pacing.answers import Answers
from foxmw.pacing.backend import Wait
from foxmw.pacing.budget import EPSILON, Budget
from foxmw.pacing.fleet import Seat

# A slot stays open for this part of the gap, since no timer is exact.
SLACK = 0.1
LEAST_OPEN = 0.005
# When workers take turns at a cap, this many seconds at most are left for a turn's downloads to end.
DRAIN = 2.0


def share_wait(limit: Limit, own: Budget, seen: Answers, seat: Seat, since: float, now: float) -> Wait | None:
    """The wait that keeps a worker within its share, in an outage that began at `since`."""
    gap, term = _gap(limit, own)
    waits = [
        # Another worker may have sent just before the outage.
        (since + gap - now, term),
        (own.sent_at + seat.workers * _gap(seen.limit, own)[0] - now, term),
        (_quota_wait(limit, own, seen, gap, since, now), "quota"),
    ]
    step, time = gap * (1 + SLACK), now + seat.offset
    if gap:
        open_for = max(gap * SLACK, min(gap, LEAST_OPEN))
        waits.append((_until_open(time - seat.rank * step, seat.workers * step, open_for), term))
    cap = min(limit.concurrency or inf, own.pace.concurrency or inf)
    if cap < inf:
        # And its downloads may still be running.
        waits.append((since + 2 * seen.busy + limit.rest_max - now, "concurrency"))
        if cap < seat.workers and not 0 < 2 * seen.busy + limit.rest_max <= gap * cap:
            waits.append((_turn_wait(limit, seen, seat, int(cap), step, time), "concurrency"))
    seconds, term = max(waits)
    if seconds > EPSILON:
        # The backend may be back sooner, so none of this wait is certain.
        return Wait(limit.budget, term, 0.0, seconds)
    if cap < inf and own.in_flight >= max(cap // seat.workers + (seat.rank < cap % seat.workers), 1):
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


def _quota_wait(limit: Limit, own: Budget, seen: Answers, gap: float, since: float, now: float) -> float:
    """Until the sends from before the outage have left the window, only the room that is sure is used.

    That is what was left of the quota, and the places that this worker's own sends give up.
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


def _turn_wait(limit: Limit, seen: Answers, seat: Seat, cap: int, step: float, time: float) -> float:
    """With more workers than places, each has a place for `cap` turns in a row."""
    turn = 2 * (DRAIN + limit.rest_max)
    if period := seat.workers * step:
        # Whole rounds of slots, so that each turn has some of the worker's own.
        turn = (turn // period + 2) * period
    drain = limit.rest_max + min(2 * seen.busy or DRAIN, DRAIN)
    return _until_open(time - seat.rank * turn, seat.workers * turn, cap * turn - drain)


def _until_open(time: float, period: float, open_for: float) -> float:
    """Seconds until a door that opens at each multiple of `period` is open."""
    phase = time % period
    return 0.0 if phase <= open_for else period - phase

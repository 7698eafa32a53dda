"""Learns a host's unpublished limit from its 429s.

A run of refusals starts a search: the rate begins low and climbs fast. By the next refusal, what the host
has accepted shows its limit. The rate is cut to just under that and creeps up, in the end steeply, until it
is refused again or no longer binds. `python -m benchmarks.learner` shows what a constant is worth.
"""

from typing import NamedTuple

from foxmw.pacing.backend import Outcome, Pace, Permit, Tally
from foxmw.pacing.learner_state import Checkpoint, LearnerState
from foxmw.pacing.strays import ALARM, BUNCH, DOUBTS, MISCOUNT, STRAY_HORIZON, Sign, judge, weigh_search

# Among strays, the rate goes back to what the host has proved, and climbs by this share in each STRAY_HORIZON.
STRAY_REACH = 0.2
# A cut lands this far under the estimate. No smaller change of rate is worth a call to the backend.
MARGIN = 0.015
# The next refusal is planned this many requests ahead, or this many holds, so that it costs 2% at most...
HORIZON, HOLDS = 300, 50
# ...but an estimate is trusted for only this many times the requests that it rests on, and less if it may be chance.
TRUST = 20
# The share of a proven rate that outlasts a cut.
FADE = 0.98
# In a host's first search, the rate doubles at least once in this many seconds.
DOUBLING = 2.0
# However long a host stays shut, it is tried this often.
LONGEST_GAP = 30.0
# While the circuit breaker is open it spaces the requests, and a longer gap would only delay the recovery.
PROBE_GAP = 2.0


class Lesson(NamedTuple):
    pace: Pace
    reason: str


class _Change(NamedTuple):
    reason: str
    gap: float = 0.0
    concurrency: int = 0


def learn(permit: Permit, outcome: Outcome, tally: Tally, *, down: bool = False) -> Lesson | None:
    """The next pace after one outcome, or None to keep the present one. `down`: the circuit breaker is open."""
    pace = tally.pace
    if not (outcome.refused or (outcome.served and (pace.gap or pace.concurrency))):
        return None
    state = LearnerState.read(tally)
    # The last cut has already answered for what was under way.
    if permit.number <= state.cut:
        return None
    change = _refused(state, permit, outcome.hold, tally) if outcome.refused else _grow(state, permit, tally)
    if change is None:
        return None
    gap = min(change.gap, PROBE_GAP if down and change.reason == "shut" else LONGEST_GAP)
    return Lesson(Pace(pace.version + 1, gap, change.concurrency, state.memo()), change.reason)


def lift(pace: Pace) -> Lesson | None:
    """Forgets what was learned."""
    return Lesson(Pace(pace.version + 1), "lifted") if pace.gap or pace.concurrency else None


def _refused(state: LearnerState, permit: Permit, hold: float, tally: Tally) -> _Change:
    pace, accepted = tally.pace, permit.number - tally.refused
    paced = bool(state.marks and (pace.gap or pace.concurrency))
    if paced:
        state.recount(accepted)
    sign = judge(state, permit, hold, tally, paced=paced)
    if sign is Sign.SHUT:
        return _still_shut(state, permit, hold, tally)
    if sign is Sign.NO_LIMIT:
        state.marks = [Checkpoint(permit.at + hold, accepted)]
        return _Change("lifted")
    if sign is Sign.STRAY:
        if hold and not state.marks:
            state.burst = tally.admitted - tally.refused
        return _Change("noted", pace.gap, pace.concurrency)
    if paced:
        state.cap = _cap(state, accepted, pace)
        _settle(state, permit, hold, tally)
    else:
        accepted = tally.admitted - tally.refused
        _start_search(state, accepted, hold, tally.mean_gap)
        weigh_search(state, permit)
    state.score, state.marks = 0.0, [Checkpoint(permit.at + hold, accepted)]
    state.cut, state.cut_at, state.cut_crowd = tally.admitted, permit.at, state.crowd
    return _Change("refused", 0.0 if state.cap else 1 / state.rate, state.cap)


def _start_search(state: LearnerState, accepted: int, hold: float, mean_gap: float) -> None:
    """Guesses that the host allows one burst in the time that it took, with its hold, or in a second."""
    if state.marks:
        state.burst = max(accepted - state.marks[0].accepted, 1)
    else:
        # A hold may have parted two bursts.
        state.burst = max(min(state.burst, accepted), accepted - state.burst, 1)
    # An idle spell inflates the mean gap, and a high guess costs only one more refusal.
    state.rate = state.burst / max(state.burst * min(mean_gap, 0.2) + hold, 1.0)
    state.evidence, state.horizon, state.cap = 0, 0.0, 0
    state.searches, state.series, state.background = state.searches + 1, [], 0.0


def _still_shut(state: LearnerState, permit: Permit, hold: float, tally: Tally) -> _Change:
    """Even the first request after a cut is refused, as when a window is used up. Retries must outlast it."""
    count, end = max(state.evidence, state.burst), permit.at + hold
    state.rate = count / (count / state.rate + max(end - state.marks[0].at, 0))
    state.proven = min(state.proven, state.rate)
    state.marks, state.cut = [Checkpoint(end, permit.number - tally.refused)], tally.admitted
    gap = max(tally.pace.gap, 0.0 if hold else (permit.at - state.cut_at) / 2.5)
    # A host that has never served may have no rate at all, and its requests should come to an end.
    return _Change("shut", gap if tally.served else min(gap, 1.0))


def _settle(state: LearnerState, permit: Permit, hold: float, tally: Tally) -> None:
    """Cuts the rate to just under what the host has accepted, and plans how it climbs again."""
    may_be_stray = not state.confirmed and state.runs[-1] > MISCOUNT
    accepted, before, gap = permit.number - tally.refused, state.rate, tally.pace.gap
    shown, count = state.shown(permit.at, hold, accepted)
    # An old proof fades, since the limit may have fallen.
    state.proven = max(shown * (1 - MARGIN), state.proven * FADE if state.score < ALARM else 0)
    # If the holds of strays counted against the rate, each would lower it further.
    spares_hold = hold > 0 and may_be_stray
    if spares_hold:
        shown, count = state.shown(permit.at, 0, accepted)
    rate = shown * (1 - MARGIN)
    if gap:
        # A short sample can be far too low, so the firmer the last estimate, the less of it one cut takes.
        is_firm = state.horizon and state.score < ALARM
        kept = 1 if spares_hold else 0.85 if is_firm else 0.5 if state.horizon or may_be_stray else 0.125
        state.rate = max(min(rate, (1 - 3 * MARGIN) / gap), before * kept, 1 / LONGEST_GAP)
    else:
        state.rate = max(rate, before)
    agrees = state.horizon and 0.9 < (rate if spares_hold else state.rate) / before < 1.1
    state.evidence = max(count, MISCOUNT) + (state.evidence if agrees else 0)
    # The limit is no higher than the count would allow with no burst at all, nor than what was refused.
    headroom = max(1 / (gap * state.rate) - 1, 0) if gap else 1
    state.reach = min(2 * MARGIN + max(MISCOUNT, state.burst) / state.evidence, headroom)
    trust = TRUST if state.confirmed or (state.evidence > 3 * MISCOUNT and (agrees or not hold)) else 1.5
    state.horizon = min(trust * state.evidence, max(HORIZON, HOLDS * hold * state.rate))
    if state.doubts >= DOUBTS:
        state.rate, state.reach, state.horizon = max(state.rate, state.proven), STRAY_REACH, STRAY_HORIZON


def _cap(state: LearnerState, accepted: int, pace: Pace) -> int:
    """The most requests at once, if that explains the refusal better than a rate does; else 0."""
    if pace.concurrency:
        # A real cap refuses as soon as it is passed, and never before.
        at_once = accepted - state.marks[-1].accepted <= 3 * pace.concurrency
        return pace.concurrency - 1 if pace.concurrency > state.cap and at_once else 0
    if state.horizon:
        # At any rate, two requests overlap now and then.
        usual = max(2, *(point.in_flight for point in state.marks))
        crowded = len(state.marks) > 4 and state.crowd == state.cut_crowd > usual
    else:
        crowded = state.crowd >= state.burst - 1
    return state.crowd - 1 if crowded else 0


def _grow(state: LearnerState, permit: Permit, tally: Tally) -> _Change | None:
    pace, run, accepted = tally.pace, permit.number - state.cut, permit.number - 1 - tally.refused
    if not state.marks:
        return _Change("lifted")
    first = len(state.marks) == 1
    if state.horizon:
        # By the horizon it has covered its reach. Past it, the limit may be gone.
        way = run / state.horizon
        gain, step = 1 + state.reach * way + way**6 / 10, MARGIN
    else:
        state.recount(accepted)
        # The first guess doubles within half a burst or 25 requests, and sooner if the refusals may have been strays.
        is_real = state.confirmed or tally.refused - state.refused >= BUNCH - 1
        gain, step = 1 + 2 * run / min(state.burst, 50 if is_real else 5), 10 * MARGIN
        if state.searches == 1:
            # What looks like a used-up window may have been an outage, until it happens again.
            gain = max(gain, 2 ** min((permit.at - state.marks[0].at) / DOUBLING, 20))
    if state.cap:
        change = _Change("probing", concurrency=int(state.cap * gain))
        due, slack = change.concurrency > pace.concurrency, permit.in_flight < pace.concurrency / 2
    else:
        change = _Change("probing", 1 / (state.rate * gain))
        due = first or pace.gap > change.gap * (1 + step)
        # The mean gap takes some 32 requests to forget a hold.
        slack = tally.served - state.served > 32 and tally.mean_gap > 4 * change.gap
    if not due:
        return None
    state.add_checkpoint(Checkpoint(permit.at, accepted, permit.in_flight))
    return _Change("lifted") if gain > 2 and slack else change

"""Learns a host's unpublished limit from its 429s.

Refusals that come close together or at regular distances start a search, in which the rate climbs fast. By the next
refusal, what the host has accepted shows its limit. The rate is cut to that and creeps up, in the end steeply, until
it is refused again or no longer binds. `python -m benchmarks.learner` shows what a constant is worth.
"""

from typing import NamedTuple

from foxmw.pacing.backend import Outcome, Pace, Permit, Tally
from foxmw.pacing.learner_state import Checkpoint, LearnerState
from foxmw.pacing.strays import ALARM, Sign, is_confirmed, judge, stray_share


class Tactics(NamedTuple):
    start: float
    """A search starts at this many bursts a second, or a hold."""
    climb: float
    """With each burst it gains this share of that rate..."""
    step: float
    """...in steps of this share."""
    margin: float
    """A cut lands this far under the estimate..."""
    back: float
    """...and at least this far under the pace that was refused."""
    kept: float
    """A short run can show far too little, so one cut keeps this share of the last estimate."""


# A bare refusal costs one request, so the search is quick and rough.
BARE = Tactics(start=1, climb=2, step=0.15, margin=0.015, back=0.045, kept=0.85)
# A hold costs time, so one slow climb must measure the limit. It can start high: at low rates, holds cost little.
HELD = Tactics(start=3, climb=0.2, step=0.05, margin=0, back=0.015, kept=0.5)
# Among strays, a search climbs this many times as fast, since there may be no limit at all.
HASTE = 4
# No smaller change of rate is worth a call to the backend.
LEAST_STEP = 0.015
# The next refusal is planned this many requests ahead, or this many holds, so that it costs 2% at most...
HORIZON, HOLDS = 300, 50
# ...but an estimate is trusted for only this many times the requests that it rests on, or more if it is exact.
TRUST, EXACT_TRUST = 20, 60
# A count may be off by this many requests, since some are always in flight.
MISCOUNT = 4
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
    change = _refused(state, permit, outcome, tally) if outcome.refused else _grow(state, permit, tally)
    if change is None:
        return None
    gap = min(change.gap, PROBE_GAP if down and change.reason == "shut" else LONGEST_GAP)
    return Lesson(Pace(pace.version + 1, gap, change.concurrency, state.memo()), change.reason)


def lift(pace: Pace) -> Lesson | None:
    """Forgets what was learned."""
    return Lesson(Pace(pace.version + 1), "lifted") if pace.gap or pace.concurrency else None


def _refused(state: LearnerState, permit: Permit, outcome: Outcome, tally: Tally) -> _Change:
    pace, hold, accepted = tally.pace, outcome.hold, permit.number - tally.refused
    paced = bool(state.marks and (pace.gap or pace.concurrency))
    if paced:
        state.recount(accepted)
    elif permit.number > state.held > 0 and tally.served > state.served:
        state.start, state.held = state.held - state.refused, 0
    sign = judge(state, permit, hold, tally, paced=paced)
    if sign is Sign.SHUT:
        return _still_shut(state, permit, hold, tally)
    if sign is Sign.STRAY:
        if hold and not paced:
            state.held = tally.admitted
        elif hold and pace.gap and state.horizon and not is_confirmed(state):
            # The estimate may rest on strays too, so the search goes on.
            state.rate, state.horizon, state.cut = 1 / pace.gap, 0.0, permit.number
        return _Change("noted", pace.gap, pace.concurrency)
    if sign is Sign.FUTILE:
        _search_from(state, state.sustained)
        state.sustained = 0.0
        if hold:
            # A search would be slow, and if there is a limit after all, one more hold will show it.
            state.held, state.score = tally.admitted, 0.0
            return _Change("lifted")
    elif paced:
        state.cap = _cap(state, accepted, pace)
        _settle(state, permit, hold, tally)
    else:
        accepted = tally.admitted - tally.refused
        _start_search(state, permit, outcome, tally)
    state.score, state.holds, state.marks = 0.0, hold > 0, [Checkpoint(permit.at + hold, accepted)]
    state.cut, state.cut_at, state.cut_crowd = tally.admitted, permit.at, state.crowd
    return _Change("probing" if sign is Sign.FUTILE else "refused", 0.0 if state.cap else 1 / state.rate, state.cap)


def _start_search(state: LearnerState, permit: Permit, outcome: Outcome, tally: Tally) -> None:
    """Measures the burst that the host has accepted, and guesses a rate from the time that it took with its hold."""
    state.burst, state.counted = max(tally.admitted - tally.refused - state.start, 1), False
    state.answered = max(permit.number - permit.in_flight - state.start, 0)
    state.took = (tally.now - permit.at) * (1 + state.answered / permit.in_flight)
    # While this request was connecting, one on an open connection went ahead.
    state.answered += outcome.late > 0
    # An idle spell inflates the mean gap, and a high guess costs only one more refusal.
    seconds = max(state.burst * min(tally.mean_gap, 0.2) + outcome.hold, 1.0)
    _search_from(state, max((HELD if outcome.hold else BARE).start * state.burst / seconds, state.sustained))
    state.searches += 1


def _search_from(state: LearnerState, rate: float) -> None:
    state.rate, state.cap, state.horizon, state.evidence = rate, 0, 0.0, 0.0
    state.low, state.high, state.hits = 0.0, 0.0, 0


def _still_shut(state: LearnerState, permit: Permit, hold: float, tally: Tally) -> _Change:
    """Even the first request after a cut is refused, as when a window is used up. Retries must outlast it."""
    count, end = max(state.evidence, state.burst), permit.at + hold
    state.rate = count / (count / state.rate + max(end - state.marks[0].at, 0))
    state.low, state.high = min(state.low, state.rate), min(state.high, state.rate)
    state.marks, state.cut = [Checkpoint(end, permit.number - tally.refused)], tally.admitted
    gap = max(tally.pace.gap, 0.0 if hold else (permit.at - state.cut_at) / 2.5)
    # A host that has never served may have no rate at all, and its requests should come to an end.
    return _Change("shut", gap if tally.served else min(gap, 1.0))


def _settle(state: LearnerState, permit: Permit, hold: float, tally: Tally) -> None:
    """Cuts the rate to what the host has accepted, and plans how it climbs again."""
    accepted, before, gap, tactics = permit.number - tally.refused, state.rate, tally.pace.gap, HELD if hold else BARE
    shown, count = state.shown(permit.at, hold, accepted, refills=not state.evidence)
    rate = max(shown, state.high if hold else 0) * (1 - tactics.margin)
    kept = min(tactics.kept, 0.5 if state.score >= ALARM else 1) if state.horizon else 0.125
    state.rate = max(min(rate, (1 - tactics.back) / gap) if gap else max(rate, before), before * kept, 1 / LONGEST_GAP)
    agrees = state.horizon and 0.9 < state.rate / before < 1.1
    state.evidence = max(count, MISCOUNT) + (state.evidence if agrees else 0)
    # The count may hide a whole burst, unless holds have refilled the store and the host has served well beyond it.
    is_exact = hold and (state.hits or not state.horizon) and accepted - state.marks[0].accepted > state.burst + 2
    reach = (1 if is_exact else max(state.burst, 0 if hold else MISCOUNT)) / state.evidence + 2 * tactics.margin
    # The limit is no higher than what was refused.
    state.reach = min(reach, max(1 / (gap * state.rate) - 1, 0) if gap else 1)
    # A hold costs the requests that could have been sent in it, less the burst that it earns.
    worth = max(HORIZON, HOLDS * (hold * state.rate - state.burst))
    may_be_stray = hold and gap and state.strays and not state.hits
    state.horizon = 0.0 if may_be_stray else min((EXACT_TRUST if is_exact else TRUST) * state.evidence, worth)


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
    state.recount(accepted)
    if state.holds and permit.at >= state.run_at > state.marks[0].at:
        state.marks = [Checkpoint(state.run_at, accepted)]
    if state.horizon:
        # By the horizon it has covered its reach. Past it, the limit may be gone.
        way = run / state.horizon
        gain, step = 1 + state.reach * way + way**6 / 10, LEAST_STEP
    else:
        tactics = HELD if state.holds else BARE
        gain = 1 + tactics.climb * (HASTE if stray_share(state) else 1) * run / min(state.burst, 50)
        step = tactics.step
        if state.searches == 1:
            # What looks like a used-up window may have been an outage, until it happens again.
            gain = max(gain, 2 ** min((permit.at - state.marks[0].at) / DOUBLING, 20))
    if state.cap:
        change = _Change("probing", concurrency=int(state.cap * gain))
        due, slack = change.concurrency > pace.concurrency, permit.in_flight < pace.concurrency / 2
    else:
        change = _Change("probing", 1 / (state.rate * gain))
        due = len(state.marks) == 1 or pace.gap > change.gap * (1 + step)
        # The mean gap takes some 32 requests to forget a hold.
        slack = tally.served - state.served > 32 and tally.mean_gap > 4 * change.gap
    if not due:
        return None
    state.add_checkpoint(Checkpoint(permit.at, accepted, permit.in_flight))
    if gain > 2 and slack:
        state.start, state.held = accepted, 0
        return _Change("lifted")
    return change

"""Tells a 429 that shows a limit from a stray, which comes at any rate: by chance, or from a bad URL."""

from enum import Enum, auto

from foxmw.pacing.backend import Permit, Tally
from foxmw.pacing.learner_state import LearnerState

# A refusal adds 1 to a score and a success takes FORGIVEN off, so strays of a few percent seldom reach ALARM.
ALARM, FORGIVEN = 2.5, 0.08
# After a hold, a limit shows itself by regular runs instead, so successes count this many times.
AFTER_HOLD = 3
# A crawl is likeliest to meet a limit with its first burst, so the score starts here.
HEAD_START = 1.4
# This many refusals with no success between them are no strays.
BUNCH = 4
# After KNOWN strays, their share is averaged over RECENT runs, and the alarm and the forgiveness grow with it.
KNOWN, RECENT, NOISE, DRIFT = 3, 8, 15, 1.5
# Between holds, a limit allows runs of one length: it takes REGULAR runs, each within this share of the last.
REGULAR, ALIKE = 4, 0.25
# A run of this many requests outdates what came before it.
CLEAN = 250
# A run of fewer requests than this measures nothing.
FEW = 8
# A pace is above an estimate from the first of these multiples, and far above it from the second.
ABOVE, FAR_ABOVE = 1.1, 1.2
# An estimate may be off by one request and by this share.
JITTER = 0.02
# Strays agree with an estimate by chance, so each such share of them calls for one more refusal that does.
SHARE_A_HIT, MAX_HITS = 0.03, 3


class Sign(Enum):
    """What a refusal shows."""

    LIMIT = auto()
    SHUT = auto()
    """Even the first request after a cut was refused."""
    STRAY = auto()
    FUTILE = auto()
    """Slowing down has not helped."""


def stray_share(state: LearnerState) -> float:
    """The share of requests that the host refuses at any rate; 0 until that is known."""
    return 1 / max(state.usual_run, 2.5) if state.strays >= KNOWN else 0.0


def is_confirmed(state: LearnerState) -> bool:
    """Whether enough refusals with holds have agreed on the estimate to rule out strays."""
    return state.hits >= min(1 + stray_share(state) // SHARE_A_HIT, MAX_HITS)


def judge(state: LearnerState, permit: Permit, hold: float, tally: Tally, *, paced: bool) -> Sign:
    """Counts a refusal in the host's state, and says what it shows."""
    run, gap = tally.served - state.served, tally.pace.gap if paced else 0.0
    # What was sent before a hold was over belongs to the run that the hold ended.
    ends_run = bool(run or hold) and (not state.refused or permit.at >= state.run_at)
    _count(state, permit, hold, tally, ends_run=ends_run)
    share = stray_share(state)
    is_dense = state.score >= _alarm(share)
    # No limit refuses a pace that is under what the host has sustained.
    if run and state.sustained * gap > 1 and (is_dense or not share):
        state.strays = KNOWN
        return Sign.FUTILE
    if gap and (permit.number == state.cut + 1 or (ends_run and not run)):
        # A hold spaces the requests by itself, so there is time to see whether this one was a stray.
        if is_dense or not (hold or share) or not tally.served:
            return Sign.SHUT
        state.cut += permit.number == state.cut + 1
        return Sign.STRAY
    is_alarm = is_dense or (ends_run and state.alike == REGULAR and not _is_periodic(state))
    if gap and hold:
        return _judge_run(state, permit, hold, tally, ends_run=ends_run, is_alarm=is_alarm)
    is_expected = paced and (not share or tally.pace.concurrency > state.cap)
    return Sign.LIMIT if is_alarm or is_expected else Sign.STRAY


def _count(state: LearnerState, permit: Permit, hold: float, tally: Tally, *, ends_run: bool) -> None:
    run, share = tally.served - state.served, stray_share(state)
    forgiven = max(DRIFT * share / (1 - share), FORGIVEN) * (AFTER_HOLD if hold and ends_run else 1)
    earlier = max(state.score - forgiven * run if state.refused else HEAD_START - FORGIVEN * run, 0)
    if ends_run:
        _end_run(state, permit, hold, tally, is_apart=not earlier)
    state.crowd = min(state.crowd, permit.in_flight) if earlier and state.refused else permit.in_flight
    state.score, state.streak = earlier + 1, 1 if run else state.streak + 1
    state.served, state.refused = tally.served, tally.refused
    if state.streak >= BUNCH:
        # The limit has fallen, or a window is used up. Within one hold, it also explains what was taken for strays.
        state.sustained = 0.0
        if hold and not ends_run:
            state.strays, state.period, state.score = 0, 0, max(state.score, ALARM)


def _end_run(state: LearnerState, permit: Permit, hold: float, tally: Tally, *, is_apart: bool) -> None:
    run, share = tally.served - state.served, stray_share(state)
    length, seconds = permit.number - state.run_start - 1, permit.at + hold - state.run_at
    is_alike = hold > 0 and _are_alike(length, state.last_run)
    # The last refusal was a stray if it led to no cut, and no other followed soon or at a regular distance.
    state.strays += 0 < state.score < _alarm(share) and is_apart and not is_alike
    if run >= CLEAN:
        state.sustained, state.strays = 0.0, max(state.strays - 1, 0)
    elif state.refused and seconds > 0:
        accepted = min(run, length + 1 - (tally.refused - state.refused)) - permit.in_flight
        state.sustained = max(state.sustained, accepted / seconds)
    # Far above the estimate, a limit's refusals would pass for strays.
    if run and (hold or not share or not _is_far_above(state.rate, tally)):
        state.usual_run += (run - state.usual_run) / (RECENT if state.usual_run else 1)
    state.alike = state.alike + 1 if is_alike else 1
    state.last_run, state.run_start, state.run_at = length, permit.number, permit.at + hold


def _judge_run(
    state: LearnerState, permit: Permit, hold: float, tally: Tally, *, ends_run: bool, is_alarm: bool
) -> Sign:
    """Compares the rate that a run shows with the range in which earlier runs put the limit, and narrows that.

    A hold refills the host's store, so each run measures the limit anew. A stray cuts its run short, and shows less.
    """
    accepted = permit.number - tally.refused
    high, count = state.shown(permit.at, hold, accepted)
    low = high * (1 - JITTER - 1 / max(count, 1))
    if state.alike > REGULAR and not (is_alarm or state.horizon):
        # The search has changed the pace and not the runs, as when every tenth URL is bad.
        state.period, state.strays = state.last_run, KNOWN
    # A limit allows another burst after a hold. Once it has been measured, the range is the better guide.
    least = min(state.burst - 1, FEW) if state.high else state.burst - 1
    is_short = high < state.low or accepted - state.marks[0].accepted < least
    # Among strays, a long run at about the estimated rate would agree with any estimate.
    is_short |= stray_share(state) > 0 and ABOVE * state.high * tally.pace.gap > 1
    if ends_run and not (is_short or _is_periodic(state)):
        state.hits = state.hits + 1 if state.high and low <= state.high else 0
        state.low, state.high = max(low, state.low), high
        if not is_alarm and (is_confirmed(state) or not state.strays):
            state.alike = 0
            return Sign.LIMIT
    elif is_alarm and _is_far_above(state.high, tally):
        state.hits += 1
    elif is_alarm:
        # The limit has fallen, and regular runs were no strays.
        state.low, state.high, state.hits = low, high, 0
        state.strays *= state.alike != REGULAR
    elif _is_periodic(state) and not state.hits:
        return Sign.FUTILE
    return Sign.LIMIT if is_alarm else Sign.STRAY


def _alarm(share: float) -> float:
    return ALARM + NOISE * share


def _is_far_above(rate: float, tally: Tally) -> bool:
    return 0 < FAR_ABOVE * rate * tally.pace.gap < 1


def _is_periodic(state: LearnerState) -> bool:
    return _are_alike(state.last_run, state.period)


def _are_alike(run: int, other: int) -> bool:
    return abs(run - other) < ALIKE * other

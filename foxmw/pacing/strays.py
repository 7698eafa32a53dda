"""Tells a 429 that shows a limit from one that is chance, or comes from a bad URL."""

from enum import Enum, auto
from math import sqrt

from foxmw.pacing.backend import Permit, Tally
from foxmw.pacing.learner_state import LearnerState

# A refusal adds 1 to a score and a success takes FORGIVEN off, so strays of a few percent seldom reach ALARM.
ALARM, FORGIVEN = 2.5, 0.08
# Holds cost too much to wait for an alarm. Two refusals in a row will do, or this many lone ones.
PAIR, LONE = 1.9, 8
# A real limit lets a CLEAN run of requests follow a cut. After DOUBTS cuts without one, lone refusals are strays.
CLEAN, DOUBTS = 150, 4
# From then on, a lone refusal cuts the rate only once in this many requests.
STRAY_HORIZON = 100
# A limit is confirmed by a BUNCH of refusals at once, or by an alarm SOON after its pace was lifted.
BUNCH, SOON = 4, 50
# It is also confirmed by more early refusals than this share of strays would explain...
STRAY_SHARE = 0.05
# ...and by three holds that each follow as many served requests, if that is at most this number.
SHORT_RUN = 16
# It takes FUTILE refusals, each within DENSE requests of the last, to show that slowing down does not help.
FUTILE, DENSE = 6, 60
# Such refusals bunch by chance, so an alarm then needs NOISE times their share more.
NOISE = 15
# A count may be off by this many requests, since some are always in flight.
MISCOUNT = 4


class Sign(Enum):
    """What a refusal shows."""

    LIMIT = auto()
    SHUT = auto()
    """Even the first request after a cut was refused."""
    STRAY = auto()
    NO_LIMIT = auto()
    """Slowing down has not helped."""


def judge(state: LearnerState, permit: Permit, hold: float, tally: Tally, *, paced: bool) -> Sign:
    """Counts a refusal in the host's state, and says what it shows."""
    run, bunch = tally.served - state.served, tally.refused - state.refused
    state.served, state.refused, state.runs = tally.served, tally.refused, [*state.runs[-2:], run]
    is_regular = hold > 0 and not (state.confirmed or state.background) and _are_alike(state.runs)
    state.confirmed |= is_regular or bunch >= BUNCH or _beats_chance(tally.refused, permit.number)
    if paced and run and (background := _background(state, run, tally)):
        state.background, state.confirmed, state.doubts, state.score = background, False, DOUBTS, 0.0
        return Sign.NO_LIMIT
    if paced and tally.pace.gap and permit.number == state.cut + 1:
        state.confirmed |= not hold
        return Sign.SHUT
    earlier = max(state.score - max(FORGIVEN, 3 * state.background) * run, 0)
    state.score = max(earlier + 1, ALARM * is_regular)
    state.crowd = min(state.crowd, permit.in_flight) if earlier else permit.in_flight
    # Strays fall close together now and then, so a host that has only sent strays needs one refusal more.
    if state.score >= ALARM + (state.lifted_at > 0 and not state.confirmed) + NOISE * state.background:
        # An alarm earns one more cut, since its own estimate is a rough one.
        state.doubts = min(state.doubts, DOUBTS - 1)
        return Sign.LIMIT
    if not paced:
        is_costly = hold and (tally.refused >= LONE or state.score >= PAIR)
        return Sign.LIMIT if is_costly and state.doubts < DOUBTS else Sign.STRAY
    if state.horizon:
        _weigh_doubts(state, permit, run)
        if state.doubts >= DOUBTS and not state.confirmed:
            # If there is a limit after all, an alarm will soon confirm it.
            state.lifted_at = tally.admitted
            return Sign.NO_LIMIT
    return Sign.LIMIT if state.doubts < DOUBTS or permit.number - state.cut >= STRAY_HORIZON else Sign.STRAY


def weigh_search(state: LearnerState, permit: Permit) -> None:
    """Settles how far to trust the refusals that have just started a search."""
    state.confirmed |= state.lifted_at > 0 and permit.number < state.lifted_at + SOON
    # Refusals that begin after a long run at full speed get one cut to prove a limit.
    state.doubts = 0 if state.confirmed or permit.number < SOON else DOUBTS - 1


def _beats_chance(refused: int, sent: int) -> bool:
    expected = STRAY_SHARE * sent
    return sent < SOON and refused > expected + 3 * sqrt(expected) + 0.5


def _are_alike(runs: list[int]) -> bool:
    return len(runs) == 3 and min(runs) > 1 and max(runs) <= min(min(runs) + 1, SHORT_RUN)


def _background(state: LearnerState, run: int, tally: Tally) -> float:
    """The share of requests that is refused at any rate, as when that share of the URLs is bad; 0 unless it shows.

    Under a real limit, a lower rate is refused less and gets as many pages. Here it only gets fewer.
    """
    if run > DENSE or not state.series:
        state.series = [tally.now, tally.served, tally.refused]
    since, served, refused = state.series
    served, refused = tally.served - served, tally.refused - refused
    is_slower = served * tally.pace.gap > 1.25 * (tally.now - since)
    return refused / (served + refused) if is_slower and FUTILE <= refused < served else 0.0


def _weigh_doubts(state: LearnerState, permit: Permit, run: int) -> None:
    """A paced host is expected to refuse once the rate has crept up, but not soon after a cut."""
    if state.confirmed:
        state.doubts = 0 if run >= CLEAN else min(state.doubts + 1, DOUBTS)
    elif permit.number - state.cut >= min(CLEAN, state.horizon / 2):
        state.doubts = max(state.doubts - 1, 0)
    elif run > MISCOUNT:
        state.doubts += 2

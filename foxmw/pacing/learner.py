"""Learns a host's unpublished limit from its 429s.

A run of refusals starts a search: the rate begins low and climbs fast. By the next refusal, what the host
has accepted shows its limit. The rate is cut to just under that and creeps up, in the end steeply, until it
is refused again or no longer binds. `python -m benchmarks.learner` shows what a constant is worth.
"""

from typing import NamedTuple

from foxmw.pacing.backend import Outcome, Pace, Permit, Tally
from foxmw.pacing.notes import Mark, Notes

# A refusal adds 1 to a score and a success takes FORGIVEN off, so strays of a few percent seldom reach ALARM.
ALARM, FORGIVEN = 2.5, 0.08
# A real limit lets a CLEAN run of requests follow a cut. After DOUBTS cuts without one, only an alarm counts.
CLEAN, DOUBTS = 150, 5
# A cut lands this far under the estimate. No smaller change of rate is worth a call to the backend.
MARGIN = 0.015
# The next refusal is planned this many requests ahead, or this many holds, so that it costs 2% at most...
HORIZON, HOLDS = 250, 50
# ...but an estimate is trusted for only this many times the requests that it rests on.
TRUST = 20
# A count may be off by this many requests, since some are always in flight.
MISCOUNT = 4
# However long a host stays shut, it is tried this often.
LONGEST_GAP = 30.0


class Lesson(NamedTuple):
    pace: Pace
    reason: str


class _Change(NamedTuple):
    reason: str
    gap: float = 0.0
    concurrency: int = 0


def learn(permit: Permit, outcome: Outcome, tally: Tally) -> Lesson | None:
    """The next pace after one outcome, or None to keep the present one."""
    pace = tally.pace
    if not (outcome.refused or (outcome.served and (pace.gap or pace.concurrency))):
        return None
    notes = Notes.read(tally)
    # The last cut has already answered for what was under way.
    if permit.number <= notes.cut:
        return None
    change = _refused(notes, permit, outcome.hold, tally) if outcome.refused else _grow(notes, permit, tally)
    if change is None:
        return None
    gap = min(change.gap, LONGEST_GAP)
    return Lesson(Pace(pace.version + 1, gap, change.concurrency, notes.memo()), change.reason)


def _refused(notes: Notes, permit: Permit, hold: float, tally: Tally) -> _Change:
    pace, accepted = tally.pace, permit.number - tally.refused
    paced = bool(notes.marks and (pace.gap or pace.concurrency))
    run, notes.served = tally.served - notes.served, tally.served
    if paced:
        notes.recount(accepted)
    if paced and pace.gap and permit.number == notes.cut + 1:
        return _still_shut(notes, permit, hold, tally)
    if paced and run >= CLEAN and not notes.score:
        notes.doubts = 0
    earlier = max(notes.score - FORGIVEN * run, 0)
    notes.score = earlier + 1
    notes.crowd = min(notes.crowd, permit.in_flight) if earlier else permit.in_flight
    # A lone refusal is expected of a paced host, and holds cost too much to wait for an alarm.
    believed = notes.doubts < DOUBTS and (paced or (hold and tally.refused > 1))
    if notes.score < ALARM and not believed:
        if hold and not notes.marks:
            notes.burst = tally.admitted - tally.refused
        return _Change("noted", pace.gap, pace.concurrency)
    if paced:
        notes.cap = _cap(notes, accepted, pace)
        _settle(notes, permit, hold, tally)
    else:
        accepted = tally.admitted - tally.refused
        _start_search(notes, accepted, hold, tally.mean_gap)
    # An alarm earns one more cut, since its own estimate is a rough one.
    notes.doubts = notes.doubts + 1 if notes.score < ALARM else min(notes.doubts + 1, DOUBTS - 1)
    notes.score, notes.marks = 0.0, [Mark(permit.at + hold, accepted)]
    notes.cut, notes.cut_at, notes.cut_crowd = tally.admitted, permit.at, notes.crowd
    return _Change("refused", 0.0 if notes.cap else 1 / notes.rate, notes.cap)


def _start_search(notes: Notes, accepted: int, hold: float, mean_gap: float) -> None:
    """Guesses that the host allows one burst in the time that it took, with its hold, or in a second."""
    if notes.marks:
        notes.burst = max(accepted - notes.marks[0].accepted, 1)
    else:
        # A hold may have parted two bursts.
        notes.burst = max(min(notes.burst, accepted), accepted - notes.burst, 1)
    # An idle spell inflates the mean gap, and a high guess costs only one more refusal.
    notes.rate = notes.burst / max(notes.burst * min(mean_gap, 0.2) + hold, 1.0)
    notes.evidence, notes.horizon, notes.cap = 0, 0.0, 0


def _still_shut(notes: Notes, permit: Permit, hold: float, tally: Tally) -> _Change:
    """Even the first request after a cut is refused, as when a window is used up. Retries must outlast it."""
    count, end = max(notes.evidence, notes.burst), permit.at + hold
    notes.rate = count / (count / notes.rate + max(end - notes.marks[0].at, 0))
    notes.marks, notes.cut = [Mark(end, permit.number - tally.refused)], tally.admitted
    gap = max(tally.pace.gap, 0.0 if hold else (permit.at - notes.cut_at) / 3)
    # A host that has never served may have no rate at all, and its requests should come to an end.
    return _Change("shut", gap if tally.served else min(gap, 1.0))


def _settle(notes: Notes, permit: Permit, hold: float, tally: Tally) -> None:
    shown, count = notes.shown(permit.at, hold, permit.number - tally.refused)
    rate, before = shown * (1 - MARGIN), notes.rate
    if gap := tally.pace.gap:
        # A short sample can be far too low, so the firmer the last estimate, the less of it one cut takes.
        kept = 0.125 if not notes.horizon else 0.85 if notes.score < ALARM else 0.5
        notes.rate = max(min(rate, (1 - 3 * MARGIN) / gap), before * kept, 1 / LONGEST_GAP)
    else:
        notes.rate = max(rate, before)
    confirmed = notes.horizon and 0.9 < notes.rate / before < 1.1
    notes.evidence = max(count, MISCOUNT) + (notes.evidence if confirmed else 0)
    # The limit is no higher than the count would allow with no burst at all, nor than what was refused.
    headroom = max(1 / (gap * notes.rate) - 1, 0) if gap else 1
    notes.reach = min(2 * MARGIN + max(MISCOUNT, notes.burst) / notes.evidence, headroom)
    notes.horizon = min(TRUST * notes.evidence, max(HORIZON, HOLDS * hold * notes.rate))


def _cap(notes: Notes, accepted: int, pace: Pace) -> int:
    """The most requests at once, if that explains the refusal better than a rate does; else 0."""
    if pace.concurrency:
        # A real cap refuses as soon as it is passed, and never before.
        at_once = accepted - notes.marks[-1].accepted <= 3 * pace.concurrency
        return pace.concurrency - 1 if pace.concurrency > notes.cap and at_once else 0
    if notes.horizon:
        # At any rate, two requests overlap now and then.
        usual = max(2, *(mark.in_flight for mark in notes.marks))
        crowded = len(notes.marks) > 4 and notes.crowd == notes.cut_crowd > usual
    else:
        crowded = notes.crowd >= notes.burst - 1
    return notes.crowd - 1 if crowded else 0


def _grow(notes: Notes, permit: Permit, tally: Tally) -> _Change | None:
    pace, run, accepted = tally.pace, permit.number - notes.cut, permit.number - 1 - tally.refused
    if not notes.marks:
        return _Change("lifted")
    first = len(notes.marks) == 1
    if notes.horizon:
        # By the horizon it has covered its reach. Past it, the limit may be gone.
        way = run / notes.horizon
        gain, step = 1 + notes.reach * way + way**6 / 10, MARGIN
    else:
        notes.recount(accepted)
        # The first guess doubles within half a burst, or 25 requests.
        gain, step = 1 + 2 * run / min(notes.burst, 50), 10 * MARGIN
    if notes.cap:
        change = _Change("probing", concurrency=int(notes.cap * gain))
        due, slack = change.concurrency > pace.concurrency, permit.in_flight < pace.concurrency / 2
    else:
        change = _Change("probing", 1 / (notes.rate * gain))
        due = first or pace.gap > change.gap * (1 + step)
        # The mean gap takes some 32 requests to forget a hold.
        slack = tally.served - notes.served > 32 and tally.mean_gap > 4 * change.gap
    if not due:
        return None
    notes.mark(Mark(permit.at, accepted, permit.in_flight))
    return _Change("lifted") if gain > 2 and slack else change

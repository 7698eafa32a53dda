"""Learns a host's unpublished limit from its 429s."""

import json
from dataclasses import astuple, dataclass, field
from math import exp, inf, log
from typing import NamedTuple

from foxmw.pacing.backend import Outcome, Pace, Permit, Tally

ALARM = 3.0
FORGIVEN = 0.1
MARGIN = 0.98
CUT = 0.96
SEARCH = 2.0
HORIZON = 300
HOLDS = 25
PER = 12
STEP = 1.02
MARKS = 12
LONGEST_GAP = 30.0


class Lesson(NamedTuple):
    pace: Pace
    reason: str


@dataclass(slots=True)
class Notes:
    score: float = 0.0
    served: int = 0
    refused: int = 0
    burst: float = 0
    crowd: int = 0
    least: int = 0
    count: float = 0.0
    span: float = 0.0
    horizon: float = 0.0
    cap: int = 0
    cut: int = 0
    cut_served: int = 0
    cut_at: float = 0.0
    marks: list[list[float]] = field(default_factory=list)


def learn(permit: Permit, outcome: Outcome, tally: Tally) -> Lesson | None:
    """The next pace after one outcome, or None to keep the present one."""
    pace = tally.pace
    if not (outcome.refused or (outcome.served and (pace.gap or pace.concurrency))):
        return None
    notes = Notes(*json.loads(pace.memo or "[]"))
    if permit.number <= notes.cut:
        return None
    change = _refused(notes, permit, outcome, tally) if outcome.refused else _served(notes, permit, tally)
    if change is None:
        return None
    gap, cap, reason = change
    return Lesson(Pace(pace.version + 1, gap, cap, json.dumps(astuple(notes))), reason)


def _refused(notes, permit, outcome, tally):
    pace = tally.pace
    paced = pace.gap or pace.concurrency
    taken, end = permit.number - tally.refused, permit.at + outcome.hold
    if pace.gap and tally.served == notes.cut_served:
        notes.span += max(end - notes.cut_at, 0)
        notes.cut_at, notes.cut = max(end, notes.cut_at), tally.admitted
        notes.marks = [[end, taken, 0]]
        return (
            pace.gap
            if outcome.hold
            else min(max(pace.gap, (permit.at - notes.least) / 4), LONGEST_GAP if tally.served else 1),
            0,
            "silent",
        )
    left = max(notes.score - FORGIVEN * (tally.served - notes.served), 0)
    notes.crowd = min(notes.crowd, permit.in_flight) if notes.crowd else permit.in_flight
    notes.score = left + tally.refused - notes.refused
    again = notes.refused
    notes.served, notes.refused = tally.served, tally.refused
    if notes.score < ALARM and not (outcome.hold and again):
        return pace.gap, pace.concurrency, "noted"
    notes.score = 0
    sending = 1 / pace.gap if pace.gap else 1 / max(tally.mean_gap, 1e-6)
    cap = 0
    best = (0, 1)
    for at, count, known in notes.marks:
        n, t = (taken - count - notes.burst, permit.at - at) if known else (taken - count, end - at)
        if t > 0 and n / t > best[0] / best[1]:
            best = n, t
    if not notes.marks or (not paced and best[0] / best[1] < sending / 4 and best[1] > 60):
        notes.burst = max(taken, 1)
        notes.count, notes.span, notes.horizon = (
            notes.burst,
            max(outcome.hold, 1.0, min(taken / sending, 60) + outcome.hold),
            0,
        )
        notes.cap = -notes.crowd
    else:
        if notes.crowd > 1 and (
            notes.crowd == -notes.cap
            or 0 < notes.cap < notes.crowd
            or (pace.concurrency and permit.in_flight > notes.cap and notes.crowd > notes.cap)
        ):
            cap = notes.crowd - 1
        notes.cap = cap
        rate = max(min(best[0] / best[1] * MARGIN, sending * CUT), min(sending / 8, 1 / best[1]))
        notes.count = max(best[0], 1)
        notes.span = notes.count / rate
        notes.horizon = max(min(PER * notes.count, HORIZON), HOLDS * min(outcome.hold, 1) * rate)
    notes.cut, notes.cut_served, notes.cut_at, notes.least = tally.admitted, tally.served, end, permit.at
    notes.marks = [[end, taken, 0]]
    return 0.0 if cap else min(notes.span / notes.count, LONGEST_GAP), cap, "refused"


def _served(notes, permit, tally):
    pace = tally.pace
    run = tally.served - notes.cut_served
    if notes.horizon:
        p = run / notes.horizon
        gain = 1 + 0.05 * p + 0.1 * p**4
    else:
        gain = 1 + SEARCH * run / notes.count
    if notes.cap > 0:
        cap = int(notes.cap * gain)
        if cap == pace.concurrency:
            return None
        if gain > 2 and permit.in_flight < pace.concurrency / 2:
            return 0.0, 0, "lifted"
        return 0.0, cap, "probing"
    gap = notes.span / notes.count / gain
    if pace.gap / gap < STEP:
        return None
    if gain > 2 and tally.mean_gap > 4 * gap and run > 32:
        return 0.0, 0, "lifted"
    notes.marks = [
        notes.marks[0],
        *notes.marks[1:][-MARKS:],
        [permit.at, permit.number - 1 - tally.refused, 1],
    ]
    return gap, 0, "probing"

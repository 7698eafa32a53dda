"""Learns a host's unpublished limit from its 429s."""

from typing import NamedTuple

from foxmw.pacing.backend import Outcome, Pace, Permit, Tally


class Lesson(NamedTuple):
    pace: Pace
    reason: str


def learn(permit: Permit, outcome: Outcome, tally: Tally) -> Lesson | None:
    """The next pace after one outcome, or None to keep the present one."""
    if outcome.refused and permit.pace.version == tally.pace.version:
        return Lesson(Pace(tally.pace.version + 1, max(tally.pace.gap, 0.02) * 1.5), "refused")
    return None

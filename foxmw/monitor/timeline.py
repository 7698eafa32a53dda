"""One host's requests over time, in a bounded number of intervals."""

from collections import defaultdict
from dataclasses import dataclass

MAX_INTERVALS = 120


@dataclass(slots=True)
class Interval:
    attempts: int = 0
    status_429: int = 0
    limited: int = 0
    """Attempts that had a limit on their rate."""
    gaps: float = 0.0
    """The sum of 1 / rate over those attempts."""

    @property
    def limit(self) -> float:
        """Requests a second, or 0."""
        return self.limited / self.gaps if self.gaps else 0.0


class Timeline:
    """Intervals of `width` seconds. The width doubles whenever they would be too many."""

    __slots__ = ("intervals", "width")

    def __init__(self) -> None:
        self.width = 1
        self.intervals: dict[int, Interval] = defaultdict(Interval)

    def at(self, seconds: float) -> Interval:
        while seconds >= self.width * MAX_INTERVALS:
            self.coarsen()
        return self.intervals[int(seconds / self.width)]

    def coarsen(self) -> None:
        narrow, self.intervals = self.intervals, defaultdict(Interval)
        self.width *= 2
        for index, part in narrow.items():
            whole = self.intervals[index // 2]
            whole.attempts += part.attempts
            whole.status_429 += part.status_429
            whole.limited += part.limited
            whole.gaps += part.gaps

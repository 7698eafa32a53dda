"""One host's requests over time, in a bounded number of slices."""

from collections import defaultdict
from dataclasses import dataclass

MAX_SLICES = 120


@dataclass(slots=True)
class Slice:
    attempts: int = 0
    too_many: int = 0
    """Responses with status 429."""
    limited: int = 0
    """Attempts that had a limit on their rate."""
    gaps: float = 0.0
    """The sum of 1 / rate over those attempts."""

    @property
    def limit(self) -> float:
        """Requests a second, or 0."""
        return self.limited / self.gaps if self.gaps else 0.0


class Timeline:
    """Slices of `width` seconds. The width doubles whenever they would be too many."""

    __slots__ = ("slices", "width")

    def __init__(self) -> None:
        self.width = 1
        self.slices: dict[int, Slice] = defaultdict(Slice)

    def at(self, seconds: float) -> Slice:
        while seconds >= self.width * MAX_SLICES:
            self.coarsen()
        return self.slices[int(seconds / self.width)]

    def coarsen(self) -> None:
        narrow, self.slices = self.slices, defaultdict(Slice)
        self.width *= 2
        for index, part in narrow.items():
            whole = self.slices[index // 2]
            whole.attempts += part.attempts
            whole.too_many += part.too_many
            whole.limited += part.limited
            whole.gaps += part.gaps

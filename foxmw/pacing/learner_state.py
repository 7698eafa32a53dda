"""What the learner remembers of one host. It travels as JSON in the host's pace."""

import json
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from foxmw.pacing.backend import Tally

FORMAT = "1:"
MOST_CHECKPOINTS = 16


class Checkpoint(NamedTuple):
    at: float
    accepted: int
    in_flight: int = 0


@dataclass
class LearnerState:
    score: float = 0.0
    """How dense the refusals since the last cut were."""
    served: int = 0
    refused: int = 0
    """The host's counts at the last refusal."""
    runs: list[int] = field(default_factory=list)
    """How many requests were served between the latest refusals."""
    crowd: int = 0
    """The fewest requests in flight at the latest refusals."""
    doubts: int = 0
    """Cuts in a row that did not stop the refusals."""
    lifted_at: int = 0
    """The number of the last permit before the pace was lifted because of those doubts."""
    confirmed: bool = False
    """Whether the host has shown that it has a limit, and does not only send strays."""
    series: list[float] = field(default_factory=list)
    """The time, and the counts of served and refused, when the refusals began to come close together."""
    background: float = 0.0
    """The share of requests that the host refuses at any rate."""
    searches: int = 0
    burst: int = 0
    """What the host accepted before the search: more than it can have in store."""
    rate: float = 0.0
    """Requests a second at the last cut. Under a `cap`, the rate to fall back on."""
    cap: int = 0
    proven: float = 0.0
    """The highest rate that the host has sustained lately."""
    evidence: float = 0.0
    """How many requests `rate` rests on."""
    horizon: float = 0.0
    """Requests from the cut to where the growth turns steep; 0 in a search."""
    reach: float = 0.0
    """The share by which the limit may lie above `rate`."""
    cut: int = 0
    """The number of the last permit before the cut."""
    cut_at: float = 0.0
    cut_crowd: int = 0
    marks: list[Checkpoint] = field(default_factory=list)
    """The end of the cut's hold, then the later changes of pace."""

    @classmethod
    def read(cls, tally: Tally) -> Self:
        """The state in a host's pace. It is blank if its format is unknown, or the backend has lost its counts."""
        if not tally.pace.memo.startswith(FORMAT):
            return cls()
        state = cls(**json.loads(tally.pace.memo.removeprefix(FORMAT)))
        state.marks = [Checkpoint(*point) for point in state.marks]
        return state if state.cut <= tally.admitted else cls()

    def memo(self) -> str:
        return FORMAT + json.dumps(vars(self), separators=(",", ":"))

    def add_checkpoint(self, point: Checkpoint) -> None:
        if len(self.marks) == MOST_CHECKPOINTS:
            # The older they are, the sparser they get.
            del self.marks[1:-4:2]
        self.marks.append(point)

    def recount(self, accepted: int) -> None:
        """A search starts before the host has answered for its whole burst. This corrects it afterwards."""
        if not self.horizon and len(self.marks) == 1:
            burst = max(self.burst + accepted - self.marks[0].accepted, 1)
            self.rate *= burst / self.burst
            self.burst, self.marks = burst, [Checkpoint(self.marks[0].at, accepted)]

    def shown(self, at: float, hold: float, accepted: int) -> tuple[float, int]:
        """The highest rate that the host has proved by a refusal at `at`, and the requests that prove it.

        It had nothing in store at the cut, and less than `burst` at any checkpoint. The rest came from its rate.
        """
        cut, *later = self.marks
        spans = [(accepted - cut.accepted, at + hold - cut.at)]
        spans += [(accepted - point.accepted - (self.burst - 1), at - point.at) for point in later]
        return max(((count / seconds, count) for count, seconds in spans if seconds > 0), default=(0.0, 0))

"""What the learner remembers of one host. It travels as JSON in the host's pace."""

import json
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from foxmw.pacing.backend import Tally

FORMAT = "2:"
MAX_CHECKPOINTS = 16


class Checkpoint(NamedTuple):
    at: float
    accepted: int
    in_flight: int = 0


@dataclass
class LearnerState:
    # The refusals. A run is the requests between two of them.
    served: int = 0
    refused: int = 0
    """The host's counts at the last refusal."""
    score: float = 0.0
    """How dense the refusals since the last cut were."""
    streak: int = 0
    """How many have come since the last success."""
    crowd: int = 0
    """The fewest requests in flight at the refusals that make up the score."""
    run_start: int = 0
    run_at: float = 0.0
    """The number of the refusal that ended the last run, and the end of its hold."""
    last_run: int = 0
    alike: int = 0
    """How many runs in a row were about that long."""
    period: int = 0
    """A length of run that the host keeps to at any rate."""
    strays: int = 0
    usual_run: float = 0.0
    sustained: float = 0.0
    """The highest rate of a whole run, with its hold."""

    # The burst that started the search.
    searches: int = 0
    held: int = 0
    start: int = 0
    """The number of the last permit before a hold, until `start` is set to how many had been accepted by then."""
    burst: int = 0
    """What the host accepted: at least as many as it can have in store."""
    took: float = 0.0
    answered: int = 0
    """How long it lasted, and how many of its requests went well before its end."""
    counted: bool = False

    # The estimate.
    holds: bool = False
    """Whether the last cut came with a hold."""
    rate: float = 0.0
    """Requests a second at the last cut. Under a `cap`, the rate to fall back on."""
    cap: int = 0
    low: float = 0.0
    high: float = 0.0
    hits: int = 0
    """The range in which refusals with holds put the limit, and how many more have agreed with it."""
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
    """The cut or the end of the last hold, then the later changes of pace."""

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
        if len(self.marks) == MAX_CHECKPOINTS:
            # The older they are, the sparser they get.
            del self.marks[1:-4:2]
        self.marks.append(point)

    def recount(self, accepted: int) -> None:
        """A search starts before the host has answered for its whole burst. This corrects it afterwards."""
        if not self.counted:
            burst = max(self.burst + accepted - self.marks[0].accepted, 1)
            self.rate *= burst / self.burst
            self.burst, self.marks, self.counted = burst, [Checkpoint(self.marks[0].at, accepted)], True

    def shown(self, at: float, hold: float, accepted: int, *, refills: bool = False) -> tuple[float, int]:
        """The rate that the host has shown by a refusal at `at`, and the requests that show it.

        It had nothing in store at the cut, and at most `burst` at any checkpoint. The rest came from its rate.
        With `refills`, the burst is taken to include the tokens that came back while it lasted.
        """
        cut, *later = self.marks
        spans = [(accepted - cut.accepted, at + hold - cut.at)]
        for point in later:
            # The refused request counts too, since the host had nearly a token for it.
            count, seconds = accepted + 1 - point.accepted - self.burst, at - point.at
            if count > 1:
                back = int(count * self.took / (seconds - self.took)) if refills and seconds > self.took else 0
                spans.append((count + min(back, self.answered, count), seconds))
        return max(((count / seconds, count) for count, seconds in spans if seconds > 0), default=(0.0, 0))

"""A bounded list of the URLs that gave no page."""

from collections import Counter, defaultdict
from typing import NamedTuple

from foxmw.events import Event
from foxmw.monitor.host_stats import MAX_REASONS, failure_of
from foxmw.monitor.text import Labels, safe_error, safe_line

MAX_LISTED = 1000
MAX_FOR_A_REASON = 250
# Listed even when the list is full, so that a flood of common failures hides no rare one.
LEAST_FOR_A_REASON = 5


class Failure(NamedTuple):
    seconds: float
    """Since the start."""
    url: str
    message: str


class Failures:
    def __init__(self) -> None:
        self.listed: dict[str, list[Failure]] = defaultdict(list)
        self.counts: Counter[str] = Counter()
        self._reasons, self._length = Labels(MAX_REASONS), 0

    def add(self, event: Event, seconds: float) -> None:
        """Takes any "done", "failed" or "lost" event."""
        if not (failure := event.reason if event.kind == "lost" else failure_of(event)):
            return
        reason = self._reasons[failure]
        self.counts[reason] += event.count
        room = MAX_FOR_A_REASON if self._length < MAX_LISTED else LEAST_FOR_A_REASON
        if len(self.listed[reason]) < room:
            self._length += 1
            self.listed[reason].append(Failure(seconds, safe_line(event.url), safe_error(_message(event))))


def _message(event: Event) -> str:
    if event.kind != "done":
        return event.detail
    return f"Status {event.status}, after the last retry" if event.reason else f"Status {event.status}"

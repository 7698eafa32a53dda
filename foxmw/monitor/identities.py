"""How each proxy and key fared."""

from collections import Counter, defaultdict

from foxmw.events import Event
from foxmw.monitor.table import Cell, Column
from foxmw.monitor.text import duration, safe_line

OUTCOMES = ("served", "refused", "failed")
COLUMNS = (Column("proxy or key"), *(Column(title, numeric=True) for title in (*OUTCOMES, "latency")))


class IdentityStats(defaultdict[str, Counter[str]]):
    """Counts by label and outcome. The config bounds their number."""

    def __init__(self) -> None:
        super().__init__(Counter)
        self._seconds: dict[str, float] = defaultdict(float)

    def add(self, event: Event) -> None:
        self[event.detail][event.reason] += 1
        self._seconds[event.detail] += event.seconds

    def rows(self, most: int) -> list[list[Cell]]:
        """Those with the most trouble come first, and all past `most` share a row."""
        labels = sorted(self, key=lambda label: (self[label]["served"] - self[label].total(), label))
        rows = [self._row(label, [label]) for label in labels[:most]]
        return [*rows, self._row(f"({len(others):,} others)", others)] if (others := labels[most:]) else rows

    def _row(self, title: str, labels: list[str]) -> list[Cell]:
        counts = [sum(self[label][outcome] for label in labels) for outcome in OUTCOMES]
        latency = duration(sum(map(self._seconds.__getitem__, labels)) / sum(counts))
        return [[safe_line(title, 70)], *([f"{count:,}"] for count in counts), [latency]]

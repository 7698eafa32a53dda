"""The table by host: its cells, which the log and the report share, and its form in the log."""

from itertools import zip_longest
from typing import NamedTuple

from foxmw.monitor.host_stats import HostTally, Tally
from foxmw.monitor.text import by_reason, duration, per_second, shown

MAX_CELL_LINES = 4
Cell = list[str]


class Column(NamedTuple):
    title: str
    numeric: bool = False


COLUMNS = (
    Column("host"),
    Column("pages", numeric=True),
    Column("retries", numeric=True),
    Column("blocks", numeric=True),
    Column("skipped"),
    Column("failed"),
    Column("latency", numeric=True),
    Column("limit", numeric=True),
    Column("waited most on"),
)


def rows(tally: Tally, hosts: int) -> list[list[Cell]]:
    """The busiest hosts, the rest as one row, and the total if there are several."""
    busiest = tally.busiest(hosts)
    return [_row(host) for host in ([*busiest, tally.total()] if len(busiest) > 1 else busiest)]


def _row(host: HostTally) -> list[Cell]:
    waited = max(host.waits, key=host.waits.__getitem__, default=None)
    return [
        [shown(host.name, 50) or "(no host)"],
        [f"{host.pages:,}"],
        [f"{host.retries:,}"],
        [f"{host.blocks:,}"],
        _reasons(host.skips),
        _reasons(host.failures),
        [duration(host.wire_seconds / host.responses) if host.responses else "-"],
        [per_second(host.rate) if host.rate else "-"],
        ["-" if waited is None else f"{waited} ({duration(host.waits[waited])})"],
    ]


def _reasons(counts: dict[str, int]) -> Cell:
    lines = by_reason(counts)
    if len(lines) > MAX_CELL_LINES:
        rest = sorted(counts.values(), reverse=True)[MAX_CELL_LINES - 1 :]
        lines[MAX_CELL_LINES - 1 :] = [f"{sum(rest):,} more"]
    return lines or ["-"]


def as_text(table: list[list[Cell]]) -> str:
    lines = [tuple(column.title for column in COLUMNS)]
    for row in table:
        lines += zip_longest(*row, fillvalue="")
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, tuple("-" * width for width in widths))
    return "\n".join(
        "  ".join(
            text.rjust(width) if column.numeric else text.ljust(width)
            for text, width, column in zip(line, widths, COLUMNS, strict=True)
        ).rstrip()
        for line in lines
    )

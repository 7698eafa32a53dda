"""The table by host. The log and the HTML report share its rows."""

from collections import Counter
from itertools import zip_longest
from typing import NamedTuple

from foxmw.monitor.host_stats import HostStats, StatsByHost
from foxmw.monitor.text import duration, in_columns, per_second, safe_line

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
    Column("lost", numeric=True),
    Column("latency", numeric=True),
    Column("limit", numeric=True),
    Column("waited most on"),
)


def rows(stats: StatsByHost, hosts: int) -> list[list[Cell]]:
    """The busiest hosts, the rest as one row, and the total if there are several."""
    busiest = stats.busiest(hosts)
    return [_row(host) for host in ([*busiest, stats.total()] if len(busiest) > 1 else busiest)]


def _row(host: HostStats) -> list[Cell]:
    waited = max(host.waits, key=host.waits.__getitem__, default=None)
    return [
        [safe_line(host.name, 50) or "(no host)"],
        [f"{host.pages:,}"],
        [f"{host.retries:,}"],
        [f"{host.blocks:,}"],
        _reasons(host.skips),
        _reasons(host.failures),
        [f"{host.lost.total():,}"],
        [duration(host.download_seconds / host.responses) if host.responses else "-"],
        [per_second(host.rate) if host.rate else "-"],
        ["-" if waited is None else f"{waited} ({duration(host.waits[waited])})"],
    ]


def _reasons(counts: Counter[str]) -> Cell:
    ranked = counts.most_common()
    if len(ranked) > MAX_CELL_LINES:
        ranked[MAX_CELL_LINES - 1 :] = [("more", sum(count for _, count in ranked[MAX_CELL_LINES - 1 :]))]
    return [f"{count:,} {reason}" for reason, count in ranked] or ["-"]


def as_text(table: list[list[Cell]], columns: tuple[Column, ...] = COLUMNS) -> str:
    lines = [tuple(column.title for column in columns)]
    for row in table:
        lines += zip_longest(*row, fillvalue="")
    titles, *body = in_columns(lines, right=[number for number, column in enumerate(columns) if column.numeric])
    return "\n".join("  ".join(line).rstrip() for line in (titles, ["-" * len(title) for title in titles], *body))

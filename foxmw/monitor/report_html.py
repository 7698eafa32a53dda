"""The report as HTML. All text from sites and users is escaped here."""

from html import escape
from importlib.resources import files
from string import Template

from foxmw.monitor import identities, table
from foxmw.monitor.failures import Failure, Failures
from foxmw.monitor.host_stats import HostStats, StatsByHost
from foxmw.monitor.plot import plot
from foxmw.monitor.text import duration, per_second, plural, safe_line

TABLE_HOSTS = 100
PLOTTED_HOSTS = 24
# A longer list starts folded.
OPEN_LIST = 20


def render(
    name: str,
    summary: str,
    seconds: float,
    stats: StatsByHost,
    failures: Failures,
    lost: Failures,
    used: identities.IdentityStats,
) -> str:
    template = Template(files("foxmw.monitor").joinpath("report.html").read_text("utf-8"))
    return template.substitute(
        name=escape(safe_line(name)),
        summary=escape(safe_line(summary, 1000)),
        figures=_figures(stats.total(), seconds),
        table=_table(table.COLUMNS, table.rows(stats, TABLE_HOSTS)),
        identities=_identities(used),
        plots="".join(_figure(host, seconds) for host in stats.busiest(PLOTTED_HOSTS))
        or "<p>No request went on the wire.</p>",
        lost=_by_reason(lost),
        failures=_by_reason(failures),
    )


def _by_reason(failures: Failures) -> str:
    lists = (_failures(reason, count, failures.listed[reason]) for reason, count in failures.counts.most_common())
    return "".join(lists) or "<p>None.</p>"


def _figures(total: HostStats, seconds: float) -> str:
    figures = {
        "pages": f"{total.pages:,}",
        "speed": per_second(total.pages / seconds if seconds else 0),
        "retries": f"{total.retries:,}",
        "429s": f"{total.status_429:,}",
        "blocks": f"{total.blocks:,}",
        "skipped": f"{sum(total.skips.values()):,}",
        "failed": f"{sum(total.failures.values()):,}",
        "lost": f"{total.lost.total():,}",
    }
    return "".join(f"<div><dt>{title}</dt><dd>{value}</dd></div>" for title, value in figures.items())


def _identities(used: identities.IdentityStats) -> str:
    rows = used.rows(TABLE_HOSTS)
    return f'<h2>Proxies and keys</h2><div class="hosts">{_table(identities.COLUMNS, rows)}</div>' if rows else ""


def _table(columns: tuple[table.Column, ...], rows: list[list[table.Cell]]) -> str:
    titles = [[column.title] for column in columns]
    body = "".join(_row("td", columns, row) for row in rows)
    return f"<table><thead>{_row('th', columns, titles)}</thead><tbody>{body}</tbody></table>"


def _row(tag: str, columns: tuple[table.Column, ...], row: list[table.Cell]) -> str:
    cells = (
        f'<{tag} class="{"number" if column.numeric else "text"}">{"<br>".join(map(escape, cell))}</{tag}>'
        for column, cell in zip(columns, row, strict=True)
    )
    return f"<tr>{''.join(cells)}</tr>\n"


def _figure(host: HostStats, seconds: float) -> str:
    if host.timeline is None:
        return ""
    limit = f"last limit {per_second(host.rate)}" if host.rate else "no rate limit at the end"
    facts = f"{plural(host.attempts, 'request')}, {host.status_429:,} answered 429, {limit}"
    caption = f"<figcaption><b>{escape(safe_line(host.name))}</b> <span>{facts}</span></figcaption>"
    return f"<figure>{caption}{plot(host.timeline, seconds)}</figure>\n"


def _failures(reason: str, count: int, listed: list[Failure]) -> str:
    note = plural(count, "request") + (f", the first {len(listed):,} listed" if len(listed) < count else "")
    rows = "".join(
        f'<tr><td class="number">{duration(failure.seconds)}</td><td class="url">{escape(failure.url)}</td>'
        f"<td>{escape(failure.message)}</td></tr>\n"
        for failure in listed
    )
    return (
        f"<details{' open' if len(listed) <= OPEN_LIST else ''}>"
        f"<summary><b>{escape(reason)}</b> <span>{note}</span></summary><table>{rows}</table></details>\n"
    )

"""`monitor.summary`: a run's verdict and table, for programs."""

import json
from datetime import UTC, datetime

from foxmw.monitor.host_stats import HostStats, StatsByHost
from foxmw.monitor.text import safe_line
from foxmw.monitor.verdict import Verdict

VERSION = 1
HOSTS = 100


def render(name: str, started: float, seconds: float, reason: str, stats: StatsByHost, verdict: Verdict | None) -> str:
    """A `Client` has no verdict."""
    summary = {
        "version": VERSION,
        "name": name,
        "started": datetime.fromtimestamp(started, UTC).isoformat(timespec="seconds"),
        "seconds": round(seconds, 3),
        "finish_reason": reason,
        "verdict": verdict and verdict.name,
        "problems": verdict.problems if verdict else [],
        "requests": verdict and verdict.requests,
        "total": _row(stats.total()),
        "hosts": {safe_line(host.name): _row(host) for host in stats.busiest(HOSTS)},
    }
    return json.dumps(summary, indent=2) + "\n"


def _row(host: HostStats) -> dict[str, object]:
    return {
        "pages": host.pages,
        "retries": host.retries,
        "blocks": host.blocks,
        "skipped": host.skips,
        "failed": host.failures,
        "lost": host.lost,
        "latency": round(host.download_seconds / host.responses, 4) if host.responses else None,
        "limit": host.rate or None,
        "waited": {limit: round(seconds, 3) for limit, seconds in host.waits.items()},
    }

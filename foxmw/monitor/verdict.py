"""Whether a crawl did its job."""

import logging
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from foxmw.monitor.text import plural, safe_line

logger = logging.getLogger(__name__)

OUTCOMES = ("scraped", "answered", "skipped", "refused", "lost", "unfetched")
"""Each scheduled request ends as exactly one of these."""


@dataclass(frozen=True)
class Verdict:
    requests: Mapping[str, int]
    """By outcome."""
    problems: Sequence[str]
    """Why the run failed. Empty if it did not."""
    is_listed: bool = True
    """Whether the lost requests are on the list."""

    @classmethod
    def of(
        cls, counts: Mapping[str, int], problems: Sequence[str], fail_above: float | None, *, is_listed: bool = True
    ) -> "Verdict":
        requests = {name: counts.get(name, 0) for name in OUTCOMES}
        # Skips and refusals are left out, or a site's repeated links would hide any loss.
        lost, tried = requests["lost"], requests["scraped"] + requests["answered"] + requests["lost"]
        if fail_above is not None and lost > fail_above * tried:
            problems = [*problems, f"it lost {lost / tried:.0%} of its requests (monitor.fail_above: {fail_above:g})"]
        return cls(requests, problems, is_listed)

    @property
    def name(self) -> str:
        if self.problems:
            return "failed"
        return "incomplete" if self.requests["lost"] or self.requests["unfetched"] else "complete"

    def totals(self) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in self.requests.items() if count) or "none"

    def failure(self) -> str:
        return f"The run failed: {'; '.join(self.problems)}." if self.problems else ""

    def log(self, spider: str, reasons: Mapping[str, int]) -> None:
        logger.info("Requests: %s", self.totals())
        if lost := self.requests["lost"]:
            name = shlex.quote(safe_line(spider))
            advice = f"\n  List them:         foxmw failed --spider {name}"
            advice += f"\n  Fetch only those:  scrapy crawl {name} -s FOXMW_RETRY_FAILED=1"
            why = ", ".join(f"{count:,} {reason}" for reason, count in reasons.items())
            logger.warning("Lost %s (%s).%s", plural(lost, "request"), why, advice if self.is_listed else "")
        if self.problems:
            logger.error("%s", self.failure())

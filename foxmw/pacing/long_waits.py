"""Logs each long wait as it begins, with the key that lifts it, so that a waiting crawl does not look stuck."""

import logging
from math import inf

from foxmw.context import Context
from foxmw.limits import Host

logger = logging.getLogger(__name__)

# Seconds: the shortest wait that is logged, and how soon one may be logged again.
LONG, REMINDER = 10.0, 600.0
HOLD_CAP = "retry.max_retry_after"
NO_WAIT = -inf, "", ""
# The user chose these, and they bind again and again, so each is logged once a run.
_CHOSEN = {
    "rate": "ratelimit.requests_per_sec, or the rate of the request's scope",
    "delay": "ratelimit.min_delay, DOWNLOAD_DELAY, autothrottle or robots_txt.crawl_delay",
    "autothrottle": "autothrottle.max_delay",
    "backoff": "retry.max_delay",
}
_KEYS = {
    "hold": HOLD_CAP,
    "quota": "ratelimit.quota, or the quota of the request's scope",
    "learned": "limiter.learn",
    "budget": "limiter.max_reset",
    "paused": "its `paused` key under domains",
    "robots_txt": "robots_txt.unreachable_wait",
    **_CHOSEN,
}


class LongWaits:
    def __init__(self, context: Context) -> None:
        self._now, self.latest = context.clock.now, NO_WAIT
        """The latest wait of a second or more to begin: when it ends, its host, and the limit."""
        # The breaker logs an outage itself, once for all its waits.
        self._logged = {"circuit_breaker"}

    def log(self, host: Host, term: str, seconds: float) -> None:
        if seconds >= 1:
            self.latest = self._now() + seconds, host.name, term
        if seconds < LONG or term in self._logged:
            return
        # Many requests meet the same wait, so nothing more is logged for the host until it is nearly over.
        if self._now() < host.state.get("quiet_until", -inf):
            return
        host.state["quiet_until"] = self._now() + min(seconds - 1, REMINDER)
        if term in _CHOSEN:
            self._logged.add(term)
        key = (term == "hold" and host.held_by) or _KEYS.get(term, f"the {term} middleware")
        level = logging.INFO if term in _CHOSEN else logging.WARNING
        length = "until an edit" if seconds == inf else f"{seconds:.0f} s"
        logger.log(level, "%s must wait %s (%s). To change that, see %s.", host.name, length, term, key)

"""Logs each long wait as it begins, with the key that lifts it, so that a waiting crawl does not look stuck."""

import logging

from foxmw.clock import Clock
from foxmw.limits import Host

logger = logging.getLogger(__name__)

LONG = 10.0
HOLD_CAP = "retry.max_retry_after"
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
    "learned": "ratelimit, which can keep it below the rate at which the host refuses",
    "robots_txt": "robots_txt.unreachable_wait",
    "circuit_breaker": "circuit_breaker.give_up_after",
    **_CHOSEN,
}


class LongWaits:
    def __init__(self, clock: Clock) -> None:
        self._now = clock.now
        self._logged: set[str] = set()

    def log(self, host: Host, term: str, seconds: float) -> None:
        if seconds < LONG or term in self._logged:
            return
        # Many requests meet the same wait, and a hold grows a little with each refusal that was in flight.
        if (until := self._now() + seconds) < host.state.get("logged_until", -LONG) + LONG:
            return
        host.state["logged_until"] = until
        if term in _CHOSEN:
            self._logged.add(term)
        key = (term == "hold" and host.held_by) or _KEYS.get(term, f"the {term} middleware")
        level = logging.INFO if term in _CHOSEN else logging.WARNING
        logger.log(level, "%s must wait %.0f s (%s). To change that, see %s.", host.name, seconds, term, key)

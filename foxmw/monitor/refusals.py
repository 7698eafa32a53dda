"""Logs why foxmw refused a request, once for each host and reason."""

import logging

from foxmw.errors import Interrupted, Postponed, Refusal, RobotsDisallowed, Skipped
from foxmw.events import Event
from foxmw.monitor.occurrences import Occurrences
from foxmw.monitor.text import safe_line

logger = logging.getLogger(__name__)

_KINDS = {error.kind for error in Refusal.__subclasses__() if error not in (Interrupted, Postponed, Skipped)}


class RefusalLog:
    """A listener of "failed" events."""

    def __init__(self) -> None:
        self._occurrences = Occurrences()

    def __call__(self, event: Event) -> None:
        if event.reason not in _KINDS or not self._occurrences.is_first(event.host, event.reason):
            return
        logger.log(
            logging.INFO if event.reason == RobotsDisallowed.kind else logging.WARNING,
            "Refused %s (%s; logged once for this host): %s",
            safe_line(event.url),
            event.reason,
            safe_line(event.detail, 1000),
        )

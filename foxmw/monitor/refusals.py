"""Logs why foxmw refused a request, once for each host and reason."""

import logging
from collections import OrderedDict

from foxmw.errors import Interrupted, Postponed, Refusal, RobotsDisallowed, Skipped
from foxmw.events import Event
from foxmw.monitor.text import shown

logger = logging.getLogger(__name__)

MAX_REMEMBERED = 50_000
_KINDS = {error.kind for error in Refusal.__subclasses__() if error not in (Interrupted, Postponed, Skipped)}


class RefusalLog:
    """A listener of "failed" events."""

    def __init__(self) -> None:
        self._logged: OrderedDict[tuple[str, str], None] = OrderedDict()

    def __call__(self, event: Event) -> None:
        if event.reason not in _KINDS:
            return
        key = event.host, event.reason
        if key in self._logged:
            self._logged.move_to_end(key)
            return
        self._logged[key] = None
        if len(self._logged) > MAX_REMEMBERED:
            self._logged.popitem(last=False)
        logger.log(
            logging.INFO if event.reason == RobotsDisallowed.kind else logging.WARNING,
            "Refused %s (%s; logged once for this host): %s",
            shown(event.url),
            event.reason,
            shown(event.detail, 1000),
        )

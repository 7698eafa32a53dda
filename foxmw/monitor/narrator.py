"""Lets a crawl explain itself."""

import logging
from collections.abc import Callable

from foxmw.context import Context
from foxmw.monitor import table
from foxmw.monitor.tally import Tally

logger = logging.getLogger(__name__)

TABLE_HOSTS = 20


class Narrator:
    def __init__(self, context: Context, queued: Callable[[], int] | None = None) -> None:
        self._tally = Tally(context.events) if context.in_crawl else None

    def start(self) -> None:
        pass

    async def close(self, reason: str) -> None:
        if self._tally:
            logger.info("By host:\n%s", table.as_text(table.rows(self._tally, TABLE_HOSTS)))

"""Lets a crawl explain itself: progress while it runs, then a table and a report."""

import asyncio
import logging
import sys
from collections.abc import Callable

from foxmw.context import Context
from foxmw.monitor import table, terminal
from foxmw.monitor.host_stats import Tally
from foxmw.monitor.progress import Progress
from foxmw.monitor.report import Report

logger = logging.getLogger(__name__)

TABLE_HOSTS = 20
LIVE_INTERVAL = 0.5
LIVE_WINDOW = 20


class Reporter:
    """Building one may block. In a `Client` it only writes the report, if one is configured.

    `queued` tells how many requests are in the crawl's queue.
    """

    def __init__(self, context: Context, queued: Callable[[], int] | None = None) -> None:
        self._context, self._queued = context, queued or (lambda: 0)
        self._tally, self._report = Tally(context.clock), None
        self._tasks: list[asyncio.Task[None]] = []
        self._status: terminal.StatusLine | None = None
        if path := context.config.monitor.report:
            self._report = Report(path, context, self._tally)
        if path or context.in_crawl:
            self._tally.listen(context.events)

    def start(self) -> None:
        settings = self._context.settings
        interval = settings.getfloat("LOGSTATS_INTERVAL")
        if not (self._context.in_crawl and interval):
            return
        # A feed writes to the terminal in blocks that end in the middle of a line.
        feed_on_terminal = "stdout:" in settings.getdict("FEEDS") and terminal.is_terminal(sys.stdout)
        if settings.getbool("LOG_ENABLED") and terminal.is_free() and not feed_on_terminal:
            self._status = terminal.StatusLine()
            self._tell(self._status.show, LIVE_INTERVAL, LIVE_WINDOW)
        if self._status is None or settings.get("LOG_FILE"):
            self._tell(lambda line: logger.info("Progress: %s", line), interval, 1)

    def _tell(self, say: Callable[[str], None], interval: float, window: int) -> None:
        progress = Progress(self._context, self._tally, self._queued, window)

        async def repeat() -> None:
            while True:
                await asyncio.sleep(interval)
                say(progress.read())

        self._tasks.append(asyncio.create_task(repeat()))

    async def close(self, reason: str) -> None:
        for task in self._tasks:
            task.cancel()
        if self._status:
            self._status.close()
        if self._context.in_crawl and (rows := table.rows(self._tally, TABLE_HOSTS)):
            logger.info("Requests by host:\n%s", table.as_text(rows))
        if self._report:
            await self._report.write(reason)

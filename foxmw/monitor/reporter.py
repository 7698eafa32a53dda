"""Shows a crawl's progress while it runs, then logs a table and writes the report."""

import asyncio
import logging
import os
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress

from foxmw.context import Context
from foxmw.monitor import table
from foxmw.monitor.host_stats import StatsByHost
from foxmw.monitor.progress import Progress

logger = logging.getLogger(__name__)

TABLE_HOSTS = 20
LIVE_INTERVAL = 0.5
LIVE_WINDOW = 20
# Held by the crawler that draws the live line, since several may share a process.
_TERMINAL = threading.Lock()


class Reporter:
    """Building one may block. In a `Client` it only writes the report, if one is configured.

    `queued` tells how many requests are in the crawl's queue.
    """

    def __init__(self, context: Context, queued: Callable[[], int] | None = None) -> None:
        self._context, self._queued = context, queued or (lambda: 0)
        self._hosts, self._report = StatsByHost(context.clock), None
        self._running = ExitStack()
        if path := context.config.monitor.report:
            from foxmw.monitor.report import Report  # Most crawls never need it.

            self._report = Report(path, context, self._hosts)
        if path or context.in_crawl:
            self._hosts.listen(context.events)

    def start(self) -> None:
        settings = self._context.settings
        interval = settings.getfloat("LOGSTATS_INTERVAL")
        if not (self._context.in_crawl and interval):
            return
        # The line would overwrite a feed, whose blocks end in the middle of a row.
        feed_on_terminal = "stdout:" in settings.getdict("FEEDS") and _is_terminal(sys.stdout)
        live = settings.getbool("LOG_ENABLED") and _is_terminal(sys.stderr) and not feed_on_terminal
        if live := live and _TERMINAL.acquire(blocking=False):
            from foxmw.monitor.terminal import status_line  # rich is slow to import.

            self._running.callback(_TERMINAL.release)
            self._show_progress(self._running.enter_context(status_line()), LIVE_INTERVAL, LIVE_WINDOW)
        if not live or settings.get("LOG_FILE"):
            self._show_progress(lambda line: logger.info("Progress: %s", line), interval, 1)

    def _show_progress(self, show: Callable[[str], None], interval: float, window: int) -> None:
        progress = Progress(self._context, self._hosts, self._queued, window)

        async def repeat() -> None:
            with suppress(OSError):  # The terminal has gone away.
                while True:
                    await asyncio.sleep(interval)
                    show(progress.read())

        self._running.callback(asyncio.create_task(repeat()).cancel)

    async def close(self, reason: str) -> None:
        self._running.close()
        if self._context.in_crawl and (rows := table.rows(self._hosts, TABLE_HOSTS)):
            logger.info("Requests by host:\n%s", table.as_text(rows))
        if self._report:
            await self._report.write(reason)


def _is_terminal(stream: object) -> bool:
    # LOG_STDOUT replaces sys.stdout with an object that has no isatty.
    return hasattr(stream, "isatty") and bool(stream.isatty()) and os.environ.get("TERM") != "dumb"

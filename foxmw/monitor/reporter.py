"""Shows a crawl's progress while it runs, then logs a table and the verdict, and writes the report and the summary."""

import asyncio
import logging
import os
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress

from foxmw.context import Context
from foxmw.monitor import identities, summary, table
from foxmw.monitor.host_stats import StatsByHost
from foxmw.monitor.output_file import OutputFile
from foxmw.monitor.progress import Backlog, Progress
from foxmw.monitor.verdict import Verdict

logger = logging.getLogger(__name__)

TABLE_HOSTS = 20
LIVE_INTERVAL = 0.5
LIVE_WINDOW = 20
# Held by the crawler that draws the live line, since several may share a process.
_TERMINAL = threading.Lock()


class Reporter:
    """The constructor may block. In a `Client` it only writes the report and the summary, if they are configured.

    `backlog` tells what is waiting in the crawl.
    """

    def __init__(self, context: Context, backlog: Callable[[], Backlog] = Backlog) -> None:
        self._context, self._backlog = context, backlog
        self._hosts, self._running = StatsByHost(context.clock), ExitStack()
        self._started, self._wall = context.clock.now(), context.clock.wall()
        self._identities, options = identities.IdentityStats(), context.config.monitor
        self._summary_file = options.summary and OutputFile("summary", options.summary, context)
        self._report_file = options.report and OutputFile("report", options.report, context)
        if self._report_file:
            from foxmw.monitor.report import Report  # Most crawls never need it.

            self._report = Report(context, self._hosts, self._identities)
        if self._report_file or self._summary_file or context.in_crawl:
            self._hosts.listen(context.events)
            context.events.on("identity", self._identities.add)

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
        progress = Progress(self._context, self._hosts, self._backlog, window)

        async def repeat() -> None:
            with suppress(OSError):  # The terminal has gone away.
                while True:
                    await asyncio.sleep(interval)
                    show(progress.read())

        self._running.callback(asyncio.create_task(repeat()).cancel)

    async def close(self, reason: str, verdict: Verdict | None = None) -> None:
        self._running.close()
        if self._context.in_crawl and (rows := table.rows(self._hosts, TABLE_HOSTS)):
            logger.info("Requests by host:\n%s", table.as_text(rows))
        if self._context.in_crawl and (rows := self._identities.rows(TABLE_HOSTS)):
            logger.info("Requests by proxy and key:\n%s", table.as_text(rows, identities.COLUMNS))
        name, seconds = self._context.name, self._context.clock.now() - self._started
        # Rendered in the event loop so that no event changes the figures meanwhile. It is quick: they are bounded.
        if self._report_file:
            await self._report_file.write(self._report.html(reason, verdict))
        if self._summary_file:
            await self._summary_file.write(summary.render(name, self._wall, seconds, reason, self._hosts, verdict))
        if verdict:
            verdict.log(name, dict(self._hosts.total().lost.most_common()))


def _is_terminal(stream: object) -> bool:
    # LOG_STDOUT replaces sys.stdout with an object that has no isatty.
    return hasattr(stream, "isatty") and bool(stream.isatty()) and os.environ.get("TERM") != "dumb"

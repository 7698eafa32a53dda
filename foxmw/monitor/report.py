"""Collects timelines and failed URLs for `monitor.report`, and writes the file."""

import asyncio
import logging
import tempfile
import time
from pathlib import Path

from foxmw.context import Context
from foxmw.errors import ConfigError, StateError
from foxmw.events import Event
from foxmw.files import failing_as_state_error, write_atomically
from foxmw.monitor.failures import Failures
from foxmw.monitor.host_stats import StatsByHost
from foxmw.monitor.report_html import render
from foxmw.monitor.text import duration
from foxmw.monitor.timeline import Slice, Timeline

logger = logging.getLogger(__name__)


class Report:
    """Building one checks that the file can be written, since the end of a crawl is too late to say so."""

    def __init__(self, path: Path, context: Context, stats: StatsByHost) -> None:
        _check_writable(path)
        self._path, self._name, self._hosts, self._failures = path, context.name, stats, Failures()
        self._now, self._started, self._wall = context.clock.now, context.clock.now(), context.clock.wall()
        context.events.on("attempt", self._attempt)
        context.events.on("response", self._response)
        context.events.on("done", self._ended)
        context.events.on("failed", self._ended)

    def _slice(self, name: str) -> Slice:
        host = self._hosts[name]
        if host.timeline is None:
            host.timeline = Timeline()
        return host.timeline.at(self._now() - self._started)

    def _attempt(self, event: Event) -> None:
        part = self._slice(event.host)
        part.attempts += 1
        if event.rate:
            part.limited += 1
            part.gaps += 1 / event.rate

    def _response(self, event: Event) -> None:
        if event.status == 429:
            self._slice(event.host).too_many += 1

    def _ended(self, event: Event) -> None:
        self._failures.add(event, self._now() - self._started)

    async def write(self, reason: str) -> None:
        seconds = self._now() - self._started
        started = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(self._wall))
        summary = f"Started {started}, ran for {duration(seconds)} and ended as: {reason}."
        # Rendered in the event loop so that no event changes the figures meanwhile. It is quick: they are bounded.
        html = render(self._name, summary, seconds, self._hosts, self._failures)
        try:
            await asyncio.to_thread(write_atomically, self._path, html.encode())
        except StateError as error:
            # Not raised, so that the crawl still saves its state.
            logger.error("monitor.report: %s", error)
        else:
            logger.info("The report is in %s", self._path)


def _check_writable(path: Path) -> None:
    with failing_as_state_error("write monitor.report to", path):
        if path.is_dir():
            raise ConfigError(f"monitor.report: {path} is a folder; name a file, such as report.html")
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()

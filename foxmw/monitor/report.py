"""Collects timelines and failed URLs for `monitor.report`."""

import time

from foxmw.context import Context
from foxmw.events import Event
from foxmw.monitor.failures import Failures
from foxmw.monitor.host_stats import StatsByHost
from foxmw.monitor.identities import IdentityStats
from foxmw.monitor.report_html import render
from foxmw.monitor.text import duration
from foxmw.monitor.timeline import Interval, Timeline
from foxmw.monitor.verdict import Verdict


class Report:
    def __init__(self, context: Context, stats: StatsByHost, identities: IdentityStats) -> None:
        self._identities = identities
        self._name, self._hosts, self._failures, self._lost = context.name, stats, Failures(), Failures()
        self._now, self._started, self._wall = context.clock.now, context.clock.now(), context.clock.wall()
        context.events.on("attempt", self._attempt)
        context.events.on("response", self._response)
        context.events.on("done", self._ended)
        context.events.on("failed", self._ended)
        context.events.on("lost", self._ended)

    def _interval(self, name: str) -> Interval:
        host = self._hosts[name]
        if host.timeline is None:
            host.timeline = Timeline()
        return host.timeline.at(self._now() - self._started)

    def _attempt(self, event: Event) -> None:
        part = self._interval(event.host)
        part.attempts += 1
        if event.rate:
            part.limited += 1
            part.gaps += 1 / event.rate

    def _response(self, event: Event) -> None:
        if event.status == 429:
            self._interval(event.host).status_429 += 1

    def _ended(self, event: Event) -> None:
        (self._lost if event.kind == "lost" else self._failures).add(event, self._now() - self._started)

    def html(self, reason: str, verdict: Verdict | None) -> str:
        seconds = self._now() - self._started
        started = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(self._wall))
        summary = f"Started {started}, ran for {duration(seconds)} and ended as: {reason}."
        if verdict:
            summary += f" Requests: {verdict.totals()}. {verdict.failure()}"
        return render(self._name, summary, seconds, self._hosts, self._failures, self._lost, self._identities)

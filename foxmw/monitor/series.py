"""Events as Prometheus series: plain counters while the crawl runs, formatted only at a scrape."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import accumulate
from math import inf

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from foxmw.events import Event, Listener
from foxmw.monitor.text import OTHER, Labels
from foxmw.urls import DomainMap

MAX_DOMAINS = 100
MAX_VALUES = 50
MAX_IDENTITIES = 200
BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, inf)

# Each name gives its help and its labels. A name that ends in _total is a counter, and any other a gauge.
SERIES: dict[str, tuple[str, tuple[str, ...]]] = {
    "requests_total": ("Responses that came off the wire.", ("domain", "status")),
    "errors_total": ("Attempts that failed on the wire.", ("domain", "error_type")),
    "requests_in_flight": ("Requests on the wire now.", ("domain",)),
    "rate_limit": ("The most requests a second that the limits allow now; 0 is no limit.", ("domain",)),
    "waits_total": ("Waits on a limit that have ended.", ("domain", "limit", "outcome")),
    "wait_seconds_total": ("The length of those waits.", ("domain", "limit", "outcome")),
    "holds_total": ("Times that a host was held, as by Retry-After.", ("domain",)),
    "retries_total": ("Requests sent again.", ("domain", "reason")),
    "skips_total": ("Requests skipped.", ("domain", "reason")),
    "blocks_total": ("Responses that matched a block pattern.", ("domain", "pattern")),
    "failures_total": ("Requests that ended in an error or a refusal.", ("domain", "reason")),
    "lost_total": ("Requests of a crawl that were lost.", ("domain", "reason")),
    "identity_requests_total": ("Requests by proxy or key.", ("identity", "outcome")),
    "limiter_degraded": ("1 while the shared limiter is down.", ()),
    "limiter_transitions_total": ("The shared limiter's changes of state.", ("state",)),
}
_BY_REASON = {
    "retry": "retries_total",
    "skip": "skips_total",
    "block": "blocks_total",
    "failed": "failures_total",
    "lost": "lost_total",
}


class Series(Collector):
    """Past `MAX_DOMAINS` hosts, a host counts under its entry in `named`, or else with all the others."""

    def __init__(self, namespace: str, named: Iterable[str] = ()) -> None:
        self._namespace, self._named = namespace, DomainMap(dict.fromkeys(named))
        self._hosts, self._statuses = Labels(MAX_DOMAINS), Labels(MAX_VALUES)
        self._values: dict[str, dict[tuple[str, ...], float]] = {name: defaultdict(float) for name in SERIES}
        self._values["limiter_degraded"][()] = 0
        # For each domain, a count for each bucket and then the sum.
        self._durations: dict[str, list[float]] = defaultdict(lambda: [0.0] * (len(BUCKETS) + 1))

    def listeners(self) -> dict[str, Listener]:
        return {
            "attempt": self._attempt,
            "response": self._response,
            "error": partial(self._error, Labels(MAX_VALUES)),
            "wait": partial(self._wait, Labels(MAX_VALUES)),
            "retry-after": self._hold,
            "identity": partial(self._identity, Labels(MAX_IDENTITIES)),
            "degraded": self._degraded,
            **{kind: partial(self._count, name, Labels(MAX_VALUES)) for kind, name in _BY_REASON.items()},
        }

    def _domain(self, event: Event) -> str:
        label = self._hosts[event.host]
        return self._named.domain_for(event.host) or OTHER if label is OTHER else label

    def _attempt(self, event: Event) -> None:
        key = (self._domain(event),)
        self._values["requests_in_flight"][key] += 1
        self._values["rate_limit"][key] = event.rate

    def _response(self, event: Event) -> None:
        domain = self._domain(event)
        self._values["requests_in_flight"][domain,] -= 1
        self._values["requests_total"][domain, self._statuses[event.status]] += 1
        durations = self._durations[domain]
        durations[bisect_left(BUCKETS, event.seconds)] += 1
        durations[-1] += event.seconds

    def _error(self, reasons: Labels, event: Event) -> None:
        self._values["requests_in_flight"][self._domain(event),] -= 1
        self._count("errors_total", reasons, event)

    def _count(self, name: str, reasons: Labels, event: Event) -> None:
        self._values[name][self._domain(event), reasons[event.reason]] += event.count

    def _wait(self, limits: Labels, event: Event) -> None:
        key = self._domain(event), limits[event.detail], event.reason
        self._values["waits_total"][key] += 1
        self._values["wait_seconds_total"][key] += event.seconds

    def _hold(self, event: Event) -> None:
        self._values["holds_total"][self._domain(event),] += 1

    def _identity(self, labels: Labels, event: Event) -> None:
        self._values["identity_requests_total"][labels[event.detail], event.reason] += 1

    def _degraded(self, event: Event) -> None:
        self._values["limiter_degraded"][()] = event.reason != "recovered"
        self._values["limiter_transitions_total"][event.reason,] += 1

    def collect(self) -> Iterator[Metric]:
        """Runs in the endpoint's thread, so it reads atomic copies of the counters."""
        for name, (meaning, labels) in SERIES.items():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"{self._namespace}_{name}", meaning, labels=labels)
            for key, value in self._values[name].copy().items():
                family.add_metric(key, value)
            yield family
        histogram = HistogramMetricFamily(
            f"{self._namespace}_request_duration_seconds", "A response's time on the wire.", labels=["domain"]
        )
        for domain, durations in self._durations.copy().items():
            *counts, total = durations.copy()
            buckets = zip(map(floatToGoString, BUCKETS), accumulate(counts), strict=True)
            histogram.add_metric([domain], list(buckets), total)
        yield histogram

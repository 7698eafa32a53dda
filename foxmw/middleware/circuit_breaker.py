"""Stops sending to a host that is down, without losing its pages."""

import logging
from collections import deque
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass, field

from pydantic import Field
from scrapy.exceptions import IgnoreRequest, StopDownload
from scrapy.http import Response
from scrapy.settings import BaseSettings

from foxmw.config.options import OptInOptions
from foxmw.config.values import Duration, Share, written_duration
from foxmw.errors import CircuitOpen, WaitBudgetExceeded, classify
from foxmw.job import Fetcher, Job
from foxmw.layer import Layer
from foxmw.limits import Limits
from foxmw.pacing.backend import EPSILON

logger = logging.getLogger(__name__)

WINDOW = 20
FEWEST_ATTEMPTS = 5
# Taken from a failed probe's priority. The fault may be its URL's, so another request must probe next.
DEMOTION = 1000


class CircuitBreakerOptions(OptInOptions):
    failure_threshold: Share = Field(0.5, description="Opens when more than this share of the last 20 attempts failed.")
    base_timeout: Duration = Field(30.0, description="The wait before the first probe. It doubles.")
    max_timeout: Duration = Field(600.0, description="The longest wait between probes.")
    give_up_after: Duration = Field(3600.0, description="After this long, requests fail with CircuitOpen.")

    def differences(self, settings: BaseSettings) -> Iterator[str]:
        yield f"a failing host's requests wait, for up to {written_duration(self.give_up_after)}"


@dataclass(slots=True)
class Circuit:
    attempts: deque[int | None] = field(default_factory=lambda: deque(maxlen=WINDOW))
    """None for a success, and the hash of its URL for a failure."""
    opened_at: float | None = None
    timeout: float = 0.0
    probe_at: float = 0.0

    def trips(self, threshold: float, *, retried: bool) -> bool:
        failures = [url for url in self.attempts if url is not None]
        # While other pages are served, one page's retries say nothing of the host.
        if retried and len(set(failures)) == 1 and None in self.attempts:
            return False
        return len(self.attempts) >= FEWEST_ATTEMPTS and len(failures) / len(self.attempts) > threshold

    def patience(self, options: CircuitBreakerOptions, now: float) -> float:
        """Seconds until requests stop waiting."""
        return options.give_up_after - (0.0 if self.opened_at is None else now - self.opened_at)

    def gave_up(self, options: CircuitBreakerOptions, now: float) -> bool:
        return self.opened_at is not None and self.patience(options, now) <= EPSILON


class CircuitBreaker(Layer[CircuitBreakerOptions]):
    """When too many attempts end in a network error or a 5xx, the host's requests wait and one probes."""

    section = "circuit_breaker"
    pages_only = True
    switchable = True

    def wrap(self, fetch: Fetcher) -> Fetcher:
        run = super().wrap(fetch)

        def guarded(job: Job) -> Awaitable[Response]:
            # An edit may switch the layer off while a circuit is open, and retries would stay free for ever.
            if job.host.down and self.options_for(job.lane.host) is None:
                job.host.down = False
                job.host.state.pop(self.section, None)
            return run(job)

        return guarded

    def limit(self, limits: Limits, options: CircuitBreakerOptions) -> None:
        circuit: Circuit | None = limits.host.state.get(self.section)
        if circuit is None or circuit.opened_at is None:
            return
        now = self.context.clock.now()
        pause = max(circuit.probe_at - now, 0.0)
        if not circuit.gave_up(options, now):
            pause = min(pause, circuit.patience(options, now))
        elif pause > EPSILON:
            # This ends the waits in the queue and at the gate, and `handle` names the cause.
            limits.max_wait = 0.0
        limits.wait(pause, self.section, single=True)

    async def handle(self, job: Job, fetch: Fetcher, options: CircuitBreakerOptions) -> Response:
        state = job.host.state
        circuit: Circuit = state.get(self.section) or state.setdefault(self.section, Circuit())
        try:
            response = await fetch(job)
        except WaitBudgetExceeded:
            self._check_patience(job, circuit, options)
            raise
        except Exception as error:
            if not isinstance(error, IgnoreRequest | StopDownload) and classify(error) != "canceled":
                self._failed(job, circuit, options)
            raise
        if response.status >= 500:
            self._failed(job, circuit, options)
        elif job.latency is not None:
            if circuit.opened_at is None:
                circuit.attempts.append(None)
            elif self._is_probe(job.latency, circuit):
                circuit.opened_at, job.host.down = None, False
                circuit.attempts.clear()
                logger.info("%s answers again", job.lane.host)
        return response

    def _is_probe(self, latency: float, circuit: Circuit) -> bool:
        """An attempt that was already under way when the circuit opened is none."""
        return self.context.clock.now() - latency >= circuit.probe_at - EPSILON

    def _failed(self, job: Job, circuit: Circuit, options: CircuitBreakerOptions) -> None:
        if job.latency is None:
            return
        if circuit.opened_at is None:
            circuit.attempts.append(hash(job.original.url))
            if not circuit.trips(options.failure_threshold, retried="retry_times" in job.original.meta):
                return
            circuit.opened_at, job.host.down = self.context.clock.now(), True
            self._shut(job, circuit, options, options.base_timeout)
            logger.warning("%s keeps failing: its requests wait for a probe to succeed", job.lane.host)
        elif self._is_probe(job.latency, circuit):
            self._shut(job, circuit, options, circuit.timeout * 2)
        self._check_patience(job, circuit, options)
        if job.follow_up:
            job.follow_up.request.priority -= DEMOTION

    def _shut(self, job: Job, circuit: Circuit, options: CircuitBreakerOptions, timeout: float) -> None:
        circuit.timeout = min(timeout, options.max_timeout)
        circuit.probe_at = self.context.clock.now() + circuit.timeout
        job.host.keep(circuit.probe_at + options.max_timeout)

    def _check_patience(self, job: Job, circuit: Circuit, options: CircuitBreakerOptions) -> None:
        if circuit.gave_up(options, self.context.clock.now()):
            raise CircuitOpen(
                f"{job.lane.host} has been failing for more than {options.give_up_after:g} s "
                "(circuit_breaker.give_up_after)"
            )

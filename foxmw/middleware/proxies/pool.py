"""The pool of proxies, and what each answer says about the proxy that brought it."""

import logging
from collections import Counter
from math import inf
from typing import NoReturn

from scrapy.core.downloader.handlers.http11 import TunnelError
from scrapy.exceptions import CannotResolveHostError, DownloadConnectionRefusedError
from scrapy.http import Response

from foxmw.config.values import written_duration
from foxmw.context import Context
from foxmw.errors import CircuitOpen, WaitBudgetExceeded
from foxmw.job import Fetcher, Job
from foxmw.limits import Identity, Limits, Pause
from foxmw.meta import FAILURES, SESSION_PROXY
from foxmw.middleware.pool.attempt import Attempt
from foxmw.middleware.pool.pool import Pool
from foxmw.middleware.pool.rotation import HostMember, Member
from foxmw.middleware.proxies.address import ProxyAddress
from foxmw.middleware.proxies.handlers import Handlers
from foxmw.middleware.proxies.options import ProxiesOptions
from foxmw.middleware.secrets import name_for, set_for_download
from foxmw.pacing.blame import note_failure
from foxmw.transport.errors import was_sent

logger = logging.getLogger(__name__)

REFUSALS = frozenset({403, 407, 429})
# A proxy answers so when it cannot reach the site, but so does a site that is in trouble.
GATEWAY_ERRORS = frozenset({502, 503, 504})
# A session leaves its proxy after this many of those in a row.
MAX_GATEWAY_ERRORS = 3
# Through a proxy, the only name that is looked up and the only connection that is opened are the proxy's.
UNREACHABLE = (CannotResolveHostError, DownloadConnectionRefusedError)


class Proxy(Member):
    def __init__(self, address: ProxyAddress, label: str) -> None:
        name = address.url.partition("://")[2]
        super().__init__(f"{name}#{name_for(address.authorization)}" if address.authorization else name, label)
        self.address = address


class ProxyPool(Pool[Proxy]):
    section = "proxies"

    def __init__(self, options: ProxiesOptions, context: Context) -> None:
        self._handlers = Handlers(options, context.settings, in_crawl=context.in_crawl)
        # Vendors sell many logins at one address.
        logins, seen, members = Counter(each.url for each in options.addresses), Counter[str](), []
        for address in options.addresses:
            seen[address.url] += 1
            number = f" #{seen[address.url]}" if logins[address.url] > 1 else ""
            members.append(Proxy(address, f"proxy {address.url.removeprefix('http://')}{number}"))
        super().__init__(members, options.per_proxy, context)

    def identity(self, member: Proxy, limits: Limits) -> Identity:
        return Identity(member.name, next(iter(limits.credentials), (limits.lane.identity or Identity()).credential))

    def budget(self, member: Proxy, limits: Limits) -> str:
        return f"proxy:{member.name}:{limits.host.name}"

    def add_terms(self, limits: Limits, entry: HostMember[Proxy], pause: Pause) -> None:
        super().add_terms(limits, entry, pause)
        limits.proxies = (entry.member.name,)
        if pause.seconds and self.has_given_up(limits.host.name):
            # This ends the waits in the queue and at the gate, and the attempt names the cause.
            limits.max_wait = 0.0

    def has_given_up(self, host: str) -> bool:
        return self.now() - self.down_since >= self.context.max_outage(host)

    async def handle(self, job: Job, fetch: Fetcher) -> Response:
        self._handlers.check(job.request, job.origin.scheme)
        job.vet = None  # The proxy looks the name up, and this machine must not.
        session_key = self.context.session_of(job.request)
        if session_key is not None and (earlier := self.by_name.get(job.request.meta.get(SESSION_PROXY, ""))):
            self.by_session.setdefault(session_key, earlier)
        return await ProxyAttempt(self, job, session_key).run(fetch)


class ProxyAttempt(Attempt[Proxy]):
    pool: ProxyPool

    def __call__(self, limits: Limits) -> None:
        if not self._has_own_proxy():
            super().__call__(limits)

    def before_send(self, job: Job) -> None:
        if not self._has_own_proxy():
            super().before_send(job)
            set_for_download(job, job.request.meta, {"proxy": self.entry.member.address.url})
            set_for_download(
                job, job.request.headers, {b"Proxy-Authorization": self.entry.member.address.authorization}
            )

    def _has_own_proxy(self) -> bool:
        """One that Scrapy took from the environment does not count."""
        meta = self.job.request.meta
        return bool(meta.get("proxy")) and not meta.get("_scheme_proxy")

    async def run(self, fetch: Fetcher) -> Response:
        self._earlier_failures = self.job.original.meta.get(FAILURES)
        try:
            response = await self.fetch(fetch)
        except WaitBudgetExceeded:
            self._check_patience()
            raise
        except Exception as error:
            if self.sent:
                self._judge_error(error)
            raise
        if self.sent:
            self._judge(response)
        return response

    def _judge_error(self, error: Exception) -> None:
        if isinstance(error, UNREACHABLE):
            self._unusable("it accepts no connection")
        if isinstance(error, TunnelError) and "'status': 407" in str(error):
            self._check_login()
        if self.job.diagnosis:
            may_move = self.failed(type(error).__name__, at_any_host=True)
            if may_move and not self.job.follow_up and (not was_sent(error) or self.may_resend()):
                self.resend()

    def _judge(self, response: Response) -> None:
        status, health = response.status, self.entry.health
        if status == 407:
            self._check_login()
            # As after a network error, the circuit breaker finds out whether all pages fail.
            note_failure(self.job, self.pool.context.clock)
        is_refusal = status in REFUSALS or self.pool.context.is_block(self.job, response)
        cause = status if status >= 400 else "a block page"
        if not is_refusal and status not in GATEWAY_ERRORS:
            self.served()
        elif not is_refusal and self.session_key is not None and health.failures + 1 < MAX_GATEWAY_ERRORS:
            health.failed(self.pool.now(), 0.0)
        elif self.failed(cause, at_any_host=status == 407) and self.may_resend(status):
            self.resend()

    def _check_login(self) -> None:
        """Once pages have been served, a 407 may be a vendor's ban on one URL."""
        if not (self.entry.member.health.has_served or self.rotation.last_served):
            self._unusable("it refuses its user and password (407)")

    def _unusable(self, why: str) -> NoReturn:
        job, pool, was_down = self.job, self.pool, self.pool.down_since < inf
        # The request never reached the site, so neither its URL nor its host has failed.
        job.diagnosis = None
        job.original.meta.pop(FAILURES, None)
        if self._earlier_failures:
            job.original.meta[FAILURES] = self._earlier_failures
        self.report("failed")
        self.entry.member.health.failed(pool.now(), job.latency or 0.0)
        pool.rest(self.entry.member, why)
        if pool.down_since < inf and not was_down:
            logger.warning(
                "No proxy works. Requests wait until one does, for up to %s (circuit_breaker.give_up_after).",
                written_duration(pool.context.max_outage(job.lane.host)),
            )
        self._check_patience()
        self.resend()

    def _check_patience(self) -> None:
        if self.pool.has_given_up(host := self.job.lane.host):
            self.job.follow_up, seconds = None, self.pool.context.max_outage(host)
            raise CircuitOpen(f"No proxy has worked for more than {seconds:g} s (circuit_breaker.give_up_after)")

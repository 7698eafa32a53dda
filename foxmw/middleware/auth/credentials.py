"""A domain's keys, clients or login: their sessions, the renewal of those, and the end of credentials that fail."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from functools import partial
from itertools import count
from math import inf

from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Headers, Response
from scrapy.http.request import NO_CALLBACK

from foxmw.context import Context
from foxmw.errors import AuthFailed, FoxmwError, Interrupted, WaitBudgetExceeded
from foxmw.job import Job
from foxmw.limits import Host, Identity, Limits, Pause
from foxmw.meta import DOWNGRADED, FOR_AUTH, SENT_FOR, SOURCE, source_of
from foxmw.middleware.auth.login import log_in
from foxmw.middleware.auth.oauth2 import OAuth2Client
from foxmw.middleware.auth.options import AuthOptions, revealed
from foxmw.middleware.auth.session import Rejected, Send, Session, Unavailable
from foxmw.middleware.pool import Attempt, Pool, digest, on_the_wire, resend
from foxmw.middleware.rotation import POLL, Entry, Member
from foxmw.pacing.backend import EPSILON
from foxmw.retry_policy import backoff
from foxmw.urls import redact

logger = logging.getLogger(__name__)

TRIES = 3
# Seconds for which credentials that failed are left alone, since a site may lock an account that keeps trying.
REST = 300.0
FIRST_BACKOFF, LONGEST_BACKOFF, BRIEFLY = 0.5, 10.0, 1.0
_ROUTE_KEYS = ("cookiejar", "proxy", "_scheme_proxy", "_auth_proxy", "bindaddress")


class Credential(Member):
    """One key, one client or one login."""

    def __init__(self, name: str, label: str, headers: Headers, start: Callable[[Send], Awaitable[Session]] | None):
        super().__init__(name, label)
        self.headers, self.start = headers, start
        self.sessions: dict[Hashable, Session] = {} if start else {None: Session(Headers())}
        """By cookie jar for a login. Otherwise there is one."""
        self.tries = 0
        """Renewals that failed and sessions that were refused, since it was last accepted."""
        self.needless_renewals = 0
        """In a row."""
        self.renewals_help = False
        """Whether a page that was refused has ever been served after one."""
        self.longest_session = 0
        """The most requests that a session was good for."""
        self.worked = ""
        """The URL of a page that it was accepted for."""


class Credentials(Pool[Credential]):
    section = "auth"

    def __init__(self, options: AuthOptions, domain: str, context: Context) -> None:
        self.options, self.domain = options, domain
        total = max(len(options.headers), len(options.oauth2), 1)
        members: dict[str, Credential] = {}
        clients = [OAuth2Client(each, context) for each in options.oauth2]
        for index in range(total):
            headers = revealed(options.headers[index % len(options.headers)]) if options.headers else {}
            client = options.oauth2[index % len(clients)].model_dump() if clients else {}
            login = partial(log_in, options.login) if options.login else None
            name = f"key#{digest(headers, revealed(client), login and domain)}"
            label = f"key {index + 1} of {domain}" if total > 1 else f"{'login' if login else 'key'} of {domain}"
            start = clients[index % len(clients)] if clients else login
            members.setdefault(name, Credential(name, label, Headers(headers), start))
        super().__init__(list(members.values()), options.per_key, context)
        if len(clients) == 1:
            for member in self.members:
                member.sessions = self.members[0].sessions
        self.renewals: dict[Hashable, asyncio.Task[None]] = {}
        self.checks: dict[Credential, asyncio.Task[None]] = {}
        self.sent_with: dict[Job, tuple[Session, int]] = {}
        """For each job on the wire, its session and its number among that session's requests."""
        self.closing = asyncio.Event()
        self._failure, self._warned = "", False
        self._is_secure = self._is_plain = False
        """Whether the domain has had a request by https, and whether the user has named it with http."""

    def identity(self, member: Credential, limits: Limits) -> Identity:
        return Identity("", member.name)

    def budget(self, member: Credential, host: Host) -> str:
        return member.name

    def pause_of(self, limits: Limits, entry: Entry[Credential]) -> Pause:
        pause = Pause(POLL, "check") if entry.member in self.checks else super().pause_of(limits, entry)
        if not pause.seconds and entry.identity and entry.identity.proxy and entry.identity.credential:
            # A published budget is the key's, whichever proxy brought the news.
            with_proxy = self.context.pause_of(limits, entry.identity, None)
            if with_proxy.term == "budget" and with_proxy.seconds > EPSILON:
                return with_proxy
        return pause

    def offer(self, limits: Limits, attempt: Attempt[Credential] | None = None) -> Pause:
        credential, pause = self.choose(limits, attempt)
        if len(self.members) > 1:
            if own := limits.lane.identity:
                limits.lane = limits.lane._replace(identity=own._replace(credential=""))
            limits.credentials = (credential.name,)
        if pause.term == self.section and self.down_since < inf:
            # A request in flight may yet be accepted. After that, the waits end and the layer names the cause.
            if self.in_flight:
                limits.pause = 0.0
                limits.wait(POLL, self.section)
            else:
                limits.max_wait = 0.0
        return pause

    def at_gate(self, attempt: Attempt[Credential], limits: Limits) -> None:
        """A session may expire while a request waits. The request then leaves the gate to the renewal."""
        job, must_wait = attempt.job, self.offer(limits, attempt).seconds
        credential, jar = attempt.entry.member, self._jar_of(job)
        session = credential.sessions.get(jar)
        if not must_wait and (session is None or session.is_stale(self._now())):
            if self.closing.is_set():
                raise Interrupted(f"Closed while a request to {job.lane.host} waited for its session")
            if (key := (credential.start, jar)) not in self.renewals:
                self.renewals[key] = asyncio.create_task(self._renew(credential, job))
                self.renewals[key].add_done_callback(lambda _: self.renewals.pop(key))
            resend(job)

    def put_on(self, attempt: Attempt[Credential]) -> None:
        job, credential = attempt.job, attempt.entry.member
        session = credential.sessions[self._jar_of(job)]
        session.sent += 1
        self.sent_with[job] = session, session.sent
        put_headers(job, session.headers, credential.headers)

    def _jar_of(self, job: Job) -> Hashable:
        return job.request.meta.get("cookiejar") if self.options.login else None

    def is_downgrade(self, request: Request, scheme: str) -> bool:
        """Whether a site has led from https to http. A user who names the domain with http has chosen that."""
        if scheme == "https":
            self._is_secure = True
            return False
        meta = request.meta
        came_from_https = any(url.startswith("https:") for url in meta.get("redirect_urls", ()))
        self._is_plain |= source_of(request) == "user"
        if came_from_https or (self._is_secure and not self._is_plain):
            meta[DOWNGRADED] = True
        return DOWNGRADED in meta

    def warn_of_downgrade(self, request: Request) -> None:
        if not self._warned:
            self._warned = True
            logger.warning(
                "%s gets no credentials, since it leads from https to http (logged once)", redact(request.url)
            )

    async def wait_for_renewal(self, attempt: Attempt[Credential]) -> None:
        """A scheduled request soon returns to the queue, where it does not hold up a close."""
        job, max_wait = attempt.job, attempt.job.meta.max_wait
        if hasattr(attempt, "entry") and (task := self.renewals.get((attempt.entry.member.start, self._jar_of(job)))):
            await asyncio.wait([task], timeout=BRIEFLY if job.scheduled and max_wait is None else max_wait)
            if not task.done() and max_wait is not None:
                raise WaitBudgetExceeded(f"A request to {job.lane.host} must wait for its session, past max_wait")

    def sender(self, credential: Credential, job: Job) -> Send:
        """Sends requests on behalf of a page: in its jar, through its proxies, and never from or into the cache."""
        page = job.request
        inherited = {key: page.meta[key] for key in _ROUTE_KEYS if key in page.meta}
        # The renewal has tries of its own, and a wrong password must not be sent more often than that.
        inherited |= {"dont_retry": True, "foxmw": {"deltafetch": False}}
        fixed = {FOR_AUTH: credential.name, SENT_FOR: job.lane.host, "dont_cache": True, "allow_offsite": True}

        def send(request: Request) -> Awaitable[Response]:
            meta = inherited | request.meta | fixed | {SOURCE: source_of(request)}
            request = request.replace(meta=meta, dont_filter=True, callback=NO_CALLBACK)
            if login := page.headers.get(b"Proxy-Authorization"):
                request.headers.setdefault(b"Proxy-Authorization", login)
            return self.context.send(request)

        return send

    async def _renew(self, credential: Credential, job: Job) -> None:
        jar, send, started = self._jar_of(job), self.sender(credential, job), self._now()
        assert credential.start
        for failures in count():
            try:
                session = await credential.start(send)
            except Interrupted:
                self.closing.set()
                return
            except Exception as error:
                # Credentials that have worked are waited for as a host is.
                is_patient = credential.health.has_served and _may_pass(error)
                if not (is_patient and self._now() - started < self.context.patience(job.lane.host)):
                    credential.tries += 1
                elif not failures:
                    logger.warning("The %s cannot be renewed now, so requests wait: %s", credential.label, _why(error))
                if credential.tries >= TRIES:
                    self.give_up(credential, _why(error))
                    return
            else:
                old = credential.sessions.get(jar)
                session.started, session.must_be_used = self._now(), old is not None and not old.sent
                credential.sessions[jar] = session
                logger.debug("Renewed the %s", credential.label)
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(backoff(FIRST_BACKOFF, failures, LONGEST_BACKOFF, self.context.random)):
                    await self.closing.wait()
                    return

    def give_up(self, credential: Credential, why: str) -> None:
        self._failure = why
        credential.health.failed(self._now(), 0.0)
        self.rest(credential, why, REST)

    def error(self, why: str = "") -> AuthFailed:
        return AuthFailed(f"The credentials in domains.{self.domain}.auth failed: {why or self._failure}")

    async def close(self) -> None:
        """A token request that is under way may finish, or a rotated refresh token would be lost."""
        self.closing.set()
        if tasks := [*self.renewals.values(), *self.checks.values()]:
            await asyncio.wait(tasks, timeout=LONGEST_BACKOFF)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


def put_headers(job: Job, *sources: Headers) -> None:
    """A request's own header wins, and then that of the first source."""
    own = job.request.headers
    for headers in sources:
        on_the_wire(job, own, {name: values for name, values in headers.items() if not own.get(name)})


def _may_pass(error: Exception) -> bool:
    """Whether the server or the network failed, and not the credentials."""
    return isinstance(error, Unavailable) or not isinstance(error, Rejected | FoxmwError | IgnoreRequest)


def _why(error: Exception) -> str:
    return str(error) if isinstance(error, Rejected | FoxmwError) else type(error).__name__

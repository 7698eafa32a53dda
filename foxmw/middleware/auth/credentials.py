"""A domain's keys, clients or login, and the requests that renew and check their sessions."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from math import inf
from typing import Any, TypeVar

from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Headers, Response
from scrapy.http.request import NO_CALLBACK

from foxmw.context import Context
from foxmw.errors import AuthFailed, FoxmwError, Interrupted
from foxmw.job import Job
from foxmw.limits import Identity, Limits, Pause
from foxmw.meta import FOR_AUTH, IS_CHECK, SENT_FOR, SOURCE, source_of
from foxmw.middleware.auth.login import log_in
from foxmw.middleware.auth.oauth2 import OAuth2Client
from foxmw.middleware.auth.options import AuthOptions
from foxmw.middleware.auth.session import Rejected, Send, Session, Unavailable
from foxmw.middleware.pool.pool import Pool
from foxmw.middleware.pool.rotation import POLL, HostMember, Member
from foxmw.middleware.secrets import name_for, revealed
from foxmw.pacing.backend import EPSILON
from foxmw.retry_policy import backoff
from foxmw.tasks import Tasks, is_set_within

logger = logging.getLogger(__name__)

MAX_TRIES = 3
# Seconds for which credentials that failed are left alone, since a site may lock an account that keeps trying.
FAILED_REST = 300.0
FIRST_BACKOFF, LONGEST_BACKOFF = 0.5, 10.0
_ROUTE_KEYS = ("cookiejar", "proxy", "_scheme_proxy", "_auth_proxy", "bindaddress")

T = TypeVar("T")


class Credential(Member):
    """One key, one client or one login."""

    def __init__(
        self, name: str, label: str, headers: Headers, new_session: Callable[[Send], Awaitable[Session]] | None
    ):
        super().__init__(name, label)
        self.headers, self.new_session = headers, new_session
        self.sessions: dict[Hashable, Session] = {} if new_session else {None: Session(Headers())}
        """By cookie jar for a login. Otherwise there is one."""
        self.tries = 0
        """Renewals that failed and sessions that were refused, since it was last accepted."""
        self.unhelpful_sessions: set[Session] = set()
        """New sessions that were refused the very page that caused their renewal, since a renewal last helped."""
        self.longest_session = 0
        """The most requests that a session was good for."""
        self.good_url = ""
        """A page that it was accepted for, which a check asks for again."""
        self.maybe_public: deque[str] = deque(maxlen=8)
        """Recently served pages that have not yet been tried without a session."""
        self.opens_private_pages = False
        """Whether a page that is refused without a valid session has been served with one."""
        self.checks: dict[Hashable, asyncio.Task[Response | None]] = {}


class Credentials(Pool[Credential]):
    section = "auth"

    def __init__(self, options: AuthOptions, domain: str, context: Context) -> None:
        super().__init__(_members(options, domain, context), options.per_key, context)
        if len(options.oauth2) == 1:
            for member in self.members:
                member.sessions = self.members[0].sessions
        self.options, self._domain, self._failure = options, domain, ""
        self._renewals: dict[Hashable, asyncio.Task[None]] = {}
        self._closing = asyncio.Event()

    def identity(self, member: Credential, limits: Limits) -> Identity:
        return Identity("", member.name)

    def budget(self, member: Credential, limits: Limits) -> str:
        return member.name

    def pause_of(self, limits: Limits, entry: HostMember[Credential]) -> Pause:
        pause = Pause(POLL, "check") if entry.member.checks else super().pause_of(limits, entry)
        if not pause.seconds and entry.identity and entry.identity.proxy and entry.identity.credential:
            # A budget that the site publishes applies to the key, whichever proxy the response came through.
            with_proxy = self.context.pause_of(limits, entry.identity, None)
            if with_proxy.term == "budget" and with_proxy.seconds > EPSILON:
                return with_proxy
        return pause

    def add_terms(self, limits: Limits, entry: HostMember[Credential], pause: Pause) -> None:
        super().add_terms(limits, entry, pause)
        if len(self.members) > 1:
            limits.credentials = (entry.member.name,)
        if pause.term == self.section and self.down_since < inf:
            # A request in flight may yet be accepted. After that, the waits end and the attempt names the cause.
            if any(member.health.in_flight for member in self.members):
                limits.pause = 0.0
                limits.wait(POLL, self.section)
            else:
                limits.max_wait = 0.0

    def limit_queue(self, limits: Limits) -> None:
        self.add_terms(limits, *self.choose(limits))
        if self._renewals:
            limits.wait(POLL, self.section)

    def jar_of(self, job: Job) -> Hashable:
        return job.request.meta.get("cookiejar") if self.options.login else None

    def renew(self, credential: Credential, job: Job) -> asyncio.Task[None]:
        """Gets a new session for the job's jar, in one task for all requests that need it."""
        if self._closing.is_set():
            raise Interrupted(f"Closed while a request to {job.lane.host} waited for its session")
        return _shared_task(
            self._renewals, (credential.new_session, self.jar_of(job)), partial(self._renew, credential, job)
        )

    async def _renew(self, credential: Credential, job: Job) -> None:
        jar, send, started = self.jar_of(job), self._sender(credential, job), self.now()
        assert credential.new_session
        for failures in count():
            try:
                session = await credential.new_session(send)
            except Interrupted:
                self._closing.set()
                return
            except Exception as error:
                # If the credentials have worked before, a failing server is waited for as in any outage.
                is_outage = credential.health.has_served and _is_temporary(error)
                if not (is_outage and self.now() - started < self.context.max_outage(job.lane.host)):
                    credential.tries += 1
                elif not failures:
                    logger.warning("The %s cannot be renewed now, so requests wait: %s", credential.label, _why(error))
                if credential.tries >= MAX_TRIES:
                    self.give_up(credential, _why(error))
                    return
            else:
                old = credential.sessions.get(jar)
                session.started, session.must_be_used = self.now(), old is not None and not old.sent
                credential.sessions[jar] = session
                logger.debug("Renewed the %s", credential.label)
                return
            if await is_set_within(
                self._closing, backoff(FIRST_BACKOFF, failures, LONGEST_BACKOFF, self.context.random)
            ):
                return

    async def check(self, credential: Credential, job: Job, url: str, session: Session | None) -> Response | None:
        """Fetches a page again, with or without a session, in one task for all callers. None if that fails."""

        async def ask() -> Response | None:
            meta = {IS_CHECK: True, "dont_redirect": True, "dont_merge_cookies": session is None}
            with suppress(Exception):
                request = Request(url, headers=session.headers if session else None, meta=meta)
                return await self._sender(credential, job)(request)
            return None

        return await asyncio.shield(_shared_task(credential.checks, (url, session), ask)) if url else None

    def _sender(self, credential: Credential, job: Job) -> Send:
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

    def give_up(self, credential: Credential, why: str) -> None:
        self._failure = why
        credential.health.failed(self.now(), 0.0)
        self.rest(credential, why, FAILED_REST)

    def error(self, why: str = "") -> AuthFailed:
        return AuthFailed(f"The credentials in domains.{self._domain}.auth failed: {why or self._failure}")

    async def close(self) -> None:
        """A token request that is under way may finish, or a rotated refresh token would be lost."""
        self._closing.set()
        checks = (task for each in self.members for task in each.checks.values())
        if tasks := Tasks([*self._renewals.values(), *checks]):
            await asyncio.wait(tasks, timeout=LONGEST_BACKOFF)
            await tasks.cancel()


def _members(options: AuthOptions, domain: str, context: Context) -> Iterator[Credential]:
    """A single mapping of headers goes with every client, and a single client with every mapping."""
    total = max(len(options.headers), len(options.oauth2), 1)
    clients = [OAuth2Client(each, context) for each in options.oauth2]
    login = partial(log_in, options.login) if options.login else None
    for index in range(total):
        headers = revealed(options.headers[index % len(options.headers)]) if options.headers else {}
        client = clients[index % len(clients)] if clients else None
        name = f"key#{name_for(headers, client.given if client else {}, login and domain)}"
        label = f"key {index + 1}" if total > 1 else "login" if login else "key"
        yield Credential(name, f"{label} of {domain}", Headers(headers), client or login)


def _shared_task(tasks: dict[Any, asyncio.Task[T]], key: Hashable, run: Callable[[], Any]) -> asyncio.Task[T]:
    """The task that is under way for a key, or else a new one."""
    if key not in tasks:
        tasks[key] = asyncio.create_task(run())
        tasks[key].add_done_callback(lambda _: tasks.pop(key))
    return tasks[key]


def _is_temporary(error: Exception) -> bool:
    """Whether the server or the network failed, and not the credentials."""
    return isinstance(error, Unavailable) or not isinstance(error, Rejected | FoxmwError | IgnoreRequest)


def _why(error: Exception) -> str:
    return str(error) if isinstance(error, Rejected | FoxmwError) else type(error).__name__

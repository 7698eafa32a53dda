"""Puts a domain's credentials on its requests, and renews a session that has expired."""

import asyncio
import logging
from collections.abc import Awaitable, Hashable
from contextlib import suppress
from math import inf

from scrapy import Request
from scrapy.http import Response

from foxmw.compat import body_file
from foxmw.context import Context, Shared
from foxmw.errors import Postponed, StatusError, WaitBudgetExceeded
from foxmw.job import Fetcher, Job
from foxmw.layer import Layer
from foxmw.limits import Limits
from foxmw.meta import EXPIRIES, FOR_AUTH, SENT_FOR
from foxmw.middleware.auth.credentials import TRIES, Credential, Credentials, put_headers
from foxmw.middleware.auth.options import AuthOptions
from foxmw.middleware.auth.session import Session
from foxmw.middleware.pool import Attempt, resend
from foxmw.middleware.rotation import POLL
from foxmw.urls import WEB_SCHEMES, origin_of, redact

logger = logging.getLogger(__name__)

# However old its sessions were, a page that is refused this many times is to blame itself.
MOST_EXPIRIES = 6
# After a renewal that did not help, the next is put off: for a second, and then twice as long, up to this.
LONGEST_DELAY = 8.0
# A larger page is not asked for again to check the credentials.
LARGE = 2_000_000


class Auth(Layer[AuthOptions]):
    """API keys, OAuth 2 or a login, for the entries of `domains` that have an `auth` section."""

    section = "auth"
    pages_only = True

    def share(self, shared: Shared) -> None:
        shared.session_of = self._session_of

    def _session_of(self, request: Request) -> Hashable:
        meta = request.meta
        if (jar := meta.get("cookiejar")) is not None:
            return "cookiejar", jar
        options = self.options_at(meta[SENT_FOR] if FOR_AUTH in meta else origin_of(request.url).host)
        return options.pool_name if options.login else None

    def open(self, context: Context) -> None:
        super().open(context)
        self._pools: dict[str, Credentials] = {}

    async def close(self) -> None:
        await asyncio.gather(*(pool.close() for pool in self._pools.values()))

    def _pool(self, options: AuthOptions, host: str) -> Credentials:
        if options.pool_name not in self._pools:
            self._pools[options.pool_name] = Credentials(options, self.domains.domain_for(host) or host, self.context)
        return self._pools[options.pool_name]

    def screen(self, request: Request) -> None:
        """Skips nothing. A link from https to http is marked as it is queued, so a resumed job still knows."""
        if (options := self.options_of(request)) and options.runs:
            origin = origin_of(request.url)
            self._pool(options, origin.host).is_downgrade(request, origin.scheme)

    def limit(self, limits: Limits, options: AuthOptions) -> None:
        """For the queue alone. A job gets terms of its own from its pool."""
        if options.runs:
            pool = self._pool(options, limits.lane.host)
            pool.offer(limits)
            if pool.renewals:
                limits.wait(POLL, self.section)

    def wrap(self, fetch: Fetcher) -> Fetcher:
        def run(job: Job) -> Awaitable[Response]:
            options = self.options_for(job.lane.host, job.lane.skip)
            if options is None or not options.runs or job.origin.scheme not in WEB_SCHEMES:
                return fetch(job)
            pool = self._pool(options, job.lane.host)
            if pool.is_downgrade(job.request, job.origin.scheme):
                pool.warn_of_downgrade(job.request)
                return fetch(job)
            if FOR_AUTH not in job.request.meta:
                return self.handle(job, fetch, options)
            # A request that gets a session cannot wait for one, but may need the key.
            if credential := pool.by_name.get(job.request.meta[FOR_AUTH]):
                job.before_send.append(lambda job: put_headers(job, credential.headers))
            return fetch(job)

        return run

    async def handle(self, job: Job, fetch: Fetcher, options: AuthOptions) -> Response:
        pool = self._pool(options, job.lane.host)
        attempt = pool.begin(job)
        try:
            response = await fetch(job)
        except WaitBudgetExceeded:
            if pool.down_since < inf:
                raise pool.error() from None
            raise
        except Postponed:
            if not attempt.sent:
                await pool.wait_for_renewal(attempt)
            raise
        finally:
            pool.end(attempt)
            sent_with = pool.sent_with.pop(job, None)
        if sent_with is None:
            return response
        if options.expired.is_shown_by(response):
            self._refused(pool, attempt, response, *sent_with)
        elif response.status in (403, 429):
            if pool.failed(attempt, response.status) and pool.may_resend(job, response):
                resend(job)
        elif response.status < 500:
            self._accepted(pool, attempt, response, *sent_with)
        return response

    def _accepted(
        self, pool: Credentials, attempt: Attempt[Credential], response: Response, session: Session, number: int
    ) -> None:
        credential, request = attempt.entry.member, attempt.job.original
        pool.served(attempt)
        session.served, credential.tries = max(session.served, number), 0
        if request.meta.pop(EXPIRIES, 0):
            credential.needless_renewals, credential.renewals_help = 0, True
        if (
            response.status == 200
            and request.method == "GET"
            and not body_file(request)
            and len(response.body) <= LARGE
        ):
            credential.worked = request.url

    def _refused(
        self, pool: Credentials, attempt: Attempt[Credential], response: Response, session: Session, number: int
    ) -> None:
        job, credential = attempt.job, attempt.entry.member
        if credential.start is None or not (session.served or session.refused):
            credential.tries += 1
            if credential.tries >= TRIES:
                self._doubt(pool, credential, job, session, response.status)
        session.refused = True
        if credential.start:
            self._renew_unless_fresh(pool, attempt, session, number)
        is_proven = credential.health.has_served
        if (pool.failed(attempt, response.status) and not (credential.start and is_proven)) or credential.health.rest:
            resend(job)
        if not (is_proven or self.context.retry_policy(job.lane.host).spider_handles(job.request, response.status)):
            raise pool.error(f"they were answered {response.status}, and have never been accepted")
        # The page is to blame. A fault keeps the answer out of the cache.
        job.fault = job.fault or StatusError(response)

    def _renew_unless_fresh(
        self, pool: Credentials, attempt: Attempt[Credential], session: Session, number: int
    ) -> None:
        job, credential, now = attempt.job, attempt.entry.member, self.context.clock.now()
        expiries = job.original.meta.get(EXPIRIES, 0)
        credential.longest_session = max(credential.longest_session, session.served)
        # A page that waited long for its second try may have met the next expiry.
        was_fresh = number <= max(1, credential.longest_session // 2) or session.served > number
        is_futile = credential.needless_renewals > 1 and not credential.renewals_help
        if expiries and (was_fresh or is_futile or expiries >= MOST_EXPIRIES):
            del job.original.meta[EXPIRIES]
            if not session.failed_to_help:
                session.failed_to_help = True
                credential.needless_renewals += 1
                if credential.needless_renewals == 2 and not credential.renewals_help and credential.worked:
                    message = "Some pages, such as %s, are refused even with a fresh %s. Is it right?"
                    logger.warning(message, redact(job.request.url), credential.label)
            return
        put_off = min(2 ** min(credential.needless_renewals, 10) // 2, LONGEST_DELAY)
        session.expires = min(session.expires, max(now, session.started + put_off))
        job.original.meta[EXPIRIES] = expiries + 1
        pool.report(attempt, "refused")
        resend(job, max(session.expires - now, 0.0))

    def _doubt(self, pool: Credentials, credential: Credential, job: Job, session: Session, status: int) -> None:
        """Gives the credentials up, unless a page that worked still does. The refused pages are then to blame."""
        why = f"they were answered {status} {TRIES} times in a row"

        async def check() -> None:
            request = Request(credential.worked, headers=session.headers, meta={"dont_redirect": True})
            with suppress(Exception):  # The next refusal asks again.
                if pool.options.expired.is_shown_by(await pool.sender(credential, job)(request)):
                    pool.give_up(credential, why)
                else:
                    credential.tries = 0
            del pool.checks[credential]

        if not credential.worked:
            pool.give_up(credential, why)
        elif credential not in pool.checks:
            pool.checks[credential] = asyncio.create_task(check())

"""One attempt with a session. A refusal may mean an expired session, wrong credentials or a bad page."""

import asyncio
from math import inf

from scrapy.http import Response

from foxmw.compat import body_file
from foxmw.errors import Postponed, StatusError, WaitBudgetExceeded
from foxmw.job import Fetcher, Job
from foxmw.limits import Limits
from foxmw.meta import EXPIRIES
from foxmw.middleware.auth.credentials import FAILED_REST, MAX_TRIES, Credential, Credentials
from foxmw.middleware.pool.attempt import Attempt
from foxmw.middleware.secrets import put_headers

# However old its sessions were, a page that is refused this many times is to blame itself.
MAX_EXPIRIES = 6
# A larger page is not asked for again to check the credentials.
LARGEST_CHECKED = 2_000_000
# After so many seconds, a request that waits for a renewal returns to the queue, where it does not hold up a close.
RENEWAL_WAIT = 1.0


class AuthAttempt(Attempt[Credential]):
    pool: Credentials
    _renewal: asyncio.Task[None] | None = None

    def __call__(self, limits: Limits) -> None:
        """A session may expire while a request waits. It is then renewed, and the request is queued again."""
        super().__call__(limits)
        session = self.entry.member.sessions.get(self.pool.jar_of(self.job))
        if not self.pause.seconds and (session is None or session.is_stale(self.pool.now())):
            self._renewal = self.pool.renew(self.entry.member, self.job)
            self.resend()

    def before_send(self, job: Job) -> None:
        super().before_send(job)
        self._credential = self.entry.member
        self._session = self._credential.sessions[self.pool.jar_of(job)]
        self._session.sent += 1
        self._number = self._session.sent
        put_headers(self._session.headers, job)
        put_headers(self._credential.headers, job)

    async def run(self, fetch: Fetcher) -> Response:
        try:
            response = await self.fetch(fetch)
        except WaitBudgetExceeded:
            if self.pool.down_since < inf:
                raise self.pool.error() from None
            raise
        except Postponed:
            if self._renewal:
                await self._wait_for(self._renewal)
            raise
        if self.sent:
            await self._judge(response)
        return response

    async def _wait_for(self, renewal: asyncio.Task[None]) -> None:
        job, max_wait = self.job, self.job.meta.max_wait
        await asyncio.wait([renewal], timeout=RENEWAL_WAIT if job.scheduled and max_wait is None else max_wait)
        if not renewal.done() and max_wait is not None:
            raise WaitBudgetExceeded(f"A request to {job.lane.host} must wait for its session, past max_wait")

    async def _judge(self, response: Response) -> None:
        if self.pool.options.expired.is_shown_by(response):
            await self._refused(response)
        elif response.status in (403, 429):
            if self.failed(response.status) and self.may_resend(response.status):
                self.resend()
        elif response.status < 500:
            self._accepted(response)

    def _accepted(self, response: Response) -> None:
        credential, request = self._credential, self.job.original
        self.served()
        self._session.served, credential.tries = max(self._session.served, self._number), 0
        if renewal_helped := request.meta.pop(EXPIRIES, 0):
            credential.opens_private_pages = True
            credential.unhelpful_sessions.clear()
        is_plain = response.status == 200 and request.method == "GET" and not body_file(request)
        # A page that is known to need a session is not replaced by one that may be public.
        if (
            is_plain
            and len(response.body) <= LARGEST_CHECKED
            and (renewal_helped or not credential.opens_private_pages)
        ):
            credential.good_url = request.url
            credential.maybe_public.append(request.url)

    async def _refused(self, response: Response) -> None:
        job, credential, session, status = self.job, self._credential, self._session, response.status
        # A key counts each refusal. A session counts once, and only if nothing has been served with it.
        counts_as_try = not (credential.new_session and (session.served or session.refused))
        session.refused = True
        if counts_as_try:
            credential.tries += 1
            if credential.tries >= MAX_TRIES:
                await self._give_up_unless_accepted(status)
        expiries = job.original.meta.pop(EXPIRIES, 0)
        if credential.new_session and await self._has_expired(expiries):
            session.expires = -inf
            job.original.meta[EXPIRIES] = expiries + 1
            self.report("refused")
            self.resend()
        works = await self._is_known_to_work()
        if (self.failed(status) and not (credential.new_session and works)) or credential.health.rest:
            self.resend()
        if not (works or self.pool.context.retry_policy(job.lane.host).spider_handles(job.request, status)):
            raise self.pool.error(f"they were answered {status}, and no page that needs them has been served")
        # The page is to blame. A fault keeps the answer out of the cache.
        job.fault = job.fault or StatusError(response)

    async def _give_up_unless_accepted(self, status: int) -> None:
        """If a page that worked still does, the refused pages are to blame."""
        pool, credential = self.pool, self._credential
        answer = await pool.check(credential, self.job, credential.good_url, self._session)
        if answer and not pool.options.expired.is_shown_by(answer):
            credential.tries = 0
        elif answer or not credential.good_url:
            pool.give_up(credential, f"they were answered {status} {MAX_TRIES} times in a row")

    async def _has_expired(self, expiries: int) -> bool:
        """Whether a new session may help the page, which has been refused `expiries` times before."""
        credential, session, now = self._credential, self._session, self.pool.now()
        credential.longest_session = max(credential.longest_session, session.served)
        # A page that waited long for its second try may have met the next expiry.
        was_fresh = self._number <= max(1, credential.longest_session // 2) or session.served > self._number
        if expiries and (was_fresh or expiries >= MAX_EXPIRIES):
            credential.unhelpful_sessions.add(session)
            return False
        if (
            1 + len(credential.unhelpful_sessions) < MAX_TRIES
            or session.is_stale(now)
            or now - session.started >= FAILED_REST
        ):
            return True
        # Renewals have stopped helping. Without better evidence, a wrong password would be sent again for each page.
        if not await self._is_known_to_work():
            return False
        answer = await self.pool.check(credential, self.job, credential.good_url, session)
        return answer is None or answer.status != 200

    async def _is_known_to_work(self) -> bool:
        """A site ignores a login that failed, so a served page proves it only if it is refused without a session."""
        credential = self._credential
        if not self.pool.options.login:
            return credential.health.has_served
        while credential.maybe_public and not credential.opens_private_pages:
            answer = await self.pool.check(credential, self.job, url := credential.maybe_public[-1], None)
            if url in credential.maybe_public:
                credential.maybe_public.remove(url)
            if answer and 300 <= answer.status < 500 and answer.status != 429:
                credential.opens_private_pages, credential.good_url = True, url
        return credential.opens_private_pages

"""Decides which requests get a domain's credentials."""

import asyncio
import logging
from collections.abc import Awaitable, Hashable
from functools import partial
from typing import TYPE_CHECKING

from scrapy import Request
from scrapy.http import Response

from foxmw.context import Context, Shared
from foxmw.errors import InvalidRedirect
from foxmw.job import Fetcher, Job
from foxmw.layer import Layer
from foxmw.limits import Limits
from foxmw.meta import DOWNGRADED, FOR_AUTH, IS_CHECK, SENT_FOR, hops_of, source_of
from foxmw.middleware.auth.options import AuthOptions
from foxmw.middleware.hops import is_same_party
from foxmw.middleware.secrets import put_headers
from foxmw.monitor.occurrences import Occurrences
from foxmw.urls import WEB_SCHEMES, origin_of, redact

if TYPE_CHECKING:
    from foxmw.middleware.auth.credentials import Credentials

logger = logging.getLogger(__name__)


class Auth(Layer[AuthOptions]):
    """API keys, OAuth 2 or a login, for the entries of `domains` that have an `auth` section.

    If the fresh session is refused a page too, the page is to blame. After two such renewals in a row, the next five
    minutes bring a renewal only if a page that worked is refused as well. After three failed tries in a row, with a
    page that worked failing too, the host's requests end as AuthFailed, and the credentials are tried again after five
    minutes.

    If a login has opened no private page, a few pages that were served are asked for again without the session, to tell
    which are public.
    """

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
        # The names of the pools that have had a request by https, and of those that the user has asked by http.
        self._secure, self._plain, self._warnings = set[str](), set[str](), Occurrences()

    async def close(self) -> None:
        await asyncio.gather(*(pool.close() for pool in self._pools.values()))

    def _pool(self, options: AuthOptions, host: str) -> "Credentials":
        if options.pool_name not in self._pools:
            from foxmw.middleware.auth.credentials import Credentials  # Most crawls never need it.

            self._pools[options.pool_name] = Credentials(options, self.domains.domain_for(host) or host, self.context)
        return self._pools[options.pool_name]

    def screen(self, request: Request) -> None:
        """Skips nothing. A link from https to http is marked as it is queued, so a resumed job still knows."""
        if (options := self.options_of(request)) and options.runs:
            self._is_downgrade(request, options.pool_name)

    def _is_downgrade(self, request: Request, pool_name: str) -> bool:
        """Whether a site has led from https to http. A user who names the domain with http has chosen that."""
        if origin_of(request.url).scheme == "https":
            self._secure.add(pool_name)
            return False
        if source_of(request) == "user":
            self._plain.add(pool_name)
        came_from_https = any(url.startswith("https:") for url in hops_of(request))
        if came_from_https or (pool_name in self._secure and pool_name not in self._plain):
            request.meta[DOWNGRADED] = True
        return DOWNGRADED in request.meta

    def limit(self, limits: Limits, options: AuthOptions) -> None:
        """For the queue alone. A job gets its limits from its `AuthAttempt`."""
        if options.runs:
            self._pool(options, limits.lane.host).limit_queue(limits)

    def wrap(self, fetch: Fetcher) -> Fetcher:
        from foxmw.middleware.auth.attempt import AuthAttempt

        def run(job: Job) -> Awaitable[Response]:
            request, options = job.request, self.options_for(job.lane.host, job.lane.skip)
            if FOR_AUTH in request.meta:
                _refuse_redirected_login(job)
            if options is None or not options.runs or job.origin.scheme not in WEB_SCHEMES:
                return fetch(job)
            if self._is_downgrade(request, options.pool_name):
                if self._warnings.is_first(options.pool_name):
                    message = "%s gets no credentials, since it leads from https to http (logged once)"
                    logger.warning(message, redact(request.url))
                return fetch(job)
            pool = self._pool(options, job.lane.host)
            if FOR_AUTH not in request.meta:
                return AuthAttempt(pool, job).run(fetch)
            # A request that gets a session cannot wait for one, but may need the key.
            if credential := pool.by_name.get(request.meta[FOR_AUTH]):
                job.before_send.append(partial(put_headers, credential.headers))
                if IS_CHECK in request.meta:
                    job.limits.append(partial(pool.limit, credential))
            return fetch(job)

        return run


def _refuse_redirected_login(job: Job) -> None:
    """A 307 or 308 would send a login's form, with its password, to another origin."""
    earlier = hops_of(job.request)
    if earlier and job.request.body and not is_same_party(origin_of(earlier[-1]), job.origin):
        raise InvalidRedirect(f"{redact(earlier[-1])} redirects the login's form to {job.origin.text}")

"""Sends each request through one of a pool of proxies, and never directly."""

from collections.abc import Awaitable
from typing import TYPE_CHECKING

from scrapy import Request
from scrapy.http import Response

from foxmw.context import Context
from foxmw.job import Fetcher, Job
from foxmw.layer import Layer
from foxmw.limits import Limits
from foxmw.meta import SENT_FOR, SESSION_PROXY
from foxmw.middleware.proxies.options import ProxiesOptions

if TYPE_CHECKING:
    from foxmw.middleware.proxies.pool import ProxyPool


class Proxies(Layer[ProxiesOptions]):
    """Spreads requests evenly over the healthy proxies. A cookie jar or a login keeps its proxy.

    A request takes the available proxy with the fewest requests in flight, and then the one used longest ago. A proxy
    that accepts no connection, or answers 407 before it has served a page, rests at once. After a 403, 407, 429, 502 to
    504, a block page or a network error, it rests only if another proxy gets the page.

    A rest starts at one second and doubles up to 10 s, and then one request probes the proxy. Rests are longer after
    timeouts, in a long outage, and when many proxies rest.
    """

    section = "proxies"

    def open(self, context: Context) -> None:
        super().open(context)
        self._pools: dict[str, ProxyPool] = {}
        for options in (self.options, *self.domains.entries.values()):
            if options.runs:
                self._pool(options)

    def _pool(self, options: ProxiesOptions) -> "ProxyPool":
        if options.pool_name not in self._pools:
            from foxmw.middleware.proxies.pool import ProxyPool  # Most crawls never need it.

            self._pools[options.pool_name] = ProxyPool(options, self.context)
        return self._pools[options.pool_name]

    def screen(self, request: Request) -> None:
        """Skips nothing. A session's proxy goes into the queue with it, for a resumed job or another worker."""
        request.meta.pop(SESSION_PROXY, None)
        options = self.options_of(request)
        if options and options.runs and (kept := self._pool(options).by_session.get(self.context.session_of(request))):
            request.meta[SESSION_PROXY] = kept.name

    def limit(self, limits: Limits, options: ProxiesOptions) -> None:
        """For the queue alone. A job gets its limits from its `ProxyAttempt`."""
        if options.runs and limits.lane.host and not (limits.lane.identity and limits.lane.identity.proxy):
            pool = self._pool(options)
            pool.add_terms(limits, *pool.choose(limits))

    def wrap(self, fetch: Fetcher) -> Fetcher:
        def run(job: Job) -> Awaitable[Response]:
            options, meta = self.options_for(job.lane.host, job.lane.skip), job.original.meta
            if options is None or not job.lane.host or job.origin.scheme == "file":
                return fetch(job)
            if not options.runs:
                # A domain's pool also carries its redirects and its token requests, wherever they go.
                options = self.options_at(meta.get(SENT_FOR, ""))
            elif not self.options.runs:
                meta[SENT_FOR] = job.lane.host
            return self._pool(options).handle(job, fetch) if options.runs else fetch(job)

        return run

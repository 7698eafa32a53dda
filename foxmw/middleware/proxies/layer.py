"""Sends each request through one of a pool of proxies, and never directly."""

import logging
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from math import inf
from typing import Annotated

from pydantic import Field, PlainSerializer, PlainValidator, WithJsonSchema
from scrapy import Request
from scrapy.exceptions import CannotResolveHostError, DownloadConnectionRefusedError
from scrapy.http import Response
from scrapy.settings import BaseSettings, default_settings

from foxmw.config.entries import Tree
from foxmw.config.options import LayerOptions
from foxmw.config.problems import BadKey
from foxmw.config.schema import Scope
from foxmw.config.values import FilePath, ListOf, written_duration
from foxmw.context import Context
from foxmw.errors import CircuitOpen, ConfigError, HostRefused, WaitBudgetExceeded
from foxmw.job import Fetcher, Job
from foxmw.layer import Layer
from foxmw.limits import Host, Identity, Limits
from foxmw.meta import FAILURES, SENT_FOR, SESSION_PROXY
from foxmw.middleware.pool import Attempt, Pool, digest, on_the_wire, resend
from foxmw.middleware.proxies.address import Address, parse_proxy, read_proxies
from foxmw.middleware.rotation import Member
from foxmw.transport.errors import was_sent
from foxmw.urls import WEB_SCHEMES

logger = logging.getLogger(__name__)

REFUSALS = frozenset({403, 407, 429})
# A proxy answers so when it cannot reach the site, but so does a site that is in trouble.
GATEWAY_ERRORS = frozenset({502, 503, 504})
# A session leaves its proxy after this many of those in a row.
MOST_GATEWAY_ERRORS = 3
# Through a proxy, the only name that is looked up and the only connection that is opened are the proxy's.
UNREACHABLE = (CannotResolveHostError, DownloadConnectionRefusedError)

ProxyUrl = Annotated[Address, PlainValidator(parse_proxy), PlainSerializer(str), WithJsonSchema({"type": "string"})]


class ProxiesOptions(LayerOptions):
    urls: ListOf[ProxyUrl] = Field((), description="Proxies: http, https or socks5.")
    file: FilePath | None = Field(None, description="A file of proxies, one a line.")
    per_proxy: Scope | None = Field(None, description="Limits for each proxy at each host, as in `limiter.scopes`.")

    @classmethod
    def implied(cls, given: Tree | None, settings: BaseSettings | None) -> Tree:
        # A domain's list takes the place of the general one, whichever way each is given.
        lists = {name: entry for name, entry in (given or {}).items() if name in ("urls", "file")}
        if not any(entry.by_domain for entry in lists.values()):
            return {}
        inherited = (name for name, entry in lists.items() if not entry.by_domain)
        return {name: lists[name]._replace(value=cls.model_fields[name].default) for name in inherited}

    def check(self) -> None:
        _ = self.pool_name  # It reads the file, so that a bad line stops the start.

    @cached_property
    def addresses(self) -> list[Address]:
        try:
            return list(dict.fromkeys([*self.urls, *(read_proxies(self.file) if self.file and self.enabled else ())]))
        except ValueError as error:
            raise BadKey("file", str(error)) from None

    @cached_property
    def pool_name(self) -> str:
        """Equal for options that make the same pool, which then keeps its health through an edit of the config."""
        return digest([(each.url, each.authorization) for each in self.addresses], self.per_proxy)

    @property
    def runs(self) -> bool:
        return self.enabled and bool(self.addresses)

    def differences(self, settings: BaseSettings) -> Iterator[str]:
        yield f"requests go through a pool of {len(self.addresses):,}, and never directly"

    def limits(self, host: str) -> dict[str, object]:
        return {"per_proxy": self.per_proxy} if self.per_proxy else {}


class Proxy(Member):
    def __init__(self, address: Address, label: str) -> None:
        name = address.url.partition("://")[2]
        super().__init__(f"{name}#{digest(address.authorization)}" if address.authorization else name, label)
        self.address = address


class ProxyPool(Pool[Proxy]):
    section = "proxies"

    def __init__(self, options: ProxiesOptions, context: Context) -> None:
        # Vendors sell many logins at one address.
        logins, seen, members = Counter(each.url for each in options.addresses), Counter[str](), {}
        for address in options.addresses:
            seen[address.url] += 1
            number = f" #{seen[address.url]}" if logins[address.url] > 1 else ""
            proxy = Proxy(address, f"proxy {address.url.removeprefix('http://')}{number}")
            members[proxy.name] = proxy
        super().__init__(list(members.values()), options.per_proxy, context)

    def identity(self, member: Proxy, limits: Limits) -> Identity:
        return Identity(member.name, next(iter(limits.credentials), (limits.lane.identity or Identity()).credential))

    def budget(self, member: Proxy, host: Host) -> str:
        return f"proxy:{member.name}:{host.name}"

    def at_gate(self, attempt: Attempt[Proxy], limits: Limits) -> None:
        if not _has_own_proxy(attempt.job):
            if own := limits.lane.identity:
                limits.lane = limits.lane._replace(identity=own._replace(proxy=""))
            self.offer(limits, attempt)

    def offer(self, limits: Limits, attempt: Attempt[Proxy] | None = None) -> None:
        proxy, pause = self.choose(limits, attempt)
        limits.proxies = (proxy.name,)
        if pause.seconds and self.has_given_up(limits.host):
            # This ends the waits in the queue and at the gate, and the layer names the cause.
            limits.max_wait = 0.0

    def applies_to(self, job: Job) -> bool:
        return not _has_own_proxy(job)

    def put_on(self, attempt: Attempt[Proxy]) -> None:
        job, address = attempt.job, attempt.entry.member.address
        on_the_wire(job, job.request.meta, {"proxy": address.url})
        on_the_wire(job, job.request.headers, {b"Proxy-Authorization": address.authorization})

    def has_given_up(self, host: Host) -> bool:
        return self._now() - self.down_since >= self.context.patience(host.name)


class Proxies(Layer[ProxiesOptions]):
    """Spreads requests evenly over the healthy proxies. A cookie jar or a login keeps its proxy."""

    section = "proxies"

    def open(self, context: Context) -> None:
        super().open(context)
        self._pools: dict[str, ProxyPool] = {}
        for options in (self.options, *self.domains.entries.values()):
            if options.runs:
                self._pool(options)

    def _pool(self, options: ProxiesOptions) -> ProxyPool:
        if options.pool_name not in self._pools:
            if self.context.in_crawl and any(each.url.startswith("socks") for each in options.addresses):
                _require_socks(self.context.settings)
            self._pools[options.pool_name] = ProxyPool(options, self.context)
        return self._pools[options.pool_name]

    def screen(self, request: Request) -> None:
        """Skips nothing. A session's proxy goes into the queue with it, for a resumed job or another worker."""
        request.meta.pop(SESSION_PROXY, None)
        options = self.options_of(request)
        if options and options.runs and (kept := self._pool(options).sessions.get(self.context.session_of(request))):
            request.meta[SESSION_PROXY] = kept.name

    def wrap(self, fetch: Fetcher) -> Fetcher:
        # A job gets terms of its own from its pool, so `limit` is for the queue alone.
        return lambda job: self.handle(job, fetch, options) if (options := self._options_of(job)) else fetch(job)

    def _options_of(self, job: Job) -> ProxiesOptions | None:
        options, meta = self.options_for(job.lane.host, job.lane.skip), job.original.meta
        if options is None or not job.lane.host:
            return None
        if not options.runs:
            # A domain's pool also carries its redirects and its token requests, wherever they go.
            options = self.options_at(meta.get(SENT_FOR, ""))
        elif not self.options.runs:
            meta[SENT_FOR] = job.lane.host
        return options if options.runs else None

    def limit(self, limits: Limits, options: ProxiesOptions) -> None:
        if options.runs and limits.lane.host and not (limits.lane.identity and limits.lane.identity.proxy):
            self._pool(options).offer(limits)

    async def handle(self, job: Job, fetch: Fetcher, options: ProxiesOptions) -> Response:
        if job.origin.scheme not in WEB_SCHEMES:
            if job.origin.scheme == "file":
                return await fetch(job)
            raise HostRefused(
                f'A {job.origin.scheme}: URL cannot use a proxy. meta["foxmw"]["skip"] lets it go directly.'
            )
        job.vet = None  # The proxy looks the name up, and this machine must not.
        pool, failures = self._pool(options), job.original.meta.get(FAILURES)
        session = self.context.session_of(job.request)
        if session is not None and (earlier := pool.by_name.get(job.request.meta.get(SESSION_PROXY, ""))):
            pool.sessions.setdefault(session, earlier)
        attempt = pool.begin(job, session)
        try:
            response = await fetch(job)
        except WaitBudgetExceeded:
            self._check_patience(job, pool)
            raise
        except Exception as error:
            if attempt.sent and isinstance(error, UNREACHABLE):
                self._unreachable(pool, attempt, failures)
            elif attempt.sent and job.verdict:
                may_move = pool.failed(attempt, type(error).__name__, at_any_host=True)
                if may_move and not job.follow_up and pool.may_resend(job, None, was_sent=was_sent(error)):
                    resend(job)
            raise
        finally:
            pool.end(attempt)
        if attempt.sent:
            self._judge(pool, attempt, response)
        return response

    def _judge(self, pool: ProxyPool, attempt: Attempt[Proxy], response: Response) -> None:
        job, status, health = attempt.job, response.status, attempt.entry.health
        is_refusal = status in REFUSALS or self.context.is_block(job, response)
        how = status if status >= 400 else "a block page"
        if not (is_refusal or status in GATEWAY_ERRORS):
            pool.served(attempt)
        elif not (is_refusal or attempt.session is None or health.failures + 1 >= MOST_GATEWAY_ERRORS):
            health.failed(self.context.clock.now(), 0.0)
        elif pool.failed(attempt, how, at_any_host=status == 407) and pool.may_resend(job, response):
            resend(job)

    def _unreachable(self, pool: ProxyPool, attempt: Attempt[Proxy], failures: object) -> None:
        job, was_down = attempt.job, pool.down_since < inf
        # The request never left, so neither its URL nor its host has failed.
        job.verdict = None
        job.original.meta.pop(FAILURES, None)
        if failures:
            job.original.meta[FAILURES] = failures
        pool.unreachable(attempt)
        if pool.down_since < inf and not was_down:
            logger.warning(
                "No proxy works. Requests wait until one does, for up to %s (circuit_breaker.give_up_after).",
                written_duration(self.context.patience(job.lane.host)),
            )
        self._check_patience(job, pool)
        resend(job)

    def _check_patience(self, job: Job, pool: ProxyPool) -> None:
        if pool.has_given_up(job.host):
            job.follow_up, seconds = None, self.context.patience(job.lane.host)
            raise CircuitOpen(f"No proxy has worked for more than {seconds:g} s (circuit_breaker.give_up_after)")


def _has_own_proxy(job: Job) -> bool:
    """One that Scrapy took from the environment does not count."""
    meta = job.request.meta
    return bool(meta.get("proxy")) and not meta.get("_scheme_proxy")


def _require_socks(settings: BaseSettings) -> None:
    handlers = settings.getwithbase("DOWNLOAD_HANDLERS")
    if any(handlers[scheme] == default_settings.DOWNLOAD_HANDLERS_BASE[scheme] for scheme in WEB_SCHEMES):
        raise ConfigError(
            "proxies: Scrapy's default download handler cannot use a socks5 proxy. "
            'Add ADDONS = {"foxmw.Addon": 100}, or list foxmw.crawler.handler.DownloadHandler '
            "for http and https in DOWNLOAD_HANDLERS."
        )

"""Where requests may go."""

from collections.abc import Awaitable, Iterable
from contextlib import suppress
from functools import lru_cache, partial
from ipaddress import IPv4Address, IPv4Network, IPv6Network, ip_network
from typing import Any

from scrapy import Request
from scrapy.http import Response
from xxhash import xxh3_128_digest

from foxmw.addresses import is_public, unwrap
from foxmw.config.schema import DEFAULTS, GuardOptions
from foxmw.context import Context
from foxmw.errors import HostRefused, PrivateAddress
from foxmw.job import Fetcher, Job
from foxmw.meta import NAMED, source_of
from foxmw.middleware.layer import Layer
from foxmw.stores.keyset import KeySet
from foxmw.urls import Address, DomainMap, Origin, origin_of

# These read with the crawler's own rights.
LOCAL_SCHEMES = frozenset({"file", "s3", "gs"})
LOOPBACK = IPv4Address("127.0.0.1")


class Guard(Layer[GuardOptions]):
    """Refuses hosts outside its lists, private addresses that nobody named, and links to local files."""

    section = "guard"

    def __init__(self, allow_hosts: Iterable[str] = DEFAULTS.guard.allow_hosts, **options: Any) -> None:
        super().__init__(allow_hosts=allow_hosts, **options)

    def open(self, context: Context) -> None:
        super().open(context)
        self._named = KeySet(context.jobdir and context.jobdir / "named")

    async def close(self) -> None:
        self._named.close()

    def screen(self, request: Request) -> None:
        """Skips nothing. Names count from when they are queued, and travel to other workers in the meta."""
        origin = origin_of(request.url)
        if self._is_named(request, origin):
            request.meta[NAMED] = _authority(origin)

    def _is_named(self, request: Request, origin: Origin) -> bool:
        authority = _authority(origin)
        key = xxh3_128_digest(authority.encode())
        if key in self._named:
            return True
        return (request.meta.get(NAMED) == authority or source_of(request) == "user") and self._named.add(key)

    def handle(self, job: Job, fetch: Fetcher, options: GuardOptions) -> Awaitable[Response]:
        origin, private = job.origin, options.private or ("named" if self.context.in_crawl else "deny")
        if origin.scheme in LOCAL_SCHEMES:
            trusted = private != "deny" and source_of(job.request) in ("user", "local")
            if not (trusted or origin.scheme in options.allow_schemes):
                raise HostRefused(f"Refused a {origin.scheme}: URL. guard.allow_schemes would allow it.")
        elif origin.host:
            _check_lists(origin.host, options)
            if not (private == "allow" or (private == "named" and self._user_named(job, options))):
                self._watch_address(job, options)
        return fetch(job)

    def _user_named(self, job: Job, options: GuardOptions) -> bool:
        if self._is_named(job.request, job.origin) or options.allow_hosts:
            return True
        allowed_domains = getattr(self.context.spider, "allowed_domains", None) or ()
        return _covers(tuple(filter(None, allowed_domains)), job.origin.host)

    def _watch_address(self, job: Job, options: GuardOptions) -> None:
        host = job.origin.host
        if options.allow_private and _covers(options.allow_private, host):
            return
        job.vet = partial(_vet, job.origin, options.allow_private)
        # These need no look-up, so they are refused through a proxy too.
        if job.origin.address:
            job.vet(job.origin.address)
        elif host == "localhost" or host.endswith(".localhost"):
            job.vet(LOOPBACK)


def _check_lists(host: str, options: GuardOptions) -> None:
    if options.deny_hosts and _covers(options.deny_hosts, host):
        raise HostRefused(f"Refused {host}: it is in guard.deny_hosts.")
    if options.allow_hosts and not _covers(options.allow_hosts, host):
        raise HostRefused(f"Refused {host}: it is not in guard.allow_hosts.")


def _vet(origin: Origin, allow_private: tuple[str, ...], address: Address) -> None:
    if is_public(address):
        return
    if not any(address in network or unwrap(address) in network for network in _networks(allow_private)):
        raise PrivateAddress(
            f"Refused {_authority(origin)}: {address} is a private address. guard.allow_private would allow it."
        )


def _authority(origin: Origin) -> str:
    return f"{origin.host}:{origin.port}"


def _covers(domains: tuple[str, ...], host: str) -> bool:
    return _domain_map(domains).get(host, False)


@lru_cache(maxsize=64)
def _domain_map(domains: tuple[str, ...]) -> DomainMap[bool]:
    return DomainMap({domain: True for domain in domains if "/" not in domain})


@lru_cache(maxsize=64)
def _networks(entries: tuple[str, ...]) -> list[IPv4Network | IPv6Network]:
    networks = []
    for entry in entries:
        with suppress(ValueError):  # It is a host name.
            networks.append(ip_network(entry, strict=False))
    return networks

"""Where requests may go."""

from collections.abc import Awaitable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from ipaddress import IPv4Address, IPv6Address, ip_network
from typing import Literal

from pydantic import Field
from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings

from foxmw.config.options import LayerOptions
from foxmw.config.values import HostName, HostOrNetwork, ListOf, Scheme
from foxmw.context import Context
from foxmw.errors import HostRefused, PrivateAddress
from foxmw.job import Fetcher, Job
from foxmw.layer import Layer
from foxmw.meta import NAMED, source_of
from foxmw.urls import WEB_SCHEMES, Address, DomainMap, Origin, digest, origin_of

# These read with the crawler's own rights.
LOCAL_SCHEMES = frozenset({"file", "s3", "gs"})
LOOPBACK = IPv4Address("127.0.0.1")
_NAT64 = ip_network("64:ff9b::/96")
# Special-purpose ranges that some supported Pythons take for global.
_SPECIAL = tuple(map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "fec0::/10", "3fff::/20")))


class GuardOptions(LayerOptions):
    allow_hosts: ListOf[HostName] = Field((), description="If not empty, only these hosts and subdomains.")
    deny_hosts: ListOf[HostName] = Field((), description="Never these hosts and their subdomains.")
    private: Literal["named", "deny", "allow"] | None = Field(
        None, description="Private addresses: `allow`, `named` (a crawl's default) or `deny` (a Client's)."
    )
    allow_private: ListOf[HostOrNetwork] = Field((), description="Private hosts or networks that are always allowed.")
    allow_schemes: ListOf[Scheme] = Field((), description="Schemes, such as s3, that a web page may lead to.")

    @cached_property
    def lists(self) -> "_Lists":
        return _Lists(self)

    def differences(self, settings: BaseSettings) -> Iterator[str]:
        if self.private != "allow":
            exception = "they are in allow_private" if self.private == "deny" else "you named them"
            yield f"private addresses are refused unless {exception}, and so are links to local files"
        if self.allow_hosts or self.deny_hosts:
            yield "hosts are limited by allow_hosts and deny_hosts"


class Guard(Layer[GuardOptions]):
    """Refuses hosts outside its lists, private addresses that nobody named, and links to local files.

    Case, port, a trailing dot and IDN spelling make no difference to the lists, and an invalid host is refused. An
    address that is not globally routable is private, however it is spelled (127.1) or wrapped (NAT64). The hosts that a
    crawl has named survive in JOBDIR and in shared queues.
    """

    section = "guard"
    skippable = False

    def open(self, context: Context) -> None:
        super().open(context)
        self._named = context.key_set("named")

    def screen(self, request: Request) -> None:
        """Skips nothing. It notes a host that the user named as soon as it is queued, in the meta for other workers."""
        origin = origin_of(request.url)
        if self.context.in_crawl and self._is_named(request, origin):
            request.meta[NAMED] = _host_and_port(origin)

    def _is_named(self, request: Request, origin: Origin) -> bool:
        name = _host_and_port(origin)
        key = digest(name)
        if key in self._named:
            return True
        return (request.meta.get(NAMED) == name or source_of(request) == "user") and self._named.add(key)

    def handle(self, job: Job, fetch: Fetcher, options: GuardOptions) -> Awaitable[Response]:
        origin, private = job.origin, options.private or ("named" if self.context.in_crawl else "deny")
        if origin.scheme in LOCAL_SCHEMES:
            trusted = private != "deny" and source_of(job.request) in ("user", "local")
            if not (trusted or origin.scheme in options.allow_schemes):
                raise HostRefused(f"Refused a {origin.scheme}: URL. guard.allow_schemes would allow it.")
        elif origin.host or origin.scheme in WEB_SCHEMES:
            lists = options.lists
            lists.check(origin)
            named = private == "named" and (self._is_named(job.request, origin) or options.allow_hosts)
            if not (named or private == "allow" or lists.private_hosts.domain_for(origin.host)):
                self._watch_address(job, lists, private)
        return fetch(job)

    def _watch_address(self, job: Job, lists: "_Lists", private: str) -> None:
        origin = job.origin
        job.vet = partial(self._check_address, origin, lists, private)
        # These need no look-up, so they are refused through a proxy too.
        if origin.address:
            job.vet(origin.address)
        elif origin.host == "localhost" or origin.host.endswith(".localhost"):
            job.vet(LOOPBACK)

    def _check_address(self, origin: Origin, lists: "_Lists", private: str, address: Address) -> None:
        if is_public(address) or lists.allows(address) or (private == "named" and self._spider_names(origin.host)):
            return
        raise PrivateAddress(
            f"Refused {_host_and_port(origin)}: {address} is a private address. guard.allow_private would allow it."
        )

    def _spider_names(self, host: str) -> bool:
        """Reads `allowed_domains` afresh, since a spider may change it."""
        return _domains(tuple(getattr(self.context.spider, "allowed_domains", None) or ())).get(host, False)


class _Lists:
    """The lists of one set of options, ready for look-ups."""

    def __init__(self, options: GuardOptions) -> None:
        self._allowed, self._denied = _domains(options.allow_hosts), _domains(options.deny_hosts)
        self.private_hosts = _domains(options.allow_private)
        self._networks = []
        for entry in options.allow_private:
            with suppress(ValueError):  # It is a host name.
                self._networks.append(ip_network(entry, strict=False))

    def check(self, origin: Origin) -> None:
        host = origin.host
        # Browsers find a host in such URLs, and it is not the one that would be checked.
        if not host or "\\" in host:
            raise HostRefused(f"Refused a {origin.scheme}: URL without a valid host.")
        if self._denied.entries and (
            self._denied.domain_for(host) or (origin.address and self._denied.domain_for(str(unwrap(origin.address))))
        ):
            raise HostRefused(f"Refused {host}: it is in guard.deny_hosts.")
        if self._allowed.entries and not self._allowed.domain_for(host):
            raise HostRefused(f"Refused {host}: it is not in guard.allow_hosts.")

    def allows(self, address: Address) -> bool:
        return any(address in network or unwrap(address) in network for network in self._networks)


def unwrap(address: Address) -> Address:
    """The IPv4 address that a mapped, NAT64 or 6to4 address leads to; any other as it is."""
    if isinstance(address, IPv6Address):
        if address in _NAT64:
            return IPv4Address(address.packed[-4:])
        return address.ipv4_mapped or address.sixtofour or address
    return address


@lru_cache(maxsize=1024)
def is_public(address: Address) -> bool:
    address = unwrap(address)
    if address.is_multicast or address.is_reserved or any(address in network for network in _SPECIAL):
        return False
    return address.is_global


def _host_and_port(origin: Origin) -> str:
    return f"{origin.host}:{origin.port}"


@lru_cache(maxsize=16)
def _domains(entries: tuple[str | None, ...]) -> DomainMap[bool]:
    return DomainMap({entry: True for entry in entries if entry and "/" not in entry})

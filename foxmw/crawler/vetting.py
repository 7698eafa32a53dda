"""The guard's check of addresses, for the resolvers of Scrapy's own download handlers."""

from collections.abc import Awaitable, Callable
from ipaddress import ip_address
from typing import Any

from foxmw.errors import PrivateAddress
from foxmw.job import ON_THE_WIRE, Job, Vet


def direct_vet(job: Job) -> Vet | None:
    """None through a proxy, which looks the name up itself."""
    return job.vet if job.vet and not job.request.meta.get("proxy") else None


class VettingResolver:
    """Stands between Twisted's name resolver and one connection, and passes on only the addresses that pass."""

    def __init__(self, resolver: Any, vet: Vet) -> None:
        self._resolver, self._vet = resolver, vet
        self._passed = False
        self._refusal: PrivateAddress | None = None

    @property
    def refusal(self) -> PrivateAddress | None:
        return None if self._passed else self._refusal

    def resolveHostName(self, receiver: Any, *args: Any, **kwargs: Any) -> Any:
        self._receiver = receiver
        self.resolutionBegan, self.resolutionComplete = receiver.resolutionBegan, receiver.resolutionComplete
        return self._resolver.resolveHostName(self, *args, **kwargs)

    def addressResolved(self, address: Any) -> None:
        try:
            self._vet(ip_address(address.host))
        except PrivateAddress as refusal:
            self._refusal = refusal
        else:
            self._passed = True
            self._receiver.addressResolved(address)


async def resolve_vetted(resolve: Callable[..., Awaitable[list[Any]]], *args: Any, **kwargs: Any) -> list[Any]:
    results, job = await resolve(*args, **kwargs), ON_THE_WIRE.get()
    if job and (vet := direct_vet(job)):
        for result in results:
            vet(ip_address(result["host"]))
    return results

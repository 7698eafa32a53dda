"""What the Redis backend offers beyond the contract, so that a fleet can ride out an outage."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from foxmw.limits import Limit
from foxmw.pacing.backend import Backend, Permit
from foxmw.pacing.memory import Budget


class Membership(NamedTuple):
    """A worker's place in the fleet, as last seen."""

    rank: int
    workers: int
    offset: float
    """Added to this worker's `Clock.now()`, it gives the time that all workers share."""
    known: bool = True
    """Whether the other workers have counted this one."""


@runtime_checkable
class FleetBackend(Backend, Protocol):
    membership: Membership
    lead: float
    """A request may be booked this many seconds before its token is due. The admit then sleeps until it is."""

    async def renew(self) -> None:
        """Keeps this worker's leases. Raises if the backend has lost its state."""

    async def rejoin(self) -> bool:
        """Ends an outage. Tells whether the backend has kept its state."""

    async def restore(self, limit: Limit, own: Budget, permits: Sequence[Permit], *, drain: bool) -> None:
        """After an outage, writes this worker's sends and open `permits` back. `drain` empties the bucket."""

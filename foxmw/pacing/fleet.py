"""What the Redis backend offers beyond the contract, so that a fleet can ride out an outage."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from foxmw.limits import Limit
from foxmw.pacing.backend import Backend, Permit
from foxmw.pacing.budget import Budget


class Seat(NamedTuple):
    """A worker's place in the fleet, as last seen."""

    rank: int
    workers: int
    offset: float
    """Added to this worker's `Clock.now()`, it gives the time that all workers share."""


@runtime_checkable
class FleetBackend(Backend, Protocol):
    seat: Seat
    lead: float
    """An admit may come this many seconds before a bucket has filled, and then waits for it."""

    async def renew(self) -> None:
        """Keeps this worker's leases. Raises if the backend has lost its state."""

    async def rejoin(self) -> bool:
        """Ends an outage. Tells whether the backend has kept its state."""

    async def restore(self, limit: Limit, own: Budget, permits: Sequence[Permit], *, drain: bool) -> None:
        """Makes a budget count this worker's own sends and `permits`. `drain` empties its bucket."""

"""The contract between the gate and the place where limits are counted."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from foxmw.limits import Limit

# Waits of fewer seconds than this are rounding errors.
EPSILON = 1e-6


class Pace(NamedTuple):
    """What has been learned of a host's unpublished limit. A backend stores and enforces it."""

    version: int = 0
    gap: float = 0.0
    """Seconds between sends; 0 is no limit."""
    concurrency: int = 0
    memo: str = ""
    """The learner's own state, as text."""


NO_PACE = Pace()


class Permit(NamedTuple):
    """Permission to send one request. All but `limits` and `lease` describe the host, across all workers."""

    limits: Sequence[Limit]
    at: float
    """The backend's time of the admit, in seconds."""
    number: int
    """How many admits the host has had, with this one."""
    in_flight: int
    """With this one."""
    pace: Pace
    lease: str = ""
    """The backend's own name for the permit."""
    room: int = 0
    """How many more sends all its quotas have room for, if a shared backend can tell."""


class Wait(NamedTuple):
    """The request may not go yet. Nothing was booked."""

    budget: str
    term: str
    """The cause: concurrency, rate, delay, quota, hold, learned, budget or limiter."""
    seconds: float
    """The wait is known to last this long."""
    ask_in: float
    """When to ask again; infinite if only a release in this process can end the wait."""

    def at_most(self, seconds: float) -> "Wait":
        return Wait(self.budget, self.term, min(self.seconds, seconds), min(self.ask_in, seconds))


class Allowance(NamedTuple):
    """The budget that a response published."""

    remaining: int
    """Requests; -1 withdraws what earlier responses said."""
    reset: float
    """Seconds until it is renewed."""


class Outcome(NamedTuple):
    served: bool = False
    """The host answered, and not with a 429 or a 5xx."""
    refused: bool = False
    """It answered 429."""
    hold: float = 0.0
    """Seconds for which it asked to be left alone."""
    late: float = 0.0
    """Seconds between the admit and the write, spent connecting. Limits count from the write."""
    allowance: Allowance | None = None
    """If a backend ignores this, each worker keeps to the published budget by its own count."""


class Tally(NamedTuple):
    """A host's counters across all workers, just after a release."""

    now: float
    since: float
    """The time of its first admit."""
    admitted: int
    served: int
    refused: int
    in_flight: int
    mean_gap: float
    """A moving average of the seconds between admits, in which the latest weighs 1/16."""
    pace: Pace


class Backend(Protocol):
    """Each method is one atomic decision. In `limits`, the first budget is the host's."""

    async def admit(self, limits: Sequence[Limit], generation: int, draw: float) -> Permit | Wait:
        """Books the request on every budget, or on none.

        `draw`, from 0 to 1, picks the next delay within its range. Raises `GenerationRetired`.
        """

    async def release(self, permit: Permit, outcome: Outcome) -> Tally | None:
        """Ends a permit. Gives the host's counters if it refused the request or has a pace."""

    async def hold(self, host: str, seconds: float, pace: Pace | None = None) -> None:
        """Slows a host. A hold only ever grows; `pace` replaces only one of a lower version."""

    async def retire(self, generation: int) -> None:
        """Makes this worker's admits of that generation or an earlier one raise. Budgets are untouched."""

    async def health(self) -> None:
        """Raises unless the backend is ready for use."""

    async def close(self) -> None: ...


class Limiter(Backend, Protocol):
    """A backend that can also guess without waiting, as the queue needs."""

    def peek(self, limit: Limit, ahead: int) -> Wait | None:
        """The likely wait on one budget, if `ahead` requests go first. It books nothing."""

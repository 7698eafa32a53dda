"""Keeps a host's identities apart: each proxy and credential has its own holds, learned rate and published budget."""

from dataclasses import dataclass, field
from math import inf

from scrapy import Request

from foxmw.clock import Clock
from foxmw.errors import Postponed
from foxmw.job import Blame, Cause, FollowUp, Job, identity_of
from foxmw.limits import Host, Identity, IdleMap, Limit, Limits
from foxmw.meta import REROUTES
from foxmw.pacing.backend import EPSILON, Limiter, Outcome, Wait
from foxmw.pacing.blame import FREE_WHILE_LIMITED
from foxmw.pacing.pushback import first_segment

# The host is to blame when its RECENT identities were all refused, and there are at least SEVERAL of them.
RECENT, SEVERAL = 8, 3
# After that, its identities share one learned rate and one published budget for this many seconds.
POOLED = 600.0
# After this many sightings of one identity and no other, the queue takes all of a host's requests to have it.
USUAL = 4
MAX_REROUTES = 5
# In the state of a host that has had a request with an identity.
IDENTITIES = "identities"


@dataclass(slots=True)
class _Seen:
    only: Identity | None
    """The host's one identity; None once there are several."""
    sightings: int = 0
    late: bool = False
    """Whether a middleware sets the identity after the request has left the queue."""
    refused: dict[str, bool] = field(default_factory=dict)
    """Whether each recent identity's last answer was a refusal."""
    pooled_until: float = -inf


class Identities:
    def __init__(self, hosts: IdleMap[Host], limiter: Limiter, clock: Clock) -> None:
        self._hosts, self._limiter, self._now = hosts, limiter, clock.now

    def choose(self, limits: Limits) -> None:
        """Settles the request's identity, and gives that a budget of its own."""
        own = limits.lane.identity or Identity()
        proxy, credential = next(iter(limits.proxies), own.proxy), next(iter(limits.credentials), own.credential)
        limits.identity = Identity(proxy, credential)
        limits.sender = self.sender(limits.host, Identity(proxy, credential, own.resource))
        if own.resource or not self._is_pooled(limits.host):
            limits.budgets.insert(0, Limit(limits.sender.name))

    def add_resource(self, host: Host, identity: Identity | None, resource: str) -> Host:
        """Counts a resource apart from now on. Returns its state under the identity."""
        host.state.setdefault(IDENTITIES, _Seen(None)).only = None
        if resource not in host.resources:
            host.resources += (resource,)
        return self.sender(host, (identity or Identity())._replace(resource=resource))

    def record(self, job: Job, limits: Limits, outcome: Outcome) -> Host:
        """Notes how the identity was answered. Returns what a hold should apply to: the identity, or the host."""
        host, sender, diagnosis = job.host, limits.sender, job.diagnosis
        seen: _Seen = host.state.setdefault(IDENTITIES, _Seen(None))
        if diagnosis and diagnosis.blame is Blame.HOST:
            diagnosis.blame = Blame.IDENTITY
            # Another identity on offer can take the page over.
            has_others = bool(limits.proxies or limits.credentials)
            diagnosis.free |= has_others and diagnosis.refused and diagnosis.failures <= FREE_WHILE_LIMITED
        # Offered keys are known to be separate accounts, so it says nothing of the host if all are used up.
        is_own_budget = limits.credentials and not (outcome.refused or outcome.hold)
        refused = bool(diagnosis and diagnosis.blame is Blame.IDENTITY and (diagnosis.refused or outcome.hold))
        if not (outcome.served or (refused and not is_own_budget)):
            return sender
        seen.refused.pop(sender.name, None)
        seen.refused[sender.name] = refused
        if len(seen.refused) > RECENT:
            del seen.refused[next(iter(seen.refused))]
        # Refusals come faster than pages, so at the start those in flight must answer first.
        too_soon = host.last_served == -inf and host.in_flight > 1 and len(seen.refused) < RECENT
        if not diagnosis or too_soon or len(seen.refused) < SEVERAL or not all(seen.refused.values()):
            return sender
        diagnosis.blame, seen.pooled_until = Blame.HOST, self._now() + POOLED
        return host

    def note(self, host: Host, identity: Identity, *, late: bool = False) -> bool:
        """Notes a request's own identity. Returns whether this shows for the first time that the host has several."""
        seen: _Seen = host.state.get(IDENTITIES) or host.state.setdefault(IDENTITIES, _Seen(identity))
        seen.sightings += 1
        seen.late |= late
        if is_second := seen.only not in (None, identity):
            seen.only = None
        return is_second

    def only(self, host: Host) -> Identity | None:
        """The identity that all of the host's requests seem to have."""
        seen: _Seen | None = host.state.get(IDENTITIES)
        return seen.only if seen and seen.sightings >= USUAL else None

    def if_waiting(self, host: Host, request: Request) -> Identity | None:
        """The request's identity, if that has to wait and no middleware is likely to change it."""
        seen: _Seen | None = host.state.get(IDENTITIES)
        if not seen or (seen.late and request.meta.get(REROUTES, 0) < MAX_REROUTES):
            return None
        identity = with_resource(identity_of(request), host, request)
        return identity if identity and self._wait(self.sender(host, identity)) else None

    def binds_one(self, limits: Limits, wait: Wait) -> bool:
        """Whether this is a long wait of one identity, during which the host's others could go."""
        seen: _Seen | None = limits.host.state.get(IDENTITIES)
        if not (limits.lane.identity and seen) or seen.only or limits.host.held_until > self._now():
            return False
        return wait.seconds >= 1 and self._wait(limits.sender) >= wait.seconds - 0.1

    def sender(self, host: Host, identity: Identity) -> Host:
        return self._hosts[f"{host.name} via {' '.join(filter(None, identity))}"]

    def _is_pooled(self, host: Host) -> bool:
        return IDENTITIES in host.state and self._now() < host.state[IDENTITIES].pooled_until

    def _wait(self, sender: Host) -> float:
        """Seconds that an identity must wait; a moment if that depends on a request in flight."""
        wait = self._limiter.peek(Limit(sender.name), 0)
        return max(sender.held_until - self._now(), (wait.seconds or EPSILON) if wait else 0.0)


def with_resource(identity: Identity | None, host: Host, request: Request) -> Identity | None:
    if host.resources and (segment := first_segment(request)) in host.resources:
        return (identity or Identity())._replace(resource=segment)
    return identity


def hostname_of(sender: Host) -> str:
    return sender.name.partition(" via ")[0]


def reroute(job: Job) -> None:
    """Sends a scheduled request back to the queue, where it can wait or be given another identity."""
    if job.scheduled and not job.is_probe and (count := job.original.meta.get(REROUTES, 0)) < MAX_REROUTES:
        request = job.again()
        request.meta[REROUTES] = count + 1
        job.follow(FollowUp(request, Cause.WAIT, error=Postponed))
        raise Postponed

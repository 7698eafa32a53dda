"""Limits that need a budget of their own: scopes, a second quota on a host, and quotas that follow the calendar."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import lru_cache

from foxmw.config.schema import Quota, Scope, zone_named
from foxmw.errors import ConfigError
from foxmw.limits import Limit, Limits

# A request sent within this many seconds of a period's end may arrive in the next, so it counts in both.
IN_TRANSIT = 0.5


def add_scope(limits: Limits, name: str, scopes: Mapping[str, Scope]) -> None:
    if name not in scopes:
        raise ConfigError(f"limiter.scopes has no scope {name!r}; it has: {', '.join(scopes) or 'none'}")
    scope, key = scopes[name], limits.lane.key
    limit = limits.on(f"scope:{name}" if key is None else f"scope:{name}:{key}")
    limit.cap(scope.concurrency)
    limit.pace(scope)
    if limits.max_wait is None:
        limits.max_wait = scope.max_wait


def add_quotas(limits: Limits, limit: Limit, wall: float) -> None:
    for quota in limit.more_quotas:
        _add_quota(limits, limit.budget, quota, wall)


def _add_quota(limits: Limits, budget: str, quota: Quota, wall: float) -> None:
    if quota.window:
        limits.on(f"quota:{quota.window:g}:{budget}").add_quota(quota.requests, quota.window)
        return
    # Each period is a budget of its own, so a backend needs to know nothing of calendars.
    for start, end in sorted({period(quota, at // 60 * 60) for at in (wall, wall + IN_TRANSIT)}):
        limit = limits.on(f"quota:{quota.per}:{start:.0f}:{budget}")
        limit.add_quota(quota.requests, end - start + IN_TRANSIT)
        limit.ends_in = end - wall


@lru_cache(maxsize=256)
def period(quota: Quota, wall: float) -> tuple[float, float]:
    """The start and the end of the calendar period that `wall` lies in."""
    start = datetime.fromtimestamp(wall, zone_named(quota.timezone)).replace(second=0, microsecond=0)
    if quota.per == "minute":
        return start.timestamp(), start.timestamp() + 60
    start = start.replace(minute=0)
    if quota.per == "hour":
        return start.timestamp(), start.timestamp() + 3600
    # Days are counted on the local clock, so one with a change to or from summer time has 23 or 25 hours.
    start = start.replace(hour=0, day=1 if quota.per == "month" else start.day, fold=0)
    end = (start + timedelta(days=32)).replace(day=1) if quota.per == "month" else start + timedelta(days=1)
    return start.timestamp(), end.timestamp()

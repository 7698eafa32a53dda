"""Quotas that need a budget of their own: a second one on a host, and those that follow the calendar."""

from datetime import datetime, timedelta
from functools import lru_cache

from foxmw.config.schema import Quota, zone_named
from foxmw.limits import Limits

# A request sent within this many seconds of a period's end may arrive in the next, so it counts in both.
IN_TRANSIT = 0.5


def add_quota(limits: Limits, budget: str, quota: Quota, wall: float) -> None:
    if quota.window:
        limits.on(f"quota:{quota.window:g}:{budget}").ration(quota.requests, quota.window)
        return
    # Each period is a budget of its own, so a backend needs to know nothing of calendars.
    for start, end in sorted({period(quota, at // 60 * 60) for at in (wall, wall + IN_TRANSIT)}):
        limit = limits.on(f"quota:{quota.per}:{start:.0f}:{budget}")
        limit.ration(quota.requests, end - start + IN_TRANSIT)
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

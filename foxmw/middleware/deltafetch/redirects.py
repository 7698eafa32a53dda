"""Carries the key of a page's first URL along its redirects."""

from typing import NamedTuple

from scrapy import Request

from foxmw.job import Cause, Job
from foxmw.meta import TRAIL


class Trail(NamedTuple):
    first: bytes
    moved: bool
    """Whether every redirect so far was permanent. Others may share a target that shows each its own page."""


def trail_of(request: Request) -> Trail | None:
    """None unless a redirect led here. `redirect_urls` will not do: it has no bodies, and spiders copy it."""
    stored = request.meta.get(TRAIL)
    return Trail(bytes.fromhex(stored[0]), stored[1]) if stored and stored[2] == request.url else None


def pass_on(job: Job, trail: Trail, status: int) -> None:
    """Gives the trail to the attempt's follow-up, and takes it from the meta that the spider sees."""
    follow_up = job.follow_up
    # A retry is a copy, and has the trail already.
    if follow_up and follow_up.cause in (Cause.REDIRECT, Cause.HOOK):
        moved = trail.moved and status in (301, 308) and job.original.method == "GET"
        follow_up.request.meta[TRAIL] = (trail.first.hex(), moved, follow_up.request.url)
    elif status:
        job.original.meta.pop(TRAIL, None)

"""Carries the key of a page's first URL along its redirects."""

from typing import NamedTuple

from scrapy import Request

from foxmw.job import Cause, Job

# A stored format, since JOBDIR keeps meta: the first key in hex, `permanent`, and the URL that they apply to.
_META_KEY = "_foxmw_trail"


class Redirects(NamedTuple):
    """The redirects that led to a request."""

    first_key: bytes
    permanent: bool
    """Whether all were permanent. Temporary redirects often share one target, which shows each a different page."""


def redirects_of(request: Request) -> Redirects | None:
    """None unless a redirect led here. `redirect_urls` will not do: it has no bodies, and spiders copy it."""
    stored = request.meta.get(_META_KEY)
    return Redirects(bytes.fromhex(stored[0]), stored[1]) if stored and stored[2] == request.url else None


def note_in_next_hop(job: Job, redirects: Redirects, status: int) -> None:
    """Records the redirects in the next hop's meta, or else removes them from the meta that the spider sees."""
    follow_up = job.follow_up
    # A retry is a copy, and has them already.
    if follow_up and follow_up.cause in (Cause.REDIRECT, Cause.HOOK):
        permanent = redirects.permanent and status in (301, 308) and job.original.method == "GET"
        follow_up.request.meta[_META_KEY] = (redirects.first_key.hex(), permanent, follow_up.request.url)
    elif status:
        job.original.meta.pop(_META_KEY, None)

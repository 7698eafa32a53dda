"""Works back from a request's last attempt to the request that the spider made."""

from typing import Any

from scrapy import Request
from xxhash import xxh3_128_digest

from foxmw.context import Shared
from foxmw.job import Job
from foxmw.meta import ATTEMPT_KEYS, BEFORE_REDIRECT, REDIRECT_COUNTERS, RESENT, REVISIT, SOURCE, hops_of
from foxmw.urls import origin_of

# What Scrapy writes into a request's meta on the way.
_SCRAPYS_KEYS = ("depth", "download_", "is_start_request", "proxy", "redirect_", "retry_times", "_")


def note_redirect(job: Job, hop: Request) -> None:
    """Keeps in a hop's meta what it did not take over from the spider's request."""
    request = job.original
    moved = hop.method != request.method or origin_of(hop.url).text != job.origin.text
    if BEFORE_REDIRECT not in hop.meta and (moved or request.cookies):
        headers = {name: list(values) for name, values in job.copy().headers.items()}
        hop.meta[BEFORE_REDIRECT] = (request.method, request.body, headers, request.cookies)


def original_of(request: Request) -> Request:
    """A copy as it was before any redirect or retry."""
    meta = dict(request.meta)
    changes: dict[str, Any] = {}
    if hops := hops_of(request):
        names = ("method", "body", "headers", "cookies")
        changes = {"url": hops[0], **dict(zip(names, meta.get(BEFORE_REDIRECT, ()), strict=False))}
    for key in (*ATTEMPT_KEYS, *REDIRECT_COUNTERS, "retry_times", "download_latency"):
        if key != REVISIT:
            meta.pop(key, None)
    if meta.get(SOURCE) == "hop":
        meta[SOURCE] = "user"
    original: Request = request.replace(meta=meta, **changes)
    return original


def list_key(request: Request, shared: Shared) -> bytes:
    """The key under which any attempt of a request is listed."""
    if resent := request.meta.get(RESENT):
        return bytes.fromhex(resent["key"])
    key = shared.page_key(original_of(request) if hops_of(request) else request)
    if not request.dont_filter:
        return key
    # A spider may ask for one page several times, with different callbacks or data.
    meta = [pair for pair in request.meta.items() if not str(pair[0]).startswith(_SCRAPYS_KEYS)]
    return xxh3_128_digest(key + ascii((getattr(request.callback, "__name__", ""), request.cb_kwargs, meta)).encode())

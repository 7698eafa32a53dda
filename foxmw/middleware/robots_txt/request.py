"""The request for a robots.txt, and its redirects."""

from contextlib import suppress

from scrapy import Request
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from scrapy.settings import BaseSettings

from foxmw.job import Job
from foxmw.meta import IS_ROBOTS, SOURCE
from foxmw.middleware.hops import STANDARD_STATUSES, prepare_hop, resolve

MAX_DOWNLOAD = 32 * 1024 * 1024
ROBOTS_HOPS = 5
# robots.txt takes the page's route.
_ROUTE_KEYS = ("proxy", "proxy_headers", "bindaddress", "download_handler", "download_timeout", "impersonate")
_ROUTE_HEADERS = (b"Host", b"User-Agent", b"Proxy-Authorization")
_SKIPPED_LAYERS = ("dedup", "deltafetch", "circuit_breaker", "referer", "block_detector", "retry")


def robots_request(job: Job) -> Request:
    """Asks for the robots.txt that governs a page."""
    page = job.request
    meta = {key: page.meta[key] for key in _ROUTE_KEYS if key in page.meta}
    meta |= dict.fromkeys((IS_ROBOTS, "dont_obey_robotstxt", "dont_retry", "allow_offsite"), True)
    meta |= {"download_maxsize": MAX_DOWNLOAD, SOURCE: "page"}
    meta["foxmw"] = {"skip": _SKIPPED_LAYERS, "max_wait": job.meta.max_wait}
    headers = {name: page.headers[name] for name in _ROUTE_HEADERS if name in page.headers}
    # What is withheld from the page, such as a default header's secret after a redirect, is withheld here too.
    headers |= {name: None for name, values in page.headers.items() if not values}
    return Request(f"{job.origin.text}/robots.txt", NO_CALLBACK, headers=headers, meta=meta)


def next_hop(job: Job, response: Response, settings: BaseSettings) -> Request | None:
    """Where a robots.txt has moved. RFC 9309 asks for this even of a crawler that follows no other redirect."""
    done = job.request.meta.get("redirect_times", 0)
    if response.status in STANDARD_STATUSES and done < ROBOTS_HOPS and (location := response.headers.get(b"Location")):
        with suppress(ValueError):
            url = resolve(location, job.request.url)
            hop = job.copy(url=url, meta={**job.original.meta, "redirect_times": done + 1})
            prepare_hop(job.request, hop, response, (), settings)
            return hop
    return None

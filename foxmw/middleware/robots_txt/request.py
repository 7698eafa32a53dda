"""The request for a robots.txt."""

from scrapy import Request
from scrapy.http.request import NO_CALLBACK

from foxmw.job import Job
from foxmw.meta import IS_ROBOTS, SENT_FOR, SOURCE

MAX_DOWNLOAD = 32 * 1024 * 1024
# Copied from the page, so that robots.txt is reached in the same way.
_ROUTE_KEYS = ("proxy", "proxy_headers", "bindaddress", "download_handler", "impersonate", SENT_FOR)
_ROUTE_HEADERS = (b"Host", b"User-Agent", b"Proxy-Authorization")


def robots_request(job: Job, timeout: float, skip: tuple[str, ...], *, again: bool) -> Request:
    """Asks for the robots.txt that governs a page."""
    page = job.request
    meta = {key: page.meta[key] for key in _ROUTE_KEYS if key in page.meta}
    meta |= dict.fromkeys((IS_ROBOTS, "dont_obey_robotstxt", "dont_retry", "allow_offsite"), True)
    meta |= {"download_maxsize": MAX_DOWNLOAD, "download_timeout": timeout, SOURCE: "page"}
    # The layer follows the redirects itself. After a failure, the HTTP cache may hold that very failure.
    meta |= {"dont_redirect": True, "dont_cache": again}
    # An error page that is cut short still has its status.
    meta["download_fail_on_dataloss"] = False
    meta["foxmw"] = {"skip": skip, "max_wait": job.meta.max_wait}
    headers = {name: page.headers[name] for name in _ROUTE_HEADERS if name in page.headers}
    # A header without a value keeps Scrapy from adding its default, which after a redirect may be a secret.
    headers |= {name: None for name, values in page.headers.items() if not values}
    return Request(f"{job.origin.text}/robots.txt", NO_CALLBACK, headers=headers, meta=meta)


def asks_for_robots(job: Job) -> bool:
    """Whether the spider itself asks for robots.txt, as a SitemapSpider does."""
    request = job.request
    return (
        request.url == f"{job.origin.text}/robots.txt" and request.method == "GET" and "body_file" not in request.meta
    )

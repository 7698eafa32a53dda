"""Which requests ask for the same page."""

from functools import lru_cache
from urllib.parse import urlsplit

from scrapy import Request
from xxhash import xxh3_128_digest

from foxmw.urls import canonical


def request_key(request: Request, ignore_params: frozenset[str] = frozenset()) -> bytes:
    """16 bytes for a method, canonical URL, body, cookie jar and download handler.

    Marks and JOBDIR store it, so a change here is a change of their formats.
    """
    meta, url = request.meta, request.url
    key = xxh3_128_digest(url.encode()) if meta.get("verbatim_url") else url_key(url.partition("#")[0], ignore_params)
    jar, handler = meta.get("cookiejar"), meta.get("download_handler")
    if request.method == "GET" and not request.body and jar is None and handler is None:
        return key
    return xxh3_128_digest(key + repr((request.method, jar, handler)).encode() + request.body)


@lru_cache(maxsize=8192)
def url_key(url: str, ignore_params: frozenset[str]) -> bytes:
    """The key of a plain GET. It is cached, since a site repeats its menu on every page."""
    # Each user sees a page of their own.
    user = urlsplit(url).username if "@" in url else None
    return xxh3_128_digest(((f"{user}@" if user else "") + canonical(url, ignore_params)).encode())

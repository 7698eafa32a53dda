"""Which requests ask for the same page."""

import re
from functools import lru_cache

from scrapy import Request
from xxhash import xxh3_128_digest

from foxmw.urls import canonical

# Not urlsplit, which raises for some URLs that can be fetched.
_USERINFO = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://([^/?#]*)@")


def request_key(request: Request, ignore_params: frozenset[str] = frozenset()) -> bytes:
    """16 bytes for a method, canonical URL, body, cookie jar and download handler.

    Marks and JOBDIR store it, so a change here is a change of their formats.
    """
    meta, url = request.meta, request.url
    key = digest(url) if meta.get("verbatim_url") else url_key(url.partition("#")[0], ignore_params)
    jar, handler = meta.get("cookiejar"), meta.get("download_handler")
    if request.method == "GET" and not request.body and jar is None and handler is None:
        return key
    return xxh3_128_digest(key + repr((request.method, jar, handler)).encode() + request.body)


@lru_cache(maxsize=8192)
def url_key(url: str, ignore_params: frozenset[str]) -> bytes:
    """The key of a plain GET. It is cached, since a site repeats its menu on every page."""
    # Each user sees a page of their own.
    user = found[1].partition(":")[0] if "@" in url and (found := _USERINFO.match(url)) else ""
    return digest((f"{user}@" if user else "") + canonical(url, ignore_params))


def digest(text: str) -> bytes:
    """16 bytes for any text, even one with a lone surrogate."""
    return xxh3_128_digest(text.encode(errors="surrogatepass"))

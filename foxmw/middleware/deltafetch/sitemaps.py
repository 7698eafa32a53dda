"""Carries a page's `lastmod` from a SitemapSpider's sitemap to the page's request."""

from contextlib import suppress
from datetime import datetime
from typing import Any

from scrapy import Request, Spider
from xxhash import xxh3_64_digest

from foxmw.meta import first_url_of
from foxmw.middleware.deltafetch.mark import Mark

# A stored format, since JOBDIR keeps meta: the date, and the URL that it applies to, since spiders copy meta.
_META_KEY = "_foxmw_lastmod"


def follow_sitemaps(spider: Spider | None) -> None:
    def with_lastmod(loc: str, callback: Any, entry: dict[str, Any], **others: Any) -> Any:
        request = build(loc, callback, entry, **others)
        if request and entry.get("lastmod"):
            request.meta[_META_KEY] = (str(entry["lastmod"]), request.url)
        return request

    build: Any = getattr(spider, "sitemap_request", None)
    if build and hasattr(spider, "sitemap_rules"):
        vars(spider)["sitemap_request"] = with_lastmod


def lastmod_of(request: Request) -> str:
    lastmod, url = request.meta.get(_META_KEY, ("", ""))
    return lastmod if lastmod and url == first_url_of(request) else ""


def lastmod_digest(lastmod: str) -> bytes:
    return xxh3_64_digest(lastmod.encode()) if lastmod else b""


def has_changed(lastmod: str, mark: Mark) -> bool | None:
    """What the sitemap says of the page since it was marked. None if it says nothing for sure."""
    if not lastmod:
        return None
    if mark.lastmod:
        return lastmod_digest(lastmod) != mark.lastmod
    with suppress(ValueError, OverflowError, OSError):
        if datetime.fromisoformat(lastmod).timestamp() > mark.time:
            return True
    return None

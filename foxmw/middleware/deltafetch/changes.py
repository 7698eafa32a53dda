"""Whether a page has changed: asking the server, and comparing its body, its text or its items."""

import asyncio
import os
import pickle
import re
from collections.abc import Container
from datetime import date, time
from typing import Any

from itemadapter import ItemAdapter
from scrapy import Request
from scrapy.http import HtmlResponse, Response
from xxhash import xxh3_64_digest, xxh3_128_digest

from foxmw.compat import SKIP_DUPEFILTER
from foxmw.meta import REDIRECT_COUNTERS
from foxmw.middleware.deltafetch.mark import LONGEST_FIELD, Mark
from foxmw.middleware.text import visible_text

LARGEST_ON_THE_LOOP = 32 * 1024
ITEM_DIGEST_SIZE = 8
_CONDITIONS = (b"If-None-Match", b"If-Modified-Since")
_SENDABLE = re.compile(rb"[\x20-\x7e]{1,%d}" % LONGEST_FIELD)
# Meta keys that say how a request is sent. Their values vary from run to run, and are not the spider's data.
_NOT_DATA = frozenset({
    *REDIRECT_COUNTERS, SKIP_DUPEFILTER, "cache_timestamp", "cached_response", "delay", "delayed", "deltafetch",
    "deltafetch_key", "depth", "download_latency", "download_slot", "download_timeout", "foxmw", "is_start_request",
    "link_text", "proxy", "proxy_headers", "retry_times", "rule",
})  # fmt: skip


def conditions_for(request: Request, mark: Mark) -> dict[bytes, bytes]:
    """The headers that ask for the page only if it changed. Empty if the request has such a header itself."""
    if request.method != "GET" or any(name in request.headers for name in _CONDITIONS):
        return {}
    return {name: value for name, value in zip(_CONDITIONS, (mark.etag, mark.last_modified), strict=True) if value}


def validators_of(response: Response) -> dict[str, Any]:
    """A mark's `etag` and `last_modified`."""
    values = {"etag": response.headers.get(b"ETag"), "last_modified": response.headers.get(b"Last-Modified")}
    return {field: value if value and _SENDABLE.fullmatch(value) else b"" for field, value in values.items()}


def has_body(request: Request) -> bool:
    return request.method != "HEAD" and not request.meta.get("body_file")


async def page_digest(request: Request, response: Response, *, by_text: bool) -> bytes:
    """Of the body, or of the visible text if it is HTML."""
    if not has_body(request):
        return b""
    content = response.body
    if by_text and isinstance(response, HtmlResponse):
        is_large = len(content) > LARGEST_ON_THE_LOOP
        content = (await asyncio.to_thread(visible_text, response) if is_large else visible_text(response)).encode()
    return xxh3_128_digest(content, seed=response.status)


def passed_digest(request: Request, ignored: Container[str]) -> bytes:
    """Of the data that a request passes to its callback, such as a price from a listing. Empty if there is none."""
    meta = {key: value for key, value in request.meta.items() if key not in _NOT_DATA and str(key)[:1] != "_"}
    return item_digest([request.cb_kwargs, meta], ignored) if request.cb_kwargs or meta else b""


class ItemComparison:
    """Compares the items of a page with those that it gave last."""

    def __init__(self, last: bytes, ignored: Container[str]) -> None:
        self._last = {last[start : start + ITEM_DIGEST_SIZE] for start in range(0, len(last), ITEM_DIGEST_SIZE)}
        self._ignored, self.all_given = ignored, False
        self._digests: set[bytes] = set()

    def is_new(self, item: object) -> bool:
        self._digests.add(digest := item_digest(item, self._ignored))
        return not self.all_given and digest not in self._last

    def joined(self) -> bytes:
        return b"".join(self._digests)


def item_digest(item: object, ignored: Container[str]) -> bytes:
    """Equal for items with equal fields, in any process. A stored format: a change makes every item count as new."""
    try:
        return xxh3_64_digest(_canonical(item, ignored).encode())
    except Exception:  # Pickling may raise anything. What cannot be compared counts as changed.
        return os.urandom(ITEM_DIGEST_SIZE)


def _canonical(value: Any, ignored: Container[str]) -> str:
    if value is None or isinstance(value, str | bytes | int | float):
        return ascii(value)
    if isinstance(value, list | tuple):
        return f"[{','.join(_canonical(each, ignored) for each in value)}]"
    if isinstance(value, set | frozenset):
        return f"<{','.join(sorted(_canonical(each, ignored) for each in value))}>"
    if isinstance(value, date | time):
        return value.isoformat()
    if ItemAdapter.is_item(value):
        fields = (_canonical(field, ignored) for field in ItemAdapter(value).items() if field[0] not in ignored)
        return f"{{{','.join(sorted(fields))}}}"
    # Not its repr, which may leave out what changed.
    return pickle.dumps(value, protocol=4).hex()

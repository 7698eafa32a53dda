"""Whether a page has changed: asking the server, and comparing the text."""

import asyncio
import re

from scrapy import Request
from scrapy.http import HtmlResponse, Response
from xxhash import xxh3_128_digest

from foxmw.middleware.deltafetch.mark import LONGEST_FIELD, Mark
from foxmw.text import visible_text

LARGEST_ON_THE_LOOP = 32 * 1024
_CONDITIONS = (b"If-None-Match", b"If-Modified-Since")
_SENDABLE = re.compile(rb"[\x20-\x7e]{1,%d}" % LONGEST_FIELD)


def conditions_for(request: Request, mark: Mark) -> dict[bytes, bytes]:
    """The headers that ask for the page only if it changed. None where the user asks in their own way."""
    if request.method != "GET" or any(name in request.headers for name in _CONDITIONS):
        return {}
    return {name: value for name, value in zip(_CONDITIONS, (mark.etag, mark.last_modified), strict=True) if value}


async def version_of(request: Request, response: Response) -> tuple[bytes, bytes, bytes]:
    """A mark's digest, ETag and Last-Modified."""
    if request.method == "HEAD" or request.meta.get("body_file"):
        digest = b""  # The body is not here, and an empty one would never change.
    elif len(response.body) > LARGEST_ON_THE_LOOP:
        digest = await asyncio.to_thread(_digest, response)
    else:
        digest = _digest(response)
    return digest, _validator(response, b"ETag"), _validator(response, b"Last-Modified")


def _digest(response: Response) -> bytes:
    content = visible_text(response).encode() if isinstance(response, HtmlResponse) else response.body
    return xxh3_128_digest(content, seed=response.status)


def _validator(response: Response, name: bytes) -> bytes:
    value = response.headers.get(name) or b""
    return value if _SENDABLE.fullmatch(value) else b""

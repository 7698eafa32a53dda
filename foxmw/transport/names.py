"""The spelling of header names."""

import re
from functools import lru_cache

from twisted.web.http_headers import Headers

TOKEN = re.compile(rb"[!#$%&'*+.^_`|~0-9A-Za-z-]+")


@lru_cache(maxsize=1024)
def spell(name: bytes) -> bytes | None:
    """A header name in the case that Scrapy's own handler gives it. None if it is not a valid name."""
    if not TOKEN.fullmatch(name):
        return None
    spelled: bytes = next(Headers({name: [b""]}).getAllRawHeaders())[0]
    return spelled

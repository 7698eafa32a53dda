"""How long a server asks to be left alone."""

import re
from datetime import UTC
from email.utils import parsedate_to_datetime

from scrapy.http import Response

PUSHBACK_STATUSES = frozenset({429, 503})
_RESET_HEADERS = (b"RateLimit-Reset", b"X-RateLimit-Reset")
_NUMBER = re.compile(rb"[0-9]+(?:\.[0-9]+)?")
# No quota lasts 31 years, so from here on a reset is a time since 1970: in seconds, then in milliseconds.
_EPOCH_SECONDS, _EPOCH_MILLISECONDS = 1e9, 1e12
# No date or number is longer, and this many digits still make a finite float.
_LONGEST_VALUE = 100


def retry_after(response: Response, wall: float) -> float:
    """Seconds from `wall` that the response asks for; 0 if it asks for none."""
    resets = _RESET_HEADERS if response.status in PUSHBACK_STATUSES else ()
    for name in (b"Retry-After", *resets):
        value = _header(response, name)
        if _NUMBER.fullmatch(value):
            number = float(value)
            if name not in resets or number < _EPOCH_SECONDS:
                return number
            due: float | None = number if number < _EPOCH_MILLISECONDS else number / 1000
        else:
            due = _timestamp(value)
        if due is not None:
            # The server means a time on its own clock, which may be far from ours.
            return max(due - (_timestamp(_header(response, b"Date")) or wall), 0.0)
    return 0.0


def _header(response: Response, name: bytes) -> bytes:
    return (response.headers.get(name) or b"").strip()[:_LONGEST_VALUE]


def _timestamp(value: bytes) -> float | None:
    try:
        date = parsedate_to_datetime(value.decode("latin-1"))
    except (ValueError, OverflowError):
        return None
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()

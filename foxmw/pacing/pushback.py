"""How long a server asks to be left alone."""

from scrapy.http import Response

PUSHBACK_STATUSES = frozenset({429, 503})


def retry_after(response: Response, wall: float) -> float:
    """Seconds from `wall` that the response asks for; 0 if it asks for none."""
    value = response.headers.get(b"Retry-After") or b""
    return float(value) if value.isdigit() else 0.0

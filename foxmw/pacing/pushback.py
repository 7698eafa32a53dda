"""What a response's headers say about the site's limits: how long to wait, and how many requests are left."""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import lru_cache

from scrapy import Request
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached

from foxmw.pacing.backend import Allowance

PUSHBACK_STATUSES = frozenset({429, 503})

# In a header's name, the word for the field may stand before or after that for the resource:
# X-RateLimit-Remaining, X-RateLimit-Reset-Requests, anthropic-ratelimit-tokens-remaining.
_FAMILY = re.compile(r"(.*)rate-?limit-(.+)")
_FIELD = re.compile(r"\b(remaining|reset-after|reset-?time|reset|limit)\b")
# The IETF's single field: `limit=9, remaining=5, reset=30` in draft 7, and `"name";r=5;t=30` since.
_PARAMETER = re.compile(r"\b(limit|remaining|reset|r|t)=([0-9.]+)")
_FIELDS = {"r": "remaining", "t": "reset", "resettime": "reset", "reset-time": "reset"}

_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?")
_DURATION_PART = re.compile(rf"({_NUMBER.pattern})(ms|s|m|h|d)")
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
# No quota lasts 31 years, so from here on a reset is a time since 1970: in seconds, then in milliseconds.
_EPOCH_SECONDS, _EPOCH_MILLISECONDS = 1e9, 1e12
# No real budget lasts longer than a month.
_LONGEST_RESET = 32 * 86400
# No date or number is longer, and this many digits still make a finite float.
_LONGEST_VALUE = 100
_MAX_REMAINING = 10**9


def retry_after(response: Response, wall: float) -> float:
    """Seconds from `wall` that the response asks for; 0 if it asks for none."""
    value = _header(response, b"Retry-After")
    asked = float(value) if _NUMBER.fullmatch(value) else _until(_timestamp(value), response, wall)
    if asked is None and response.status in PUSHBACK_STATUSES:
        # A reset beside a count belongs to a published budget. One alone says when to come back.
        resets = [_reset(fields, response, wall) for fields in _budgets(response) if _count(fields) is None]
        asked = next((reset for reset in resets if reset is not None), None)
    return asked or 0.0


def published_budget(response: Response, wall: float) -> tuple[Allowance, int | None] | None:
    """The response's budget with the least left, and its full size if that is given."""
    if _header(response, b"Age") not in ("", "0"):
        return None  # A cache kept the headers of another time.
    found = []
    for fields in _budgets(response):
        remaining, size, reset = _count(fields), _count(fields, "limit"), _reset(fields, response, wall)
        if remaining is None or reset is None or reset > _LONGEST_RESET:
            continue
        if size is None or (size and remaining <= size):
            found.append((Allowance(remaining, reset), size))
    return min(found, key=lambda each: (each[0].remaining, -each[0].reset), default=None)


def own_resource(request: Request, response: Response) -> str:
    """The path's first segment, if the budget is only for that, as GitHub's `search` is for /search/issues."""
    named = _header(response, b"X-RateLimit-Resource").lower().split("_")
    return segment if named != [""] and (segment := first_segment(request)) in named else ""


def first_segment(request: Request) -> str:
    return urlparse_cached(request).path[1:].partition("/")[0]


def _budgets(response: Response) -> Iterator[dict[str, str]]:
    """The fields of each budget that the headers describe."""
    by_resource: dict[str, dict[str, str]] = defaultdict(dict)
    for name in response.headers:
        if meaning := _meaning(name):
            by_resource[meaning[0]][meaning[1]] = _header(response, name)
    yield from by_resource.values()
    for line in response.headers.getlist(b"RateLimit"):
        text = line[: 10 * _LONGEST_VALUE].decode("latin-1").lower()
        for item in [text] if "remaining=" in text else text.split(","):
            yield {_FIELDS.get(key, key): value[:_LONGEST_VALUE] for key, value in _PARAMETER.findall(item)}


@lru_cache(maxsize=512)
def _meaning(name: bytes) -> tuple[str, str] | None:
    """The resource that a header is about, and which of its fields it gives."""
    family = _FAMILY.fullmatch(name[:_LONGEST_VALUE].decode("latin-1").lower())
    if not family or not (field := _FIELD.search(family[2])):
        return None
    resource = family[1] + family[2].replace(field[1], "", 1).strip("-")
    return resource, _FIELDS.get(field[1], field[1])


def _count(fields: dict[str, str], name: str = "remaining") -> int | None:
    # Early drafts let a policy follow the number: `100, 100;w=60`.
    number = _NUMBER.fullmatch(re.split("[,;]", fields.get(name, ""))[0].strip())
    return min(int(float(number[0])), _MAX_REMAINING) if number else None


def _reset(fields: dict[str, str], response: Response, wall: float) -> float | None:
    """Seconds until a reset that is given in seconds, as a duration, as a time since 1970 or as a date."""
    value = fields.get("reset-after") or fields.get("reset", "")
    if _NUMBER.fullmatch(value):
        if (number := float(value)) < _EPOCH_SECONDS:
            return number
        return _until(number if number < _EPOCH_MILLISECONDS else number / 1000, response, wall)
    if value and not _DURATION_PART.sub("", value):
        return sum(float(number) * _UNITS[unit] for number, unit in _DURATION_PART.findall(value))
    return _until(_timestamp(value), response, wall)


def _until(due: float | None, response: Response, wall: float) -> float | None:
    # The server means a time on its own clock, which may be far from ours.
    return None if due is None else max(due - (_timestamp(_header(response, b"Date")) or wall), 0.0)


def _header(response: Response, name: bytes) -> str:
    return (response.headers.get(name) or b"").strip()[:_LONGEST_VALUE].decode("latin-1")


def _timestamp(value: str) -> float | None:
    try:
        date = datetime.fromisoformat(value) if value[4:5] == "-" else parsedate_to_datetime(value)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None

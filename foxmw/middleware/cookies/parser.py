"""Reads Set-Cookie by RFC 6265, section 5, with the limits and name prefixes of its successor.

Text here is Latin-1, a character for each byte, so that a server gets its own bytes back.
"""

import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

LONGEST_LINE = 16_384
LONGEST_ATTRIBUTE = 1024
BLANK = " \t"
CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")

_MAX_AGE = re.compile(r"-?[0-9]+")
_DATE_DELIMITER = re.compile(r"[\t -/;-@\[-`{-~]+")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
# A token is the first of these that it matches and that is still missing.
_DATE_PARTS = {
    "time": re.compile(r"[0-9]{1,2}:[0-9]{1,2}:[0-9]{1,2}(?![0-9])"),
    "day": re.compile(r"[0-9]{1,2}(?![0-9])"),
    "month": re.compile("|".join(_MONTHS)),
    "year": re.compile(r"[0-9]{2,4}(?![0-9])"),
}


class SetCookie(NamedTuple):
    """What a line says, whoever sent it and when. `domain` and `path` are empty if it gives none."""

    name: str
    value: str
    domain: str = ""
    path: str = ""
    secure: bool = False
    max_age: float | None = None
    expires: float | None = None


def parse_set_cookie(line: bytes) -> SetCookie | None:
    """None for a line that is to be ignored."""
    return _parse(line) if len(line) <= LONGEST_LINE else None


@lru_cache(maxsize=512)  # Many sites send the same lines with every page.
def _parse(line: bytes) -> SetCookie | None:
    text = line.decode("latin-1")
    pair, *attributes = text.split(";")
    name, value = name_and_value(pair)
    if not (name or value) or CONTROL.search(text):
        return None
    # A cookie without a name goes back as its bare value, which may not pass for a cookie with a name.
    if not name and ("=" in value or has_secure_prefix(value)):
        return None
    domain = path = ""
    secure, max_age, expires = False, None, None
    for key, argument in map(_split_pair, attributes):
        if len(argument) > LONGEST_ATTRIBUTE:
            continue
        match key.lower():
            case "domain" if argument:
                domain = argument
            case "path":
                path = argument if argument.startswith("/") else ""
            case "secure":
                secure = True
            case "max-age" if _MAX_AGE.fullmatch(argument):
                max_age = float(argument)
            case "expires" if (date := parse_date(argument)) is not None:
                expires = date
    if has_secure_prefix(name) and not secure:
        return None
    if name.lower().startswith("__host-") and (domain or path != "/"):
        return None
    return SetCookie(name, value, domain, path, secure, max_age, expires)


def name_and_value(pair: str) -> tuple[str, str]:
    """As in browsers, text without `=` is the value of a cookie without a name."""
    return _split_pair(pair if "=" in pair else f"={pair}")


def _split_pair(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    return name.strip(BLANK), value.strip(BLANK)


def has_secure_prefix(name: str) -> bool:
    return name.lower().startswith(("__secure-", "__host-"))


@lru_cache(maxsize=64)
def parse_date(text: str) -> float | None:
    """Seconds since 1970, by the forgiving rules of section 5.1.1."""
    found: dict[str, str] = {}
    for token in _DATE_DELIMITER.split(text.lower()):
        for part, pattern in _DATE_PARTS.items():
            if part not in found and (match := pattern.match(token)):
                found[part] = match[0]
                break
    if len(found) < len(_DATE_PARTS):
        return None
    year, month = int(found["year"]), _MONTHS.index(found["month"]) + 1
    if year < 100:
        year += 1900 if year >= 70 else 2000
    hour, minute, second = map(int, found["time"].split(":"))
    try:
        date = datetime(year, month, int(found["day"]), hour, minute, second, tzinfo=UTC)
    except ValueError:
        return None
    return date.timestamp() if year >= 1601 else None

"""The cookies that a user puts on a request, by `cookies=` or a Cookie header."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from scrapy import Request

from foxmw.middleware.cookies.cookie import Cookie, CookieUrl, scoped
from foxmw.middleware.cookies.parser import BLANK, CONTROL, SetCookie, name_and_value, parse_set_cookie

logger = logging.getLogger(__name__)

# Spiders paste whole Set-Cookie lines into a Cookie header. An attribute is recognized by its name and value.
_ATTRIBUTE = re.compile(
    r"secure|httponly|partitioned|path *= */.*|domain *=.*(\..+|localhost)|max-age *= *-?\d+|expires *=.*\d:\d.*"
    r"|samesite *= *(lax|strict|none)|priority *= *(low|medium|high)",
    re.IGNORECASE,
)


def user_cookies(request: Request, header: list[bytes], target: CookieUrl, now: float) -> list[Cookie]:
    """`header` holds the user's own Cookie lines. Where names clash, `cookies=` wins."""
    scheme, host, port, _, _ = target.origin
    secure = scheme == "https"
    listed = [_from_dict({"secure": secure, **fields}, target, now) for fields in _as_dicts(request.cookies)]
    names = {cookie.name for cookie in listed if cookie}
    in_header = [
        Cookie(name, value, host, "/", True, secure, from_user=True, port=port)
        for name, value in _pairs(header)
        if name not in names
    ]
    return sendable([*in_header, *listed], host)


def sendable(cookies: Sequence[Cookie | None], host: str) -> list[Cookie]:
    """Leaves out what cannot go in a header, with a warning."""
    valid = [cookie for cookie in cookies if cookie and not CONTROL.search(cookie.name + cookie.value)]
    if len(valid) < len(cookies):
        logger.warning(
            "Left out %d of the cookies given for %s: each needs a name and a value without control "
            "characters, and its domain must cover that host",
            len(cookies) - len(valid),
            host,
        )
    return valid


def field_text(field: object) -> str:
    """As in Scrapy, a field ends at a semicolon, so it cannot smuggle in another cookie."""
    return _as_bytes(field).partition(b";")[0].strip().decode("latin-1")


def _as_bytes(field: object) -> bytes:
    return field if isinstance(field, bytes) else str(field).encode()


def _pairs(header: list[bytes]) -> Iterator[tuple[str, str]]:
    for line in header:
        for place, part in enumerate(line.decode("latin-1").split(";")):
            if (pair := part.strip(BLANK + "\r\n")) and not (place and _ATTRIBUTE.fullmatch(pair)):
                yield name_and_value(pair)


def _as_dicts(cookies: Any) -> Any:
    if isinstance(cookies, Mapping):
        return [{"name": name, "value": value} for name, value in cookies.items()]
    return cookies


def _from_dict(fields: dict[str, Any], target: CookieUrl, now: float) -> Cookie | None:
    if fields.get("name") is None or fields.get("value") is None:
        return None
    name, value = field_text(fields["name"]), field_text(fields["value"])
    # As in Scrapy, a value copied from a Set-Cookie line may bring its Domain and Path along.
    copied = parse_set_cookie(b"x=" + _as_bytes(fields["value"])) or SetCookie(name, value)
    domain, path = field_text(fields.get("domain") or copied.domain), field_text(fields.get("path") or copied.path)
    parsed = SetCookie(name, value, domain, path if path.startswith("/") else "", bool(fields["secure"]))
    return scoped(parsed, target, now, from_user=True)

"""The cookies that a user puts on a request, by `cookies=` or a Cookie header."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

from scrapy import Request

from foxmw.middleware.cookies.cookie import Cookie, Target, scoped
from foxmw.middleware.cookies.parser import BLANK, CONTROL, SetCookie, split_pair
from foxmw.urls import redact

logger = logging.getLogger(__name__)


def given_cookies(request: Request, header: list[bytes], target: Target, now: float) -> list[Cookie]:
    """`header` holds the user's own Cookie lines. Where names clash, `cookies=` wins."""
    secure = target.origin.scheme == "https"
    listed = [_listed(fields, target, now) for fields in _verbose(request.cookies, secure)]
    names = {cookie.name for cookie in listed if cookie}
    _, host, port, _, _ = target.origin
    cookies: list[Cookie | None] = [
        Cookie(name, value, host, "/", True, secure, given=True, port=port, created=now)
        for name, value in _pairs(header)
        if name not in names
    ]
    cookies += listed
    valid = [cookie for cookie in cookies if cookie and not CONTROL.search(cookie.name + cookie.value)]
    if len(valid) < len(cookies):
        logger.warning(
            "Left out %d of the cookies given for %s: each needs a name and a value without control "
            "characters, and its domain must cover that host",
            len(cookies) - len(valid),
            redact(request.url),
        )
    return valid


def _pairs(header: list[bytes]) -> Iterator[tuple[str, str]]:
    for pair in b";".join(header).decode("latin-1").split(";"):
        if pair := pair.strip(BLANK + "\r\n"):
            yield split_pair(pair) if "=" in pair else ("", pair)


def _verbose(cookies: Any, secure: bool) -> list[dict[str, Any]]:
    if isinstance(cookies, Mapping):
        cookies = [{"name": name, "value": value} for name, value in cookies.items()]
    return [{"secure": secure, **fields} for fields in cookies]


def _listed(fields: dict[str, Any], target: Target, now: float) -> Cookie | None:
    if fields.get("name") is None or fields.get("value") is None:
        return None
    name, value = _text(fields["name"]), _text(fields["value"])
    domain, path = _text(fields.get("domain") or ""), _text(fields.get("path") or "")
    parsed = SetCookie(name, value, domain, path if path.startswith("/") else "", bool(fields["secure"]))
    return scoped(parsed, target, now, given=True)


def _text(field: object) -> str:
    """As in Scrapy, a field ends at a semicolon, so it cannot smuggle in another cookie."""
    data = field if isinstance(field, bytes) else str(field).encode()
    return data.partition(b";")[0].strip().decode("latin-1")

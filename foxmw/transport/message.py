"""Requests as bytes. Nothing in one can start a line of its own."""

import re

from scrapy import Request

from foxmw.job import HeaderValues
from foxmw.transport.names import TOKEN, spell
from foxmw.urls import Origin, redact

_VISIBLE = re.compile(r"[\x21-\x7e]+")


def spelled(headers: HeaderValues) -> HeaderValues:
    """A plain copy of Scrapy's headers, with the names as they go on the wire."""
    result = {}
    for name, values in dict.items(headers):
        if (key := spell(name)) is None:
            raise ValueError(f"{name!r} is not a valid header name.")
        result[key] = values
    return result


def header_lines(headers: HeaderValues) -> bytes:
    lines: list[bytes] = []
    for name, values in headers.items():
        for value in values:
            if 10 in value or 13 in value or 0 in value:
                raise ValueError(f"The {name.decode()} header holds a line break or a NUL.")
            lines += (name, b": ", value, b"\r\n")
    return b"".join(lines)


def encode(request: Request, authority: str, target: str, headers: HeaderValues, extra: bytes) -> bytes:
    """The whole request. It uses up `headers`, which come from `spelled`; `extra` is ready lines."""
    method, body = request.method.encode(), request.body
    if not TOKEN.fullmatch(method):
        raise ValueError(f"{request.method!r} is not a valid method.")
    if not _VISIBLE.fullmatch(authority + target):
        raise ValueError(f"{redact(request.url)!r} holds a space, a control character or non-ASCII text.")
    headers.pop(b"Proxy-Authorization", None)
    if not headers.get(b"Host"):
        headers[b"Host"] = [authority.encode()]
    # A wrong length would put the connection out of step for later requests.
    sized = headers.pop(b"Content-Length", None) or body or method in (b"POST", b"PUT")
    length = b"Content-Length: %d\r\n" % len(body) if sized else b""
    lines = header_lines(headers)
    return b"%b %b HTTP/1.1\r\n%b%b%b\r\n%b" % (method, target.encode(), length, lines, extra, body)


def encode_connect(origin: Origin, extra: bytes) -> bytes:
    """Asks a proxy for a tunnel to an origin that `encode` has accepted."""
    host = f"[{origin.host}]" if ":" in origin.host else origin.host
    authority = f"{host}:{origin.port}".encode()
    return b"CONNECT %b HTTP/1.1\r\nHost: %b\r\n%b\r\n" % (authority, authority, extra)

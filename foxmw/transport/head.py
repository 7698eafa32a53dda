"""The status line and headers of a response.

They are split here and not by llhttp, which refuses lines that browsers and Scrapy pass over.
"""

import math
import re

from scrapy.exceptions import DownloadFailedError
from scrapy.http import Headers

from foxmw.job import HeaderValues
from foxmw.transport.names import spell

_STATUS = re.compile(rb"([A-Za-z]+/\d{1,3}\.\d{1,3})[ \t]+(\d{1,9})(?!\S)(.*)")
_FIELD = re.compile(rb"\n([^:\n]{1,256}):(.*)")
_FOLD = re.compile(rb"\n(?=[ \t])")
_LENGTH = re.compile(rb"\s*+(?>0*(\d{1,20}))\s*+(?:,\s*+(?>0*\1)\s*+)*+")  # One number, perhaps repeated.
_TIMEOUT = re.compile(rb"timeout\s*=\s*(\d{1,9})", re.IGNORECASE)
# Scrapy's own handler does not show these in a response.
_OF_THE_CONNECTION = frozenset(
    b"Connection Content-Length Keep-Alive Proxy-Connection TE Trailers Transfer-Encoding Upgrade".split()
)


class Head:
    __slots__ = ("chunked", "fields", "keep_for", "length", "protocol", "reason", "status")

    def __init__(self, text: bytes, method: str) -> None:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b" ")
        line = status_line(text)
        self.protocol, self.status, self.reason = line[1].decode(), int(line[2]), line[3]
        self.fields: HeaderValues = {}
        control: dict[bytes, bytes] = {}
        for raw_name, value in _FIELD.findall(_FOLD.sub(b"", text)):
            name = spell(raw_name) or spell(raw_name.strip()) or raw_name.strip().title()
            if name in _OF_THE_CONNECTION:
                control[name] = control[name] + b"," + value if name in control else value
            else:
                self.fields.setdefault(name, []).append(value.strip())

        self.chunked = False
        self.length: int | None = None
        """Of the body; None if it is chunked, or ends with the connection."""
        self.keep_for = self._keep_for(control)
        """Seconds for which the server can be trusted to keep the connection open."""
        self._frame(control, method)

    def headers(self) -> Headers:
        headers = Headers()
        dict.update(headers, self.fields)  # They are in Scrapy's form already, and its checks are slow.
        return headers

    def _frame(self, control: dict[bytes, bytes], method: str) -> None:
        declared = control.get(b"Content-Length")
        if method in ("HEAD", "CONNECT") or self.status < 200 or self.status in (204, 304):
            self.length = 0
        elif b"Transfer-Encoding" in control and _is_chunked(control[b"Transfer-Encoding"]):
            self.chunked = True
        elif declared is not None:
            self.length = _length(declared)
        if not self.length and declared and method != "HEAD" and self.status != 304 and declared.strip() != b"0":
            self.keep_for = 0  # The server disagrees about where the response ends.
        if self.length is not None:
            shown = declared.strip() if declared and method == "HEAD" else b"%d" % self.length
            self.fields[b"Content-Length"] = [shown]

    def _keep_for(self, control: dict[bytes, bytes]) -> float:
        connection = control.get(b"Connection", b"").lower() + control.get(b"Proxy-Connection", b"").lower()
        if b"close" in connection or (self.protocol != "HTTP/1.1" and b"keep-alive" not in connection):
            return 0
        if b"Keep-Alive" in control and (timeout := _TIMEOUT.search(control[b"Keep-Alive"])):
            # A request must arrive before the server's timer ends, which started before ours.
            return max(int(timeout[1]) - 1, int(timeout[1]) / 2)
        return math.inf


def status_line(text: bytes) -> re.Match[bytes]:
    if line := _STATUS.match(text):
        return line
    raise DownloadFailedError(f"The reply is not HTTP: it starts with {text[:40]!r}.")


def _is_chunked(value: bytes) -> bool:
    codings = {coding.strip() for coding in value.lower().split(b",")} - {b"", b"identity"}
    if codings - {b"chunked"}:
        raise DownloadFailedError(f"The Transfer-Encoding {value.strip()[:40]!r} is not supported.")
    return bool(codings)


def _length(value: bytes) -> int:
    if length := _LENGTH.fullmatch(value):
        return int(length[1])
    raise DownloadFailedError(f"The Content-Length {value.strip()[:40]!r} is not one number.")

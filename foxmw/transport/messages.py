"""HTTP/1 as bytes: writes a request, and parses its response.

Nothing in a request can start a line of its own. A response is read as leniently as Twisted and browsers read it,
since ready-made parsers refuse too much.
"""

import math
import re
from functools import lru_cache

from scrapy import Request
from scrapy.exceptions import DownloadFailedError, ResponseDataLossError
from scrapy.http import Headers
from twisted.web.http_headers import Headers as TwistedHeaders

from foxmw.compat import header_items
from foxmw.job import HeaderValues
from foxmw.urls import redact

MAX_HEAD = 16 * 1024 * 1024
"""Bytes of headers, with any 1xx responses before them. Trailers get as much again."""

_TOKEN = re.compile(rb"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_VISIBLE = re.compile(r"[\x21-\x7e]+")
_BLANK_LINE = re.compile(rb"\n\r?\n")
# Twisted takes any `name/major.minor`, and any code that int() takes. Browsers need only the word HTTP.
_STATUS = re.compile(rb"([^ /]*/[^ .]*\.\s*\S+(?=\s+[+-]?\d)|.{0,4}?(?i:HTTP)\S*)\s*([+-]?\d(?:_?\d){0,99})?(.*)")
_FIELD = re.compile(rb"\n([^:\n]{1,16384}):(.*)")
_FOLD = re.compile(rb"\n(?=[ \t])")
# The line break that ends one chunk, and the line with the size of the next.
_CHUNK_START = re.compile(rb"\r?\n[ \t]*([0-9A-Fa-f]+)[ \t]*(?:\r|;.*)?\n")
_UNFINISHED_CHUNK_START = re.compile(rb"\r?(?:\n.{0,16384})?")
_TIMEOUT = re.compile(rb"timeout\s*=\s*(\d{1,9})", re.IGNORECASE)
# Scrapy's own handler does not show these in a response.
_HOP_BY_HOP = frozenset(
    b"Connection Content-Length Keep-Alive Proxy-Connection TE Trailers Transfer-Encoding Upgrade".split()
)


@lru_cache(maxsize=1024)
def header_name(name: bytes) -> bytes | None:
    """The name in the case that Scrapy's own handler gives it. None if it is not a valid name."""
    if not _TOKEN.fullmatch(name):
        return None
    cased: bytes = next(TwistedHeaders({name: [b""]}).getAllRawHeaders())[0]
    return cased


def wire_headers(headers: HeaderValues) -> HeaderValues:
    """A plain copy of Scrapy's headers, with the names as they are sent."""
    result = {}
    for name, values in dict.items(headers):
        if (key := header_name(name)) is None:
            raise ValueError(f"{name!r} is not a valid header name.")
        result[key] = values
    return result


def encode(request: Request, authority: str, path: str, headers: HeaderValues, for_proxy: bytes | None) -> bytes:
    """The whole request. It changes `headers`, which come from `wire_headers`.

    `for_proxy` holds the header lines for a proxy that reads and forwards the request, if there is one.
    """
    method, body = request.method.encode(), request.body
    target = path.rstrip() if path.startswith("/") else f"/{path}".rstrip()
    if for_proxy is not None:
        target = f"http://{authority}{target}"
    if not _TOKEN.fullmatch(method):
        raise ValueError(f"{request.method!r} is not a valid method.")
    if not _VISIBLE.fullmatch(authority + target):
        raise ValueError(f"{redact(request.url)!r} holds a space, a control character or non-ASCII text.")
    headers.pop(b"Proxy-Authorization", None)
    if not headers.get(b"Host"):
        headers[b"Host"] = [authority.encode()]
    # Only the real length is sent: with a wrong one, the server would misread the connection's next request.
    sized = headers.pop(b"Content-Length", None) or body or method in (b"POST", b"PUT")
    length = b"Content-Length: %d\r\n" % len(body) if sized else b""
    lines = length + header_lines(headers) + (for_proxy or b"")
    return b"%b %b HTTP/1.1\r\n%b\r\n%b" % (method, target.encode(), lines, body)


def header_lines(headers: HeaderValues) -> bytes:
    """As in Scrapy's own handler, a line break in a value becomes a space, and one at its end is dropped."""
    lines = [b"%b: %b\r\n" % (name, b" ".join(value.splitlines())) for name in headers for value in headers[name]]
    return b"".join(lines)


class Head:
    """The status line and the headers."""

    __slots__ = ("chunked", "fields", "keep_for", "length", "protocol", "reason", "status")

    def __init__(self, text: bytes, method: str) -> None:
        text = _FOLD.sub(b"", text.replace(b"\r\n", b"\n"))
        self.protocol, self.status, self.reason = _status_line(text[:1024].partition(b"\n")[0])
        self.fields: HeaderValues = {}
        hop: dict[bytes, bytes] = {}
        for raw_name, value in _FIELD.findall(text.replace(b"\r", b" ")):
            name = header_name(raw_name) or header_name(raw_name.strip()) or raw_name.strip().title()
            if name in _HOP_BY_HOP:
                hop[name] = hop[name] + b"," + value if name in hop else value
            else:
                self.fields.setdefault(name, []).append(value.strip())
        self.chunked = False
        self.length: int | None = None
        """Of the body; None if it is chunked, or ends with the connection."""
        self.keep_for = self._keep_for(hop)
        """Seconds for which the server can be trusted to keep the connection open."""
        self._find_length(hop, method)

    @property
    def is_redirect(self) -> bool:
        """Browsers never read the body of a redirect, so servers get away with a broken one."""
        return 300 <= self.status < 400 and b"Location" in self.fields

    def headers(self) -> Headers:
        headers = Headers()
        dict.update(headers, header_items(self.fields))  # Without Scrapy's checks, which are slow.
        return headers

    def _find_length(self, hop: dict[bytes, bytes], method: str) -> None:
        declared = hop.get(b"Content-Length")
        if method in ("HEAD", "CONNECT") or 100 <= self.status < 200 or self.status in (204, 304):
            self.length = 0
        elif b"Transfer-Encoding" in hop and _is_chunked(hop[b"Transfer-Encoding"]):
            self.chunked = True
        elif declared is not None:
            self.length = _content_length(declared)
        if not self.length and declared and method != "HEAD" and self.status != 304 and declared.strip() != b"0":
            self.keep_for = 0  # The headers disagree about where the response ends.
        if self.length is not None:
            shown = declared.rpartition(b",")[2].strip() if declared and method == "HEAD" else b"%d" % self.length
            self.fields[b"Content-Length"] = [shown]

    def _keep_for(self, hop: dict[bytes, bytes]) -> float:
        connection = hop.get(b"Connection", b"").lower() + hop.get(b"Proxy-Connection", b"").lower()
        if b"close" in connection or (self.protocol != "HTTP/1.1" and b"keep-alive" not in connection):
            return 0
        if b"Keep-Alive" in hop and (timeout := _TIMEOUT.search(hop[b"Keep-Alive"])):
            # The server's timer started before ours, and the next request must arrive before it ends.
            return max(int(timeout[1]) - 1, int(timeout[1]) / 2)
        return math.inf


@lru_cache(maxsize=256)
def _status_line(line: bytes) -> tuple[str, int, bytes]:
    """The protocol, the status and the reason."""
    if parts := _STATUS.match(line):
        return parts[1].decode(errors="replace"), int(parts[2] or 200), parts[3]
    raise DownloadFailedError(f"The reply is not HTTP: it starts with {line[:40]!r}.")


def _is_chunked(value: bytes) -> bool:
    codings = [coding.strip() for coding in value.lower().split(b",")]
    if codings[0] in (b"gzip", b"deflate", b"compress"):
        raise DownloadFailedError(f"The Transfer-Encoding {value.strip()[:40]!r} is not supported.")
    return b"chunked" in codings


def _content_length(value: bytes) -> int | None:
    """As in browsers, a value that is no number is ignored."""
    if len(value) < 20 and value.strip().isdigit():
        return int(value)
    lengths = {int(part) for part in map(bytes.strip, value.split(b",")) if part.isdigit() and len(part) < 4000}
    if len(lengths) > 1:
        raise DownloadFailedError(f"The Content-Length {value.strip()[:40]!r} is not one number.")
    return lengths.pop() if lengths else None


class ResponseParser:
    """Takes the bytes of a connection, and calls `on_head` and `on_body`, which may raise to stop it."""

    def __init__(self, method: str) -> None:
        self.method = method
        self.head: Head | None = None
        self.started = False
        """Whether any byte of the reply has come."""
        self.size = 0
        """Bytes of the body so far."""
        self.keep_for = 0.0
        """Above zero once the response has ended and left its connection fit for another."""
        self._pending = bytearray()  # The start of a head.
        self._overhead = 0  # Bytes since the last of the body.
        self._chunk_left = 0
        self._between_chunks = b"\n"  # As if a chunk had come before the first.
        self._in_trailers = False

    def on_head(self, head: Head) -> None:
        pass

    def on_body(self, data: bytes) -> None:
        pass

    def feed(self, data: bytes) -> bool:
        """Returns whether the response is complete."""
        self._overhead += len(data)
        if self.head is None:
            data = self._read_head(data)
        if (head := self.head) is None:
            complete = False
        elif head.chunked:
            complete = self._read_chunks(head, data)
        elif head.length is None:
            self._deliver(data)
            complete = False
        else:
            missing = head.length - self.size
            self._deliver(data[:missing])
            if len(data) == missing:
                self.keep_for = head.keep_for
            return len(data) >= missing
        if self._overhead > MAX_HEAD:
            raise DownloadFailedError(f"The response has more than {MAX_HEAD} bytes of headers.")
        return complete

    def feed_end(self) -> None:
        """The connection has closed. Raises unless that is how this response ends."""
        if self.head is None and self._pending.endswith(b"\n") and Head(bytes(self._pending), self.method).is_redirect:
            self.feed(b"\n")  # Only the blank line is missing. Browsers follow such a redirect.
        if self.head is None:
            raise DownloadFailedError("The connection closed before a response came.")
        if not (self.ends_at_close or self._in_trailers or self.size == self.head.length):
            raise ResponseDataLossError(f"The connection closed after {self.size} bytes of a longer body.")

    @property
    def ends_at_close(self) -> bool:
        return self.head is not None and self.head.length is None and not self.head.chunked

    def _read_head(self, data: bytes) -> bytes:
        """Returns what follows the head."""
        pending = self._pending
        # Some servers end a body with a line break that its length leaves out.
        if not pending and not (data := data.lstrip(b"\r\n")):
            return b""
        self.started = True
        buffer: bytes | bytearray = data
        start, searched = 0, max(len(pending) - 2, 0)
        if pending:
            pending += data
            buffer = pending
        while blank := _BLANK_LINE.search(buffer, searched):
            head = Head(bytes(buffer[start : blank.start()]).lstrip(b"\r\n"), self.method)
            start = searched = blank.end()
            if not 100 <= head.status < 200:
                self.head, self._pending, self._overhead = head, bytearray(), 0
                self.on_head(head)
                return bytes(buffer[start:])
        if start or not pending:
            self._pending = pending = bytearray(buffer[start:].lstrip(b"\r\n"))
        if b"\n" in data and b"\n" in pending:
            # Another protocol's greeting fails now, and not at the timeout.
            _status_line(bytes(pending[:1024]).partition(b"\n")[0])
        return b""

    def _read_chunks(self, head: Head, data: bytes) -> bool:
        data, at = self._between_chunks + data, self._chunk_left
        pieces = [data[:at]]
        while not self._in_trailers and at < len(data) and (line := _CHUNK_START.match(data, at)):
            start = line.end()
            if size := int(line[1], 16):
                pieces.append(data[start : (at := start + size)])
            else:
                self._in_trailers, at = True, start - 1
        self._chunk_left, rest = max(at - len(data), 0), data[at:]
        self._deliver(b"".join(pieces))  # Before any error, since a request may accept part of a body.
        if self._in_trailers:
            if blank := _BLANK_LINE.search(rest):
                self.keep_for = head.keep_for if blank.end() == len(rest) else 0
                return True
            rest = rest[-2:]  # Trailers are dropped, but for what may begin the blank line.
        elif not _UNFINISHED_CHUNK_START.fullmatch(rest):
            raise ResponseDataLossError(f"A chunk is malformed, after {self.size} bytes of the body.")
        self._between_chunks = rest
        return False

    def _deliver(self, data: bytes) -> None:
        if data:
            self.size += len(data)
            self._overhead = 0
            self.on_body(data)

"""Reads proxies as people and vendors write them. No error repeats the text, which may hold a password."""

import re
from base64 import b64encode
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from foxmw.config.values import parse_host
from foxmw.urls import bracketed

_PORTS = {"http": 80, "https": 443, "socks5": 1080}
_SCHEME = re.compile(r"(?:(\w+)://)?(.*)", re.DOTALL)
_HOST = r"(?P<host>\[[0-9A-Fa-f:.]+\]|[\w.-]+)"
_URL = re.compile(rf"(?:(?P<user>[^:]*)(?::(?P<password>.*))?@)?{_HOST}(?::(?P<port>[0-9]+))?/?")
# Vendors export columns, which a spreadsheet saves with its own separator.
_COLUMNS = re.compile(
    rf"{_HOST}(?P<gap>[:,;\t])(?P<port>[0-9]+)(?:(?P=gap)(?P<user>.*?)(?P=gap)(?P<password>.*)|(?P=gap)*)"
)
_LOGIN_FIRST = re.compile(rf"(?P<user>[^:@]+):(?P<password>.+):(?=[^:]*\.){_HOST}:(?P<port>[0-9]+)")
_LOGIN_LAST = re.compile(rf"(?=[^:]*\.){_HOST}:(?P<port>[0-9]+)@(?P<user>[^:@]+):(?P<password>.+)")
_COMMENT = re.compile(r"(?:^|\s)#.*")
_EXPECTED = "expected a proxy such as http://user:password@host:port, host:port or host:port:user:password"


@dataclass(frozen=True, slots=True)
class ProxyAddress:
    url: str
    """With no user or password."""
    authorization: bytes | None = field(repr=False)

    def __str__(self) -> str:
        return self.url.replace("://", "://***@") if self.authorization else self.url


def parse_proxy(text: object) -> ProxyAddress:
    if isinstance(text, ProxyAddress):
        return text
    if not isinstance(text, str) or len(text) > 4096:
        raise ValueError(_EXPECTED)
    parts = _SCHEME.fullmatch(text.strip())
    assert parts
    scheme = (parts[1] or "http").lower().replace("socks5h", "socks5")
    if scheme not in _PORTS:
        raise ValueError("expected a proxy whose scheme is http, https or socks5")
    url, columns = _URL.fullmatch(parts[2]), _COLUMNS.fullmatch(parts[2])
    if url and columns and url["user"] and url["port"]:
        raise ValueError("this proxy can be read in two ways. Write it as a URL, with any @ or : in its login escaped")
    found = columns or url or _LOGIN_FIRST.fullmatch(parts[2]) or _LOGIN_LAST.fullmatch(parts[2])
    if not found or not (found["port"] or parts[1]) or re.search(r"\s|://", found["password"] or ""):
        raise ValueError(_EXPECTED)
    if not 0 < (port := int(found["port"] or _PORTS[scheme])) < 65536:
        raise ValueError("expected a proxy whose port is from 1 to 65535")
    host, login = parse_host(found["host"]), f"{found['user']}:{found['password'] or ''}"
    login = unquote(login) if found is url else login
    if scheme == "socks5" and not login.isascii():
        raise ValueError("expected a SOCKS5 user and password in ASCII")
    authorization = b"Basic " + b64encode(login.encode()) if found["user"] else None
    return ProxyAddress(f"{scheme}://{bracketed(host)}:{port}", authorization)


def read_proxies(file: Path) -> list[ProxyAddress]:
    """One a line. Raises ValueError, which names the line."""
    try:
        lines = file.read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeError:
        raise ValueError(f"{file} is not UTF-8 text. Save it as UTF-8") from None
    found = []
    for number, line in enumerate(lines, 1):
        text = _COMMENT.sub("", line).strip()
        text = text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text
        try:
            found += [parse_proxy(text)] if text.strip(",;") else []
        except ValueError as error:
            raise ValueError(f"{file}:{number}: {error}") from None
    if not found:
        raise ValueError(f"{file} lists no proxy")
    return found

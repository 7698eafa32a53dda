"""What a URL means: its origin, which page it names, and how it may be shown."""

import fnmatch
import re
import sys
from base64 import b64encode
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar
from urllib.parse import quote, unquote, unquote_plus, unquote_to_bytes

import ada_url
from scrapy import Request
from xxhash import xxh3_128_digest

if TYPE_CHECKING:
    from tldextract import TLDExtract

T = TypeVar("T")
Address = IPv4Address | IPv6Address

WEB_SCHEMES = frozenset({"http", "https"})
# Names that suggest a credential. A redirect to another site drops such headers, so a false match has a cost.
SECRET_NAME = re.compile(
    r"auth(?!or(?!i[sz]))|token|secret|passw|pwd|credential|session|signature|csrf|xsrf|jwt|bearer|cookie|api.?key|"
    r"(?:^|[-_])(?:key|sig|sid|pass|otp)(?:$|[-_])|key$",
    re.IGNORECASE,
)
# Further names that are hidden in a URL, where a false match only costs a detail in the log. Words are joined by "_".
_SECRET_PARAMETER = re.compile(
    r"pass_?(?:code|phrase)|hmac|sess_?id|assertion|saml|verifier|access_?(?:key|id)|"
    r"(?:^|_)(?:app_?id|key_?id|pw|psw|pin|totp|sas|sign|ticket|hdnts|hdnea)(?:$|_)|"
    r"(?:^|access|activation|confirm|confirmation|device|invite|login|mfa|oob|reset|security|sms|verification)_?code_?$"
)
_DEFAULT_PORTS = {"http": 80, "https": 443, "ftp": 21}
_PREFIX = re.compile(r"(?:[A-Za-z][A-Za-z0-9+.-]*:(?://[^/?#]*)?)?")
_HOST_AND_PORT = re.compile(r"(.*?)(?::(?:0*([0-9]{1,9}))?)?", re.DOTALL)
_ESCAPE = re.compile(r"%(?:[0-9A-Fa-f]{2})?")
_UNRESERVED = re.compile(r"[A-Za-z0-9._~-]")
_PLAIN_QUERY = re.compile(r"[A-Za-z0-9._~&=-]*").fullmatch
_PATH_PARAMETER = re.compile(r";([^;/=]*)=[^;/]*")
_USERINFO = re.compile(r"(?<=//)[^/?#]*@")
_PARAMETER_OR_SEGMENT = re.compile(r"(?<=[?&#;])[^&#;]+|(?<=/)[^/?&#;]+")
_REPEATED_ESCAPE = re.compile(r"%(?:25)*([0-9A-Fa-f]{2})")
_NESTED_NAME = re.compile(r"""(?<![\w\[\].-])([\w\[\].-]++)(?:=[^=]|["']\s*+:)""")  # name=value or "name": value
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]+")


class Origin(NamedTuple):
    scheme: str
    host: str
    """As `normalize_host` gives it; empty in URLs such as `data:`."""
    port: int
    text: str
    """`scheme://host`, with the port unless it is the default."""
    address: Address | None
    """Set when the host is an IP address, in any spelling."""

    @property
    def authority(self) -> str:
        """As in a Host header."""
        return self.text.partition("://")[2]


def split(url: str) -> tuple[Origin, str]:
    """A URL's origin, and all that follows it."""
    prefix = _PREFIX.match(url)
    assert prefix
    return _parse_origin(prefix[0]), url[prefix.end() :]


def origin_of(url: str) -> Origin:
    return split(url)[0]


def userinfo_of(url: str) -> str:
    """The `user:password` as written, or "". Unlike urlsplit, it never raises."""
    prefix = url.removesuffix(split(url)[1])
    return prefix.partition("://")[2].rpartition("@")[0]


def basic_auth(userinfo: str) -> bytes:
    """The header value for the `user:password` of a URL."""
    user, _, password = userinfo.partition(":")
    return b"Basic " + b64encode(unquote_to_bytes(f"{user}:{password}"))


def bracketed(host: str) -> str:
    """A host as a URL has it, where an IPv6 address is in brackets."""
    return f"[{host}]" if ":" in host else host


@lru_cache(maxsize=8192)
def _parse_origin(prefix: str) -> Origin:
    scheme, _, authority = prefix.partition(":")
    scheme = sys.intern(scheme.lower())
    parts = _HOST_AND_PORT.fullmatch(authority[2:].rpartition("@")[2])
    assert parts
    host, default_port = normalize_host(parts[1]), _DEFAULT_PORTS.get(scheme, 0)
    port = int(parts[2] or default_port)
    text = f"{scheme}://{bracketed(host)}"
    return Origin(scheme, host, port, text if port == default_port else f"{text}:{port}", _address(host))


def normalize_host(host: str) -> str:
    """Lower case, ASCII, no trailing dot or brackets, and an address in its one usual spelling."""
    host = host.strip("[]")
    # A host that browsers reject stays as it is, and its download fails.
    with suppress(ValueError):
        if "\\" not in host:
            host = ada_url.URL(f"http://{bracketed(host)}/").hostname
    return host.strip("[]").lower().removesuffix(".")


def _address(host: str) -> Address | None:
    if ":" in host or host[-1:].isdigit():
        with suppress(ValueError):
            return ip_address(host)
    return None


@lru_cache(maxsize=1024)
def wildcards(*patterns: str, flags: int = 0) -> Callable[[str], object]:
    """A test of whether one of the patterns matches a whole text. Only `*` is special, since URLs use `?` and `[`."""
    escaped = (re.sub(r"[?[]", r"[\g<0>]", pattern) for pattern in patterns)
    return re.compile("|".join(map(fnmatch.translate, escaped)), flags).match


def canonical(url: str, ignore_params: Collection[str] = ()) -> str:
    """One spelling for all URLs of a page. Only differences that cannot change the page are removed.

    `ignore_params` are names in the query or after a `;` in the path. They match in any case, and may hold `*`.
    """
    origin, rest = split(url.partition("#")[0])
    path, _, query = rest.partition("?")
    if "%" in path:
        path = _ESCAPE.sub(_normalize_escape, path)
    if not _PLAIN_QUERY(query):
        query = "&".join(map(_normalize_parameter, query.split("&")))
    if "/." in path and path[0] == "/" and origin.scheme in WEB_SCHEMES:
        with suppress(UnicodeError):  # A lone surrogate.
            path = ada_url.URL(f"http://host{path}").pathname
    if ignore_params:
        is_ignored = wildcards(*ignore_params, flags=re.IGNORECASE)
        query = "&".join(p for p in query.split("&") if not is_ignored(unquote_plus(_name(p))))
        if ";" in path and origin.scheme in WEB_SCHEMES:
            path = _PATH_PARAMETER.sub(lambda found: "" if is_ignored(unquote(found[1])) else found[0], path)
    if "&" in query:
        query = "&".join(sorted(filter(None, query.split("&")), key=_name))
    return f"{origin.text}{path or '/'}?{query}" if query else f"{origin.text}{path or '/'}"


def _name(parameter: str) -> str:
    return parameter.partition("=")[0]


def _normalize_parameter(parameter: str) -> str:
    """As servers decode a query, so `a+b` is `a%20b` and is not `a%2Bb`."""
    name, equals, value = parameter.replace("+", " ").encode(errors="surrogatepass").partition(b"=")
    return quote(unquote_to_bytes(name), safe="") + quote(equals + unquote_to_bytes(value), safe="=")


def _normalize_escape(escape: re.Match[str]) -> str:
    character = chr(int(escape[0][1:] or "25", 16))
    return character if _UNRESERVED.match(character) else f"%{ord(character):02X}"


def request_key(request: Request, ignore_params: frozenset[str] = frozenset(), url: str | None = None) -> bytes:
    """16 bytes for a method, canonical URL, body, cookie jar and download handler.

    Marks and JOBDIR store it, so a change here is a change of their formats.
    """
    meta, url = request.meta, url or request.url
    key = digest(url) if meta.get("verbatim_url") else url_key(url.partition("#")[0], ignore_params)
    jar, handler = meta.get("cookiejar"), meta.get("download_handler")
    if request.method == "GET" and not request.body and jar is None and handler is None:
        return key
    return xxh3_128_digest(key + repr((request.method, jar, handler)).encode() + request.body)


@lru_cache(maxsize=8192)
def url_key(url: str, ignore_params: frozenset[str]) -> bytes:
    """The key of a plain GET. It is cached, since a site repeats its menu on every page."""
    # Each user sees a page of their own.
    user = userinfo_of(url).partition(":")[0] if "@" in url else ""
    return digest((f"{user}@" if user else "") + canonical(url, ignore_params))


def digest(text: str) -> bytes:
    """16 bytes for any text, even one with a lone surrogate."""
    return xxh3_128_digest(text.encode(errors="surrogatepass"))


def redact(url: str) -> str:
    """The URL without its credentials, for logs, reports and errors."""
    return _PARAMETER_OR_SEGMENT.sub(_hide_secret, _USERINFO.sub("***@", url))


def _hide_secret(parameter: re.Match[str]) -> str:
    name, equals, value = parameter[0].partition("=")
    if _contains_secret(name):
        return "***"
    if equals and (is_secret_name(_decode(name).rpartition("?")[2]) or _contains_secret(value)):
        return f"{name}=***"
    return parameter[0]


def _contains_secret(text: str) -> bool:
    """Whether a URL, query or JSON object inside this text has a credential."""
    text = _decode(text)
    return bool(_USERINFO.search(text)) or any(map(is_secret_name, _NESTED_NAME.findall(text)))


def is_secret_name(name: str) -> bool:
    words = _WORD_BREAK.sub("_", name).lower()
    return bool(SECRET_NAME.search(name) or SECRET_NAME.search(words) or _SECRET_PARAMETER.search(words))


def _decode(text: str) -> str:
    """Undoes any number of rounds of percent-encoding in one pass."""
    return _REPEATED_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text)


@cache
def _suffix_list() -> "TLDExtract":
    from tldextract import TLDExtract  # Slow to import.

    # The bundled list only: nothing is downloaded, and nothing is cached on disk.
    return TLDExtract(cache_dir=None, suffix_list_urls=(), include_psl_private_domains=True)


@lru_cache(maxsize=8192)
def site_of(host: str) -> str:
    """The registrable domain of a normalized host; empty for a public suffix, and an address as it is."""
    if _address(host):
        return host
    suffix = _suffix_list().extract_str(host).suffix or host.rpartition(".")[2]
    label = host.removesuffix(suffix).rstrip(".").rpartition(".")[2]
    return f"{label}.{suffix}" if label else ""


class DomainMap(Generic[T]):
    """Values by domain. An entry covers its host and the subdomains, and the longest match wins."""

    def __init__(self, entries: Mapping[str, T]) -> None:
        self.entries = {normalize_host(domain): value for domain, value in entries.items()}

    def domain_for(self, host: str) -> str | None:
        while host and self.entries:
            if host in self.entries:
                return host
            host = host.partition(".")[2]
        return None

    def get(self, host: str, default: T) -> T:
        domain = self.domain_for(host)
        return default if domain is None else self.entries[domain]

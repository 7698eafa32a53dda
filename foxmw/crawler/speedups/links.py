"""Resolves and escapes links without parsing them, where Scrapy parses each one three times.

Most links are plain: they need no escaping, and begin with a host or a slash. The others are cached.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any
from urllib.parse import ParseResult, urljoin, urlparse

import scrapy.http.request
import scrapy.http.response.text
import scrapy.spiders.sitemap
import scrapy.utils.httpobj
import scrapy.utils.request
from w3lib.url import canonicalize_url, safe_url_string

from foxmw.crawler.speedups import share

TESTED = {
    "scrapy.http.response.text:TextResponse.urljoin": "a2a57e0b 05adf882",
    "scrapy.http.request:Request._set_url": "39975030",
}
CACHE_SIZE = 4096
LONGEST = 300
"""Longer links are not cached."""

_MARKS = "_.~%=,+:@&-"
_CHARACTER = f"[A-Za-z0-9{_MARKS}]"
_TAIL = f"[/?A-Za-z0-9{_MARKS}]++"
_ORIGIN = r"https?://[a-z0-9][a-z0-9.:-]{0,100}+"
# No segment of the path is empty or begins with a dot, and neither is the query or the fragment empty.
_PLAIN = re.compile(rf"({_ORIGIN})?(?:/(?![./]|%2[Ee]){_CHARACTER}*+)++(?:\?{_TAIL})?(?:#{_TAIL})?").fullmatch
# An encoding that keeps "x" keeps these characters.
_PLAIN_FRAGMENT = re.compile(r"[A-Za-z0-9_.:/-]+").fullmatch
# Such a link resolves alike from every page of a folder.
_HAS_PATH = re.compile(r"(?:https?://[A-Za-z0-9]|/?[A-Za-z0-9_.-]+(?:[/?#]|\Z))").match
WEB_ORIGIN = re.compile(r"https?://[^/]{1,300}/").match
"""Matches a URL up to the slash that follows its host."""
_PARTS = re.compile(r"(https?)://([a-z0-9.:-]+)(/[!$-:<->@-~]*)()(?:\?([!$-~]*))?(?:#([!-~]*))?").fullmatch
# No rule of escaping or normalizing changes a name in lower case or a dotted address, with a port that is no default.
_BYTE = "(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_HOST = rf"(?:(?:[a-z0-9]++(?:-[a-z0-9]++)*+\.)*+[a-z]++|(?:{_BYTE}\.){{3}}{_BYTE})"
_USUAL_ORIGIN = re.compile(rf"https?://{_HOST}(?::(?:[1-9]|[1-5][0-9])[0-9]{{3}})?")
_CANONICAL = re.compile(rf"{_USUAL_ORIGIN.pattern}(?:/(?![./])[A-Za-z0-9_.~-]*+)++").fullmatch
_FOLDER = re.compile(rf"({_ORIGIN})/(?:[^?#]*/)?").match


def apply(runtime: Any) -> None:
    share(runtime, scrapy.http.response.text, "urljoin", urljoin, join)
    share(runtime, scrapy.http.request, "safe_url_string", safe_url_string, make_safe)
    share(runtime, scrapy.utils.httpobj, "urlparse", urlparse, parse)
    share(runtime, scrapy.utils.request, "canonicalize_url", canonicalize_url, canonicalize)
    if hasattr(scrapy.spiders.sitemap, "urljoin"):
        share(runtime, scrapy.spiders.sitemap, "urljoin", urljoin, join)
    for cached in (_join, _make_safe, _absolute, _resolve, _parents, _is_safe):
        runtime.at_close.callback(cached.cache_clear)


def join(base: str, link: str) -> str:
    """Exactly `urljoin`."""
    if type(link) is not str:
        return urljoin(base, link)
    origin, folder = _parents(base)
    if origin and (plain := _PLAIN(link)):
        return link if plain[1] else origin + link
    return _cached(_join, link, folder if _HAS_PATH(link) else base)


def make_safe(url: str, encoding: str) -> str:
    """Exactly `safe_url_string`."""
    if (plain := _PLAIN(url)) and plain[1] and _is_safe(plain[1], encoding):
        return url
    return _cached(_make_safe, url, encoding)


def absolute(base: str, link: str, encoding: str) -> str:
    """Exactly `safe_url_string(urljoin(base, link))`."""
    origin, folder = _parents(base)
    if origin and (plain := _PLAIN(link)) and _is_safe(plain[1] or origin, encoding):
        return link if plain[1] else origin + link
    return _cached(_absolute, link, (folder if _HAS_PATH(link) else base, encoding))


def parse(url: str) -> ParseResult:
    """Exactly `urlparse`."""
    if type(url) is str and (parts := _PARTS(url)):
        return ParseResult._make(parts.groups(""))
    return urlparse(url)


def canonicalize(url: str, **options: Any) -> str:
    """Exactly `canonicalize_url`."""
    return url if _CANONICAL(url) else canonicalize_url(url, **options)


def resolver(base: str, page: str, encoding: str) -> Callable[[str], str]:
    """Gives what a link extractor makes of each link of a page: `urljoin(page, safe(urljoin(base, link)))`."""
    (origin, folder), (page_origin, page_folder) = _parents(base), _parents(page)
    is_usual = origin and page_origin and _is_safe(origin, encoding)
    here = (base, page, encoding)
    nearby = (folder, page_folder, encoding) if is_usual else here

    def resolve(link: str) -> str:
        if is_usual and (plain := _PLAIN(link)):
            if not plain[1]:
                return origin + link
            if _is_safe(plain[1], encoding):
                return link
        return _cached(_resolve, link, nearby if _HAS_PATH(link) else here)

    return resolve


def _cached(function: Any, link: str, argument: Any) -> str:
    """Links that differ only in their fragments share one entry, under the fragment "x"."""
    result: str
    page, _, fragment = link.partition("#")
    if len(link) > LONGEST:
        result = function.__wrapped__(link, argument)
    elif fragment and _PLAIN_FRAGMENT(fragment) and (result := function(page + "#x", argument)).endswith("#x"):
        result = result[:-1] + fragment
    else:
        result = function(link, argument)
    return result


_make_safe = lru_cache(CACHE_SIZE)(safe_url_string)


@lru_cache(CACHE_SIZE)
def _join(link: str, base: str) -> str:
    return urljoin(base, link)


@lru_cache(CACHE_SIZE)
def _absolute(link: str, place: tuple[str, str]) -> str:
    base, encoding = place
    return make_safe(join(base, link), encoding)


@lru_cache(CACHE_SIZE)
def _resolve(link: str, place: tuple[str, str, str]) -> str:
    base, page, encoding = place
    return join(page, make_safe(join(base, link), encoding))


@lru_cache(16)
def _parents(url: str) -> tuple[str, str]:
    """The origin and the folder of a usual URL. Any other has no origin, and is its own folder."""
    folder = _FOLDER(url)
    return (folder[1], folder[0]) if folder else ("", url)


@lru_cache(1024)
def _is_safe(origin: str, encoding: str) -> bool:
    """Whether w3lib leaves this origin and the characters of a plain link as they are."""
    if origin != "http://a" and _USUAL_ORIGIN.fullmatch(origin):
        return _is_safe("http://a", encoding)
    sample = f"{origin}/aZ0{_MARKS}?/?aZ0{_MARKS}#/?aZ0{_MARKS}"
    try:
        return safe_url_string(sample, encoding) == sample
    except ValueError:
        return False

"""Remembers how links resolve. A site repeats its links, and Scrapy parses each one three times.

A request does not know its crawler, so the caches serve the whole process until its last crawl closes.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any
from urllib.parse import urljoin

import scrapy.http.request
import scrapy.http.response.text
from scrapy.exceptions import NotConfigured
from w3lib.url import safe_url_string

TESTED = {
    "scrapy.http.response.text:TextResponse.urljoin": "a2a57e0b 05adf882",
    "scrapy.http.request:Request._set_url": "39975030",
}
CACHE_SIZE = 4096
LONGEST = 300
# Neither function changes a fragment of these characters.
_PLAIN_FRAGMENT = re.compile(r"[A-Za-z0-9_.:/-]+").fullmatch
# Such a link resolves alike from every page of a folder.
_HAS_PATH = re.compile(r"(?:https?://[A-Za-z0-9]|/?[A-Za-z0-9_.-]+(?:[/?#]|\Z))").match
_FOLDER = re.compile(r"https?://[^/?#]+/(?:[^?#]*/)?").match

_make_safe = lru_cache(CACHE_SIZE)(safe_url_string)
_users: set[object] = set()


def apply(runtime: Any) -> None:
    responses, requests = vars(scrapy.http.response.text), vars(scrapy.http.request)
    if not _users and (responses.get("urljoin"), requests.get("safe_url_string")) != (urljoin, safe_url_string):
        raise NotConfigured("something else has replaced urljoin or safe_url_string")

    def undo() -> None:
        _users.discard(runtime)
        if not _users:
            responses["urljoin"], requests["safe_url_string"] = urljoin, safe_url_string
            for cached in (_make_safe, _join_from, _folder):
                cached.cache_clear()

    _users.add(runtime)
    responses["urljoin"], requests["safe_url_string"] = join, make_safe
    runtime.at_close.callback(undo)


def join(base: str, link: str) -> str:
    """Exactly `urljoin`."""
    if type(link) is not str or len(link) > LONGEST:
        return urljoin(base, link)
    return _sharing_fragments(_join_from, link, _folder(base) if _HAS_PATH(link) else base)


def make_safe(url: str, encoding: str) -> str:
    """Exactly `safe_url_string`."""
    if len(url) > LONGEST:
        return safe_url_string(url, encoding)
    return _sharing_fragments(_make_safe, url, encoding)


def _sharing_fragments(cached: Callable[[str, str], str], url: str, argument: str) -> str:
    """Links that differ only in their fragments share one entry, under the fragment "x"."""
    page, _, fragment = url.partition("#")
    if fragment and _PLAIN_FRAGMENT(fragment) and (result := cached(page + "#x", argument)).endswith("#x"):
        return result[:-1] + fragment
    return cached(url, argument)


@lru_cache(CACHE_SIZE)
def _join_from(link: str, base: str) -> str:
    return urljoin(base, link)


@lru_cache(16)
def _folder(base: str) -> str:
    folder = _FOLDER(base)
    return folder[0] if folder else base

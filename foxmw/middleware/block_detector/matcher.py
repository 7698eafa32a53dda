"""Finds the pattern that a response matches. An ordinary page costs one quick scan, and never leaves this file."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from ahocorasick_rs import AhoCorasick
from scrapy.http import Response

from foxmw.middleware.block_detector.page import MAX_BODY, Page, phrase_finder
from foxmw.middleware.block_detector.signature import Signature, built_in, vocabulary

ORDINARY_STATUSES = frozenset({200, 201, 204, 206, 404, 410})
"""With these, the built-in patterns parse a page only if a scan of its source finds one of their phrases."""
SCAN = 12 * 1024
"""Bytes. Of a larger page, the scan reads the opening and the title, or both ends if the title says nothing."""
PLAIN_SCAN = 4 * 1024
"""The same for a page with no inline script or style, whose size therefore comes from content."""
OPENING = 256
TITLE_WITHIN = 64 * 1024

_HTML_START = re.compile(
    rb"""(?:\xef\xbb\xbf)? \s{0,4096}+
    (?: <(?!\?xml)                                        # a tag,
      | <\?xml[^>]{0,100}>\s{0,100}<(?:!doctype\ h|html)  # XHTML,
      | (?:\w[^{\0]{0,200}+)?\Z                           # or a sentence at most
    )""",
    re.VERBOSE | re.IGNORECASE,
)
_TITLE = re.compile(rb"<(?i:title)[^<>]{0,200}>([^<]{0,300})")
_EMPTY_OR_HOST_NAME = re.compile(rb"\s*+(?:[\w-]++\.[\w.-]++)?\s*+")
_ONLY_TAGS = re.compile(rb"(?:\s*+<[^>]*+>){0,16}+\s*+")


class Matcher:
    """The user's patterns, then the built-in ones. Those that only flag come last, so they hide no block."""

    def __init__(self, patterns: Sequence[Signature], disable: Sequence[str]) -> None:
        own = [each for each in patterns if each.has_condition]
        actions = {each.name: each.action for each in patterns if not each.has_condition}
        chosen = [
            replace(each, action=actions[each.name], passive=False) if each.name in actions else each
            for each in built_in()
            if each.name not in disable
        ]
        self._own, self._all = _by_status(own), _by_status(own + chosen)
        self._clues, self._vocabulary = _clues(), vocabulary()

    def match(self, response: Response, body: bytes | None) -> Signature | None:
        """`body` is None if the response does not hold it."""
        status = response.status
        html = body is not None and _HTML_START.match(body) is not None
        ordinary = status in ORDINARY_STATUSES and not (html and self._has_clue(body or b""))
        signatures = self._own(status) if ordinary else self._all(status)
        if not signatures:
            return None
        page = Page(response, body, html, self._vocabulary)
        return next((signature for signature in signatures if signature.matches(page)), None)

    def _has_clue(self, body: bytes) -> bool:
        if len(body) > MAX_BODY:
            return False
        scan = SCAN if body.find(b"{", 0, SCAN) >= 0 else PLAIN_SCAN
        if len(body) > scan:
            title = _TITLE.search(body, 0, TITLE_WITHIN)
            telling = title and not _EMPTY_OR_HOST_NAME.fullmatch(title[1])
            body = body[:OPENING] + title[1] if title and telling else body[: scan // 2] + body[-scan // 2 :]
        elif _ONLY_TAGS.fullmatch(body):
            return True
        return bool(self._clues.find_matches_as_indexes(body.decode("utf-8", "replace").lower()))


def _by_status(signatures: list[Signature]) -> Callable[[int], list[Signature]]:
    ordered = sorted(signatures, key=lambda each: each.action == "flag")
    return cache(lambda status: [each for each in ordered if each.applies_to(status)])


@cache
def _clues() -> AhoCorasick:
    possible = [each for each in built_in() if any(map(each.applies_to, ORDINARY_STATUSES))]
    return phrase_finder(phrase for each in possible for phrase in each.clues)

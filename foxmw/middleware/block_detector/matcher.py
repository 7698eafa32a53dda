"""Finds the pattern that a response matches, at almost no cost for an ordinary page."""

import re
from collections.abc import Callable
from functools import cache

from scrapy.http import Response

from foxmw.config.schema import BlockDetectorOptions, BlockPattern
from foxmw.errors import ConfigError
from foxmw.middleware.block_detector.page import MAX_BODY, Page, looks_like_html
from foxmw.middleware.block_detector.phrases import Phrases
from foxmw.middleware.block_detector.signature import Signature, built_in

ORDINARY_STATUSES = frozenset({200, 201, 204, 206, 404, 410})
"""With these, the built-in patterns read a page only if a glance finds a clue."""
GLANCE = 12 * 1024
"""Bytes. A glance at a larger page takes in its opening and its title, else its two ends."""
PLAIN_GLANCE = 4 * 1024
"""The same for a page with no script or style inside it, whose bulk is therefore content."""
OPENING = 256
TITLE_WITHIN = 64 * 1024

_TITLE = re.compile(rb"<(?i:title)[^<>]{0,200}>([^<]{0,300})")
_EMPTY_OR_HOST_NAME = re.compile(rb"\s*+(?:[\w-]++\.[\w.-]++)?\s*+")
_ONLY_TAGS = re.compile(rb"(?:\s*+<[^>]*+>){0,16}+\s*+")


class Matcher:
    """The user's patterns, then the built-in ones. Those that only flag come last, so they hide no block."""

    def __init__(self, options: BlockDetectorOptions) -> None:
        own = [Signature(**dict(pattern)) for pattern in options.patterns if _has_condition(pattern)]
        self._own, self._all = _by_status(own), _by_status(own + _chosen_built_ins(options))
        self._clues, self._phrases = _clues(), _phrases()

    def match(self, response: Response, body: bytes | None) -> Signature | None:
        """`body` is None if the response does not hold it."""
        status = response.status
        ordinary = status in ORDINARY_STATUSES and (body is None or not self._has_clue(body))
        signatures = self._own(status) if ordinary else self._all(status)
        if not signatures:
            return None
        page = Page(response, body, self._phrases)
        return next((signature for signature in signatures if signature.matches(page)), None)

    def _has_clue(self, body: bytes) -> bool:
        if len(body) > MAX_BODY or not looks_like_html(body):
            return False
        glance = GLANCE if body.find(b"{", 0, GLANCE) >= 0 else PLAIN_GLANCE
        if len(body) > glance:
            title = _TITLE.search(body, 0, TITLE_WITHIN)
            telling = title and not _EMPTY_OR_HOST_NAME.fullmatch(title[1])
            body = body[:OPENING] + title[1] if title and telling else body[: glance // 2] + body[-glance // 2 :]
        elif _ONLY_TAGS.fullmatch(body):
            return True
        return bool(self._clues.within(body.decode("utf-8", "replace").lower()))


def _by_status(signatures: list[Signature]) -> Callable[[int], list[Signature]]:
    ordered = sorted(signatures, key=lambda each: each.action == "flag")
    return cache(lambda status: [each for each in ordered if each.applies_to(status)])


@cache
def _clues() -> Phrases:
    possible = [each for each in built_in() if any(map(each.applies_to, ORDINARY_STATUSES))]
    return Phrases(phrase for each in possible for phrase in each.clues)


@cache
def _phrases() -> Phrases:
    return Phrases(phrase for each in built_in() for phrase in each.phrases)


def _chosen_built_ins(options: BlockDetectorOptions) -> list[Signature]:
    names = dict.fromkeys(each.name for each in built_in())
    for name in options.disable:
        if name not in names:
            raise ConfigError(f"block_detector.disable: {name!r} is none of: {', '.join(names)}")
    actions = {each.name: each.action for each in options.patterns if not _has_condition(each)}
    for name in actions:
        if name not in names:
            raise ConfigError(
                f"block_detector.patterns: {name!r} would match every page. "
                "Give it a status, body_contains, headers, min_size or max_size."
            )
    return [
        each.model_copy(update={"action": actions[each.name], "passive": False}) if each.name in actions else each
        for each in built_in()
        if each.name not in options.disable
    ]


def _has_condition(pattern: BlockPattern) -> bool:
    conditions = pattern.status, pattern.body_contains, pattern.headers, pattern.min_size
    return any(conditions) or pattern.max_size is not None

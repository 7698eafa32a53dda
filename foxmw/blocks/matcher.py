"""Finds the pattern that a response matches, at almost no cost for an ordinary page."""

import re
from functools import cache

from scrapy.http import Response

from foxmw.blocks.page import HTML_START, MAX_BODY, Page
from foxmw.blocks.phrases import Phrases
from foxmw.blocks.signature import Signature, built_in
from foxmw.config.schema import BlockDetectorOptions, BlockPattern
from foxmw.errors import ConfigError

ORDINARY_STATUSES = frozenset({200, 404, 410})
TINY = 256
"""Bytes. A page this small may be an empty one."""
SMALL = 12 * 1024
"""Bytes. A larger page of an ordinary status is judged by its title first."""
TITLE_WITHIN = 64 * 1024

_TITLE = re.compile(rb"<(?i:title)[^<>]{0,200}>([^<]{0,300})")


class Matcher:
    """The user's patterns, then the built-in ones. Those that only flag come last, so they hide no block."""

    def __init__(self, options: BlockDetectorOptions) -> None:
        own = [Signature(**dict(pattern)) for pattern in options.patterns if _has_condition(pattern)]
        self._own = sorted(own, key=_only_flags)
        self._all = sorted(own + _chosen_built_ins(options), key=_only_flags)
        self._clues, self._phrases = _clues(), _phrases()

    def match(self, response: Response, body: bytes | None) -> Signature | None:
        """`body` is None if the response does not hold it."""
        ordinary = response.status in ORDINARY_STATUSES and not (body is not None and self._has_clue(body))
        signatures = self._own if ordinary else self._all
        if not signatures:
            return None
        page = Page(response, body, self._phrases)
        return next((signature for signature in signatures if signature.matches(page)), None)

    def _has_clue(self, body: bytes) -> bool:
        if len(body) > MAX_BODY or (body and not HTML_START.match(body)):
            return False
        if len(body) <= TINY:
            return True
        if len(body) > SMALL and (title := _TITLE.search(body, 0, TITLE_WITHIN)) and title[1].strip():
            body = title[1]
        return bool(self._clues.within(body.decode("utf-8", "replace").lower()))


@cache
def _clues() -> Phrases:
    possible = [each for each in built_in() if not each.status or ORDINARY_STATUSES & set(each.status)]
    return Phrases(phrase for each in possible for phrase in each.clues | each.heading)


@cache
def _phrases() -> Phrases:
    return Phrases(
        phrase for each in built_in() for phrase in each.text | each.also | each.unless | each.markup
    )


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
        each.model_copy(update={"action": actions[each.name], "passive": False})
        if each.name in actions
        else each
        for each in built_in()
        if each.name not in options.disable
    ]


def _has_condition(pattern: BlockPattern) -> bool:
    texts = pattern.body_contains and all(pattern.body_contains)
    return bool(
        pattern.status or texts or pattern.headers or pattern.min_size or pattern.max_size is not None
    )


def _only_flags(signature: Signature) -> bool:
    return signature.action == "flag"

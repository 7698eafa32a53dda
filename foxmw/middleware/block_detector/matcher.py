"""Finds the pattern that a response matches."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from scrapy.http import Response

from foxmw.middleware.block_detector.page import Page
from foxmw.middleware.block_detector.signature import Signature, built_in, vocabulary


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

    def match(self, response: Response, body: bytes | None, *, is_html: bool, is_suspect: bool) -> Signature | None:
        """`body` is None if the response does not hold it. The built-in patterns are tried only on a suspect."""
        if not (signatures := (self._all if is_suspect else self._own)(response.status)):
            return None
        page = Page(response, body, is_html, vocabulary())
        return next((signature for signature in signatures if signature.matches(page)), None)


def _by_status(signatures: list[Signature]) -> Callable[[int], list[Signature]]:
    ordered = sorted(signatures, key=lambda each: each.action == "flag")
    return cache(lambda status: [each for each in ordered if each.applies_to(status)])

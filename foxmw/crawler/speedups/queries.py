"""Runs `//a[@rel]` as `/descendant::a[@rel]`, for which libxml2 does not first list every node of the page.

The two differ only if a condition involves a position, so only conditions on attributes are rewritten.
"""

import re
from functools import lru_cache
from typing import Any

import parsel.selector
from parsel.selector import _get_xpath_evaluator as _stock

from foxmw.crawler.speedups import share

TESTED = {"parsel.selector:_get_xpath_evaluator": "5415ccf8"}

_NAME = r"[A-Za-z_][A-Za-z0-9_-]*+"
_TEXT = r"""(?:"[^"]*+"|'[^']*+')"""
_TEST = rf"(?:@{_NAME}(?: *= *{_TEXT})?|not\(@{_NAME}\)|(?:contains|starts-with)\(@{_NAME}, *{_TEXT}\))"
_SEARCH = re.compile(rf"\A(\.?/)/(?=(?:{_NAME}|\*)(?:\[{_TEST}(?: +(?:and|or) +{_TEST})*+\])++(?:/|\Z))")


def apply(runtime: Any) -> None:
    share(runtime, parsel.selector, "_get_xpath_evaluator", _stock, _evaluator)


def _evaluator(query: str, namespaces: dict[str, str], smart_strings: bool) -> Any:
    return _stock(_rewrite(query) if type(query) is str else query, namespaces, smart_strings)


@lru_cache(512)
def _rewrite(query: str) -> str:
    return _SEARCH.sub(r"\1descendant::", query)

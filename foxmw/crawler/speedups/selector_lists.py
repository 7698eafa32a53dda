"""Wraps each result of a query in its selector directly, where two constructors check it for every kind of input."""

from time import monotonic_ns
from typing import Any

import parsel
from lxml import etree
from scrapy.selector import Selector

from foxmw.crawler.speedups import TRACKING, live_objects, share

TESTED = {
    "parsel:Selector.__init__": "4af6be8c",
    "parsel:Selector.xpath": "9f25c704",
    "scrapy:Selector.__init__": "149a8842",
    **TRACKING,
}

_stock = parsel.Selector.xpath
_live_selectors = live_objects(Selector)


def apply(runtime: Any) -> None:
    share(runtime, parsel.Selector, "xpath", _stock, _xpath)


def _xpath(self: Any, query: str, namespaces: Any = None, **variables: Any) -> Any:
    if type(self) is not Selector or not isinstance(self.root, etree._Element) or self.type not in ("html", "xml"):
        return _stock(self, query, namespaces, **variables)
    try:
        evaluate = parsel.selector._get_xpath_evaluator(
            query, {**self.namespaces, **dict(namespaces or {})}, self._lxml_smart_strings
        )
        found = evaluate(self.root, **variables)
    except etree.XPathError:
        return _stock(self, query, namespaces, **variables)  # For its message.
    selectors, inherited, now = self.selectorlist_cls(), self._default_namespaces | self.namespaces, monotonic_ns()
    for root in found if isinstance(found, list) else [found]:
        selector = object.__new__(Selector)
        _live_selectors[selector] = now
        selector.root = root
        selector.type = self.type
        selector.namespaces = inherited.copy()
        selector._expr = query
        selector._huge_tree = True
        selector._text = selector._response = None
        selectors.append(selector)
    return selectors

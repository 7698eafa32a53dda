"""Gives the text that a selector found at once, where parsel first fails to serialize it as an element."""

from typing import Any

import parsel

from foxmw.crawler.speedups import share

TESTED = {"parsel:Selector.get": "b67b08c1"}

_stock = parsel.Selector.get


def apply(runtime: Any) -> None:
    share(runtime, parsel.Selector, "get", _stock, _get)


def _get(self: parsel.Selector) -> Any:
    return self.root if type(self.root) is str else _stock(self)

"""Parses a page once, where Scrapy parses it again for each ItemLoader that is given the response.

Those trees are separate, and a project may change one of them. But a loader's own queries give out only text. So they
run on a spare tree, which goes to whoever first asks for a selector: the response, or one of its loaders.
"""

import weakref
from collections.abc import Callable
from typing import Any

import itemloaders
from scrapy import Selector
from scrapy.http import HtmlResponse, TextResponse
from scrapy.loader import ItemLoader

from foxmw.crawler.speedups import selector_lists, share

TESTED = {
    "itemloaders:ItemLoader._get_cssvalues": "268a468e",
    "itemloaders:ItemLoader._get_xpathvalues": "bc09a924",
    "scrapy.http.response.text:TextResponse.selector": "4279d2aa",
    "scrapy.loader:ItemLoader.__init__": "7eedff4d",
    **selector_lists.TESTED,
}

_STOCK = {**vars(TextResponse), **vars(itemloaders.ItemLoader), **vars(ItemLoader)}
_spares: weakref.WeakKeyDictionary[TextResponse, Selector] = weakref.WeakKeyDictionary()


def apply(runtime: Any) -> None:
    share(runtime, TextResponse, "selector", _STOCK["selector"], _response_selector)
    for name, reader in _READERS.items():
        share(runtime, itemloaders.ItemLoader, name, _STOCK[name], reader)
    share(runtime, ItemLoader, "__init__", _STOCK["__init__"], _start_loader)


def _start_loader(
    self: ItemLoader, item: Any = None, selector: Any = None, response: Any = None, parent: Any = None, **context: Any
) -> None:
    if selector is None and type(response) is HtmlResponse and self.default_selector_class is Selector:
        selector = Selector.__new__(Selector)
        selector._response, selector.__class__ = response, _Unparsed
    _STOCK["__init__"](self, item, selector, response, parent, **context)


class _Unparsed(Selector):
    """A loader's selector until its first use, at which it gets a tree of its own and becomes a plain Selector."""

    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        return getattr(_complete(self), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_complete(self), name, value)


def _complete(selector: _Unparsed) -> Selector:
    parsed = _spare_of(response := _response_of(selector))
    del _spares[response]
    object.__setattr__(selector, "__class__", Selector)
    for name in "root", "type", "namespaces", "_expr", "_huge_tree", "_text":
        setattr(selector, name, getattr(parsed, name))
    return selector


def _response_of(selector: _Unparsed) -> Any:
    return object.__getattribute__(selector, "_response")


def _spare_of(response: TextResponse) -> Selector:
    if (spare := _spares.get(response)) is None:
        spare = _spares[response] = Selector(response)
        spare._response = weakref.ref(response)
    return spare


def _on_spare(read: Callable[..., list[str]]) -> Callable[..., list[str]]:
    def read_spare(self: ItemLoader, *args: Any, **kwargs: Any) -> list[str]:
        if type(own := self.selector) is not _Unparsed:
            return read(self, *args, **kwargs)
        self.selector = _spare_of(_response_of(own))
        try:
            return read(self, *args, **kwargs)
        finally:
            self.selector = own

    return read_spare


_READERS = {name: _on_spare(_STOCK[name]) for name in ("_get_cssvalues", "_get_xpathvalues")}


def _selector_of(self: TextResponse) -> Any:
    if self._cached_selector is None:
        self._cached_selector = _spares.pop(self, None)
    return _STOCK["selector"].fget(self)


_response_selector = property(_selector_of)

"""Gives LinkExtractor's links sooner: lxml picks the tags, and a page that many links lead to is judged once."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any
from urllib.parse import urljoin

from lxml import etree
from lxml.html import HtmlElement
from scrapy.link import Link
from scrapy.linkextractors import _matches, lxmlhtml
from scrapy.linkextractors.lxmlhtml import LxmlLinkExtractor, LxmlParserLinkExtractor
from scrapy.utils.misc import rel_has_nofollow
from w3lib.html import HTML5_WHITESPACE
from w3lib.url import safe_url_string

from foxmw.crawler.speedups import share
from foxmw.crawler.speedups.links import CACHE_SIZE, LONGEST, join, make_safe, resolver

TESTED = {
    "scrapy.linkextractors.lxmlhtml:LxmlLinkExtractor": "be64a1bd ecdf8637 90b09d20",
    "scrapy.linkextractors.lxmlhtml:LxmlParserLinkExtractor": "fc6b7e50 4d3170a5",
    "scrapy.linkextractors.lxmlhtml:_name_matches": "39fde234",
    "scrapy.linkextractors:_matches": "e02ad85f",
}

_stock_extract, _stock_process = LxmlParserLinkExtractor._extract_links, LxmlLinkExtractor._process_links
_stock_allows: Callable[..., bool] = LxmlLinkExtractor._link_allowed


def apply(runtime: Any) -> None:
    share(runtime, LxmlParserLinkExtractor, "_extract_links", _stock_extract, _extract)
    share(runtime, LxmlLinkExtractor, "_process_links", _stock_process, _process)
    # For the extractors that are left to Scrapy's own code.
    share(runtime, lxmlhtml, "urljoin", urljoin, join)
    share(runtime, lxmlhtml, "safe_url_string", safe_url_string, make_safe)
    runtime.at_close.callback(_allows.cache_clear)


def _extract(
    self: LxmlParserLinkExtractor, selector: Any, response_url: str, response_encoding: str, base_url: str
) -> list[Link]:
    tags, attributes = _names(self.scan_tag), _names(self.scan_attr)
    is_usual = type(self) is LxmlParserLinkExtractor and self.process_attr is lxmlhtml._identity and self.strip
    if is_usual and tags and len(attributes) == 1 and isinstance(selector.root, HtmlElement):
        (attribute,), resolve = attributes, resolver(base_url, response_url, response_encoding)
        found = [(element.get(attribute), element) for element in selector.root.iter(*tags)]
        if self.unique and isinstance(self.link_key, attrgetter):
            first: dict[str | None, Any] = {}
            found = [each for each in found if first.setdefault(each[0], each) is each]
        # On a bad link, Scrapy starts over, since it knows which to skip and which to log.
        with suppress(ValueError):
            links = [
                Link(
                    resolve(value.strip(HTML5_WHITESPACE)),
                    _text_of(element) if len(element) else element.text or "",
                    "",
                    rel_has_nofollow(element.get("rel")),
                )
                for value, element in found
                if value is not None
            ]
            return self._deduplicate_if_needed(links)
    return _stock_extract(self, selector, response_url, response_encoding, base_url)


_text_of: Callable[[Any], str] = partial(etree.tostring, method="text", encoding=str, with_tail=False)


def _names(matches: Any) -> set[str]:
    """The names of the tags or attributes to scan, or none if they are not a simple list."""
    if getattr(matches, "func", None) is not lxmlhtml._name_matches:
        return set()
    allowed, denied = matches.args
    return (
        allowed - denied
        if all(isinstance(name, str) and name.replace("-", "").isalnum() for name in allowed)
        else set()
    )


def _process(self: Any, links: list[Link], *schemes: Any) -> list[Link]:
    """Newer versions pass the allowed schemes."""
    if self.canonicalize or self.restrict_text or getattr(self._link_allowed, "__func__", None) is not _stock_allows:
        return _stock_process(self, links, *schemes)
    if len(self.allow_res) == 1:
        search = self.allow_res[0].search
        links = [link for link in links if search(link.url)]
    elif self.allow_res:
        links = [link for link in links if _matches(link.url, self.allow_res)]
    for pattern in self.deny_res:
        links = [link for link in links if not pattern.search(link.url)]
    # By value, since spiders build an extractor for each page, or change its domains as they go.
    rules = _Rules(*map(frozenset, (self.allow_domains, self.deny_domains, self.deny_extensions, *schemes)))
    return [
        link
        for link in links
        if (_allows if len(link.url) <= LONGEST else _allows.__wrapped__)(rules, link.url.partition("#")[0])
    ]


@lru_cache(32)
class _Rules:
    """An extractor with only the rules that ignore a URL's fragment. Equal rules give the same object."""

    allow_res = deny_res = restrict_text = ()

    def __init__(self, *rules: frozenset[str]) -> None:
        self.allow_domains, self.deny_domains, self.deny_extensions, *self.schemes = rules


@lru_cache(CACHE_SIZE)
def _allows(rules: Any, url: str) -> bool:
    return _stock_allows(rules, Link(url), *rules.schemes)

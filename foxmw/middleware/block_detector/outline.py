"""Sorts HTML into what a reader sees and what only a browser does."""

import re
from collections import Counter
from collections.abc import Mapping

from lxml import etree

UNSEEN = frozenset({"script", "style", "template", "svg"})
QUOTING = frozenset({"code", "blockquote", "q"})
HEADINGS = frozenset({"title", "h1", "h2", "h3"})
TYPED_INTO = frozenset({"", "text", "password", "email", "tel", "url", "number", "date", "file"})

_WALL_FIELD = re.compile(r"captcha|answer|\brep\b")
_QUOTATION = re.compile('"[^"]{1,200}"|\u201c[^\u201c\u201d]{1,200}\u201d')
_TITLE_BREAK = re.compile(r" [-\u2013\u2014\u00b7\u2022/] |[|:]")
_EDGE = " .!?\u2026\u00bf\u00a1\u3002\uff01\uff1f"


def plain(text: str) -> str:
    """Text with the spaces and apostrophes that signatures are written with."""
    return " ".join(text.lower().replace("\u2019", "'").split())


class Outline:
    """It listens to lxml's parser, since a tree's cost grows faster than a hostile page."""

    def __init__(self, html: str) -> None:
        self.headings: set[str] = set()
        """The main headings, the title and the title's parts."""
        self.links = 0
        self.has_content = False
        """Whether there is an article, or a field for more than an answer: a form that a captcha belongs to."""
        self._seen: list[str] = []
        self._said: list[str] = []
        self._markup: list[str] = []
        self._heading: list[str] = []
        self._open: Counter[str] = Counter()
        self._in_code = False
        etree.fromstring(html.encode() or b" ", etree.HTMLParser(target=self, encoding="utf-8"))  # type: ignore[arg-type]
        self.text = plain("".join(self._seen))
        """What a reader sees, the title included."""
        self.own_text = _QUOTATION.sub("", plain("".join(self._said)))
        """The text without its quotations."""
        self.markup = "".join(self._markup)
        """Attributes, scripts and styles, without the prose that describes the page."""

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self.data(" ")
        self._open[tag] += 1
        if tag != "meta" or "http-equiv" in attributes or " " not in attributes.get("content", ""):
            self._markup += (f' {name}="{value}" ' for name, value in attributes.items())
        kind = attributes.get("type", "")
        # A script of JSON is a page's content, which may quote anything.
        self._in_code = tag in ("script", "style") and "json" not in kind
        self.links += tag == "a" and "href" in attributes
        self.has_content |= tag == "article"
        if tag in ("input", "textarea") and kind in TYPED_INTO:
            self.has_content |= not _WALL_FIELD.search(" ".join(attributes.values()))

    def end(self, tag: str) -> None:
        self._in_code = False
        self.data(" ")
        self._open[tag] -= 1
        if not self._open[tag]:
            del self._open[tag]
        if tag in HEADINGS:
            heading = plain("".join(self._heading))
            parts = _TITLE_BREAK.split(heading) if tag == "title" else []
            self.headings.update(each.strip(_EDGE) for each in (heading, *parts))
            self._heading.clear()

    def data(self, text: str) -> None:
        if self._in_code:
            self._markup.append(text)
        elif self._open.keys().isdisjoint(UNSEEN):
            self._seen.append(text)
            if self._open.keys().isdisjoint(QUOTING):
                self._said.append(text)
            if not self._open.keys().isdisjoint(HEADINGS):
                self._heading.append(text)

    def close(self) -> None:
        """The parser requires it."""

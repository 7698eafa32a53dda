"""Sorts HTML into what a reader sees and what only a browser does."""

import re
from collections import Counter
from collections.abc import Mapping

from foxmw.middleware.text import BLOCKS, TextReader

_HEADINGS = frozenset({"title", "h1", "h2", "h3"})
_QUOTING = frozenset({"code", "blockquote", "q"})
_MENTIONING = _QUOTING | {"a", "li"}
_PROSE_ATTRIBUTES = frozenset({"alt", "title", "value", "placeholder", "aria-label"})
_BUTTONS_AND_SEARCH = frozenset({"hidden", "submit", "button", "image", "reset", "checkbox", "range", "search"})
_CAPTCHA_FIELD = re.compile(r"captcha|answer|\brep\b")
_TITLE_BREAK = re.compile(r" [-\u2013\u2014\u00b7\u2022/] |[|:]")
_PUNCTUATION = " .!?\u2026\u00bf\u00a1\u3002\uff01\uff1f"


def plain(text: str) -> str:
    """Text with the spaces and apostrophes that signatures are written with."""
    return " ".join(text.lower().replace("\u2019", "'").split())


class Outline(TextReader):
    def __init__(self, html: str) -> None:
        self.headings: set[str] = set()
        """The main headings, the title and the title's parts."""
        self.links = 0
        self.has_content = False
        """Whether there is an article, or a form that asks for more than a captcha's answer."""
        self.markup: list[str] = []
        """Attributes, scripts and styles, without those that hold prose."""
        self.unquoted: list[str] = []
        """The visible text outside elements that quote."""
        self.body: list[str] = []
        """The visible text without the title. A quotation mark opens each link, list item and quotation."""
        self._heading: list[str] = []
        self._open: Counter[str] = Counter()
        self._in_code = False
        super().__init__(html)

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        super().start(tag, attributes)
        self._separate(tag)
        self._open[tag] += 1
        kind = attributes.get("type", "")
        # A script of JSON is a page's content, which may quote anything.
        self._in_code = tag in ("script", "style") and "json" not in kind
        is_description = tag == "meta" and "http-equiv" not in attributes and " " in attributes.get("content", "")
        if tag != "a" and not is_description:
            self.markup += (f' {name}="{text}" ' for name, text in attributes.items() if name not in _PROSE_ATTRIBUTES)
        self.links += tag == "a" and "href" in attributes
        self.has_content |= tag == "article"
        if tag in ("input", "textarea", "select") and kind not in _BUTTONS_AND_SEARCH:
            self.has_content |= not _CAPTCHA_FIELD.search(" ".join(attributes.values()))

    def end(self, tag: str) -> None:
        super().end(tag)
        self._separate(tag)
        self._open[tag] -= 1
        self._in_code = False
        if tag in _HEADINGS:
            heading = plain("".join(self._heading))
            parts = _TITLE_BREAK.split(heading) if tag == "title" else []
            self.headings.update(each.strip(_PUNCTUATION) for each in (heading, *parts))
            self._heading.clear()

    def data(self, text: str) -> None:
        super().data(text)
        if self._in_code:
            self.markup.append(text)
        if self.unseen:
            return
        if self._within(_HEADINGS):
            self._heading.append(text)
        if not self._within(_QUOTING):
            self.unquoted.append(text)
        if not self._open["title"]:
            line = text.replace("\n", " ")
            self.body.append(f'"{line}' if line.strip() and self._within(_MENTIONING) else line)

    def _within(self, tags: frozenset[str]) -> bool:
        return any(self._open[tag] for tag in tags)

    def _separate(self, tag: str) -> None:
        self.unquoted.append(" ")
        self.body.append("\n" if tag in BLOCKS else " ")

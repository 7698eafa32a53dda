"""The text that a reader sees on a page."""

import re
from collections.abc import Mapping

from lxml import etree
from scrapy.http import HtmlResponse, Response, TextResponse

_UNSEEN = frozenset({"script", "style", "template", "iframe", "noembed", "noframes"})
_CELLS = frozenset({"td", "th", "button", "label"})
_BLOCKS = frozenset({
    "address", "article", "aside", "blockquote", "body", "br", "caption", "center", "dd", "details", "dialog",
    "div", "dl", "dt", "fieldset", "figcaption", "figure", "footer", "form", "h1", "h2", "h3", "h4", "h5",
    "h6", "header", "hr", "legend", "li", "main", "menu", "nav", "ol", "option", "p", "pre", "section",
    "summary", "table", "textarea", "title", "tr", "ul",
})  # fmt: skip
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def visible_text(response: Response) -> str:
    """HTML gives a line for each block, without markup, scripts or styles. Other text keeps its lines.

    A body that is not text gives "". No control character is left, so the result is safe in a terminal.
    """
    if not isinstance(response, TextResponse) or not response.body:
        return ""
    if isinstance(response, HtmlResponse):
        reader = _Reader()
        parser = etree.HTMLParser(target=reader, encoding="utf-8", huge_tree=True)  # type: ignore[arg-type]
        etree.fromstring(response.text.encode(), parser)
        lines = [" ".join(words) for line in reader.close().split("\n") if (words := line.split())]
    else:
        lines = response.text.splitlines()
    return _CONTROLS.sub("\ufffd", "\n".join(lines))


class _Reader:
    """Takes the parser's events. It builds no tree, since lxml drops what is nested too deep for one."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._unseen = self._preformatted = 0

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        if self._unseen or tag in _UNSEEN or ("hidden" in attributes and not _is_streamed(attributes)):
            self._unseen += 1
        else:
            self._edge(tag, 1)

    def end(self, tag: str) -> None:
        if self._unseen:
            self._unseen -= 1
        else:
            self._edge(tag, -1)

    def data(self, text: str) -> None:
        if not self._unseen:
            self._pieces.append(text if self._preformatted else text.replace("\n", " "))

    def close(self) -> str:
        return "".join(self._pieces)

    def _edge(self, tag: str, step: int) -> None:
        if tag in _BLOCKS:
            self._pieces.append("\n")
            if tag == "pre":
                self._preformatted += step
        elif tag in _CELLS:
            self._pieces.append(" ")


def _is_streamed(attributes: Mapping[str, str]) -> bool:
    """React sends a page's content in hidden elements, which a script then moves into view."""
    return attributes.get("id", "").startswith("S:")

"""The text that a reader sees on a page."""

import re
from collections.abc import Mapping
from io import BytesIO

from lxml import etree
from scrapy.http import HtmlResponse, Response, TextResponse

MAX_DEPTH = 2048
"""libxml2 searches all open elements at each end tag, so unlimited nesting takes quadratic time."""

_UNSEEN = frozenset({"script", "style", "template", "iframe", "noembed", "noframes"})
_CELLS = frozenset({"td", "th", "button", "label"})
BLOCKS = frozenset({
    "address", "article", "aside", "blockquote", "body", "br", "caption", "center", "dd", "details", "dialog",
    "div", "dl", "dt", "fieldset", "figcaption", "figure", "footer", "form", "h1", "h2", "h3", "h4", "h5",
    "h6", "header", "hr", "legend", "li", "main", "menu", "nav", "ol", "option", "p", "pre", "section",
    "summary", "table", "textarea", "title", "tr", "ul",
})  # fmt: skip
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_NESTING_TAG = re.compile(r"</?(?!(?:script|style)[\s/>])([a-z][^\s/<>]*)", re.IGNORECASE)


def visible_text(response: Response) -> str:
    """HTML gives a line for each block, without markup, scripts or styles. Other text keeps its lines.

    A body that is not text gives "". No control character is left, so the result is safe in a terminal.
    """
    if not isinstance(response, TextResponse) or not response.body:
        return ""
    if isinstance(response, HtmlResponse):
        reader = TextReader(response.text)
        lines = (TextReader(_NESTING_TAG.sub(_as_void_tag, response.text)) if reader.too_deep else reader).lines
    else:
        lines = response.text.splitlines()
    return _CONTROLS.sub("\ufffd", "\n".join(lines))


def _as_void_tag(tag: re.Match[str]) -> str:
    """A tag that separates text in the same way, but opens no element."""
    name = tag[1].lower()
    return "<br" if name in BLOCKS else " <img" if name in _CELLS else "<img"


class TextReader:
    """Reads the visible `lines` of HTML, and stops early if it is `too_deep`.

    It is a target for lxml's parser. A tree would be slower, and would lose deeply nested text.
    """

    def __init__(self, html: str) -> None:
        self.too_deep = False
        self._source = BytesIO(html.encode() or b" ")
        self._pieces: list[str] = []
        self._depth = self.unseen = self._preformatted = 0
        parser = etree.HTMLParser(target=self, encoding="utf-8", huge_tree=True)  # type: ignore[arg-type]
        etree.parse(self, parser)  # type: ignore[arg-type]
        self.lines = [" ".join(words) for line in "".join(self._pieces).split("\n") if (words := line.split())]

    def read(self, size: int) -> bytes:
        """The parser's input. Ending it is the only way to stop the parser."""
        return b"" if self.too_deep else self._source.read(size)

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            self.too_deep = True
        if self.unseen or tag in _UNSEEN or ("hidden" in attributes and not _is_streamed(attributes)):
            self.unseen += 1
        else:
            self._edge(tag, 1)

    def end(self, tag: str) -> None:
        self._depth -= 1
        if self.unseen:
            self.unseen -= 1
        else:
            self._edge(tag, -1)

    def data(self, text: str) -> None:
        if not self.unseen:
            self._pieces.append(text if self._preformatted else text.replace("\n", " "))

    def close(self) -> None:
        """The parser requires it."""

    def _edge(self, tag: str, step: int) -> None:
        if tag in BLOCKS:
            self._pieces.append("\n")
            if tag == "pre":
                self._preformatted += step
        elif tag in _CELLS:
            self._pieces.append(" ")


def _is_streamed(attributes: Mapping[str, str]) -> bool:
    """React sends a page's content in hidden elements, which a script then moves into view."""
    return attributes.get("id", "").startswith("S:")

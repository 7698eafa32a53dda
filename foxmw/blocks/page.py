"""A response as signatures see it. Each part is worked out when a signature first asks for it."""

import re
from functools import cached_property
from typing import Any

from lxml import etree
from scrapy.http import Response, TextResponse

from foxmw.blocks.phrases import Phrases

MAX_BODY = 1024 * 1024
"""No more of a body is read."""
MAX_BARE_LINKS = 12

HTML_START = re.compile(
    rb"(?:\xef\xbb\xbf)?\s{0,4096}+<(?!\?xml(?![^>]{0,100}>\s{0,100}<(?i:!doctype h|html)))"
)
_TITLE_BREAK = re.compile(r" [-\u2013\u2014\u00b7\u2022/] |[|:]")
_EDGE = " .!?\u2026\u00bf\u00a1\u3002\uff01\uff1f"

_TEXT = "//text()[not(parent::script or parent::style or ancestor::template or ancestor::svg)]"
# A script of JSON is a page's content, which may quote anything.
_CODE = "//script[not(contains(@type, 'json'))]/text() | //style/text()"
_OWN_FORM = """
    //input[@type='password' or @type='email' or @name='email' or @name='name' or @name='username']
    | //textarea[not(contains(@name, 'captcha'))]
"""


def plain(text: str) -> str:
    """Text in the form that signatures are written in."""
    return " ".join(text.lower().replace("\u2019", "'").split())


class Page:
    def __init__(self, response: Response, body: bytes | None, phrases: Phrases) -> None:
        """`body` is None if the response does not hold it."""
        self.response, self.body, self._phrases = response, body, phrases

    @cached_property
    def headers(self) -> dict[str, str]:
        return {
            name.decode("latin-1").lower(): b", ".join(values).decode("latin-1").lower()
            for name, values in self.response.headers.items()
        }

    @cached_property
    def source(self) -> str:
        """The start of the body, decoded and in lower case."""
        encoding = self.response.encoding if isinstance(self.response, TextResponse) else "utf-8"
        return (self.body or b"")[:MAX_BODY].decode(encoding, "replace").lower()

    @cached_property
    def is_html(self) -> bool:
        declared = "html" in self.headers.get("content-type", "html")
        return declared and (not self.body or HTML_START.match(self.body) is not None)

    @cached_property
    def is_readable(self) -> bool:
        """Whether the body could be a wall. A file that was served as asked may hold any words."""
        if self.body is None or len(self.body) > MAX_BODY:
            return False
        return self.is_html or self.response.status >= 400

    @cached_property
    def text(self) -> str:
        """What a reader sees, the title included."""
        return plain(" ".join(self._select(_TEXT)) if self.is_html else self.source)

    @cached_property
    def wording(self) -> set[str]:
        """The known phrases in the text."""
        return set(self._phrases.within(self.text))

    @cached_property
    def markup(self) -> set[str]:
        """The known phrases in attributes, scripts and styles, where an article's quotes are not."""
        attributes = [f'{value.attrname}="{value}"' for value in self._select("//@*")]
        return set(self._phrases.within(" ".join(attributes + self._select(_CODE))))

    @cached_property
    def headings(self) -> set[str]:
        """The main headings, the title and the title's parts."""
        whole = [plain(" ".join(each.itertext())) for each in self._select("//title | //h1 | //h2 | //h3")]
        parts = _TITLE_BREAK.split(plain(" ".join(self._select("(//title)[1]/text()"))))
        return {heading.strip(_EDGE) for heading in whole + parts}

    @cached_property
    def is_bare(self) -> bool:
        """Whether the page lacks a site's navigation and its forms for signing in or writing."""
        return len(self._select("//a[@href]")) <= MAX_BARE_LINKS and not self._select(_OWN_FORM)

    def _select(self, path: str) -> Any:
        return [] if self._tree is None else self._tree.xpath(path)

    @cached_property
    def _tree(self) -> Any:
        if not self.is_html:
            return None
        return etree.fromstring(self.source.encode() or b" ", etree.HTMLParser(encoding="utf-8"))

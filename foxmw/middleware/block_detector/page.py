"""A response as signatures see it. Each part is worked out when a signature first asks for it."""

import re
from functools import cached_property

from scrapy.http import Response, TextResponse

from foxmw.middleware.block_detector.outline import Outline, plain
from foxmw.middleware.block_detector.phrases import Phrases

MAX_BODY = 1024 * 1024
"""No more of a body is read."""
MAX_TAGS = 4000
"""Opening and closing ones. A page with more is no wall, and is not parsed."""
MAX_BARE_LINKS = 12

_HTML_START = re.compile(
    rb"""(?:\xef\xbb\xbf)? \s{0,4096}+
    (?: <(?!\?xml)                                        # a tag,
      | <\?xml[^>]{0,100}>\s{0,100}<(?:!doctype\ h|html)  # XHTML,
      | (?:\w[^{\0]{0,200}+)?\Z                           # or a sentence at most
    )""",
    re.VERBOSE | re.IGNORECASE,
)


def looks_like_html(body: bytes) -> bool:
    return _HTML_START.match(body) is not None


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
        return declared and looks_like_html(self.body or b"")

    @cached_property
    def is_readable(self) -> bool:
        """Whether the body could be a wall. A file that was served as asked may hold any words."""
        if self.body is None or len(self.body) > MAX_BODY or self.body.count(b"<") > MAX_TAGS:
            return False
        return self.is_html or self.response.status >= 400

    @cached_property
    def outline(self) -> Outline:
        return Outline(self.source if self.is_html else "")

    @cached_property
    def text(self) -> str:
        return self.outline.text if self.is_html else plain(self.source)

    @cached_property
    def wording(self) -> set[str]:
        """The known phrases that the page says, and does not only quote."""
        return set(self._phrases.within(self.outline.own_text if self.is_html else self.text))

    @cached_property
    def markup(self) -> set[str]:
        """The known phrases in the page's markup."""
        return set(self._phrases.within(self.outline.markup))

    @property
    def is_bare(self) -> bool:
        """Whether the page lacks a site's navigation, articles and forms."""
        return self.outline.links <= MAX_BARE_LINKS and not self.outline.has_content

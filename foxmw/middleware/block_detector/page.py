"""A response as signatures see it. Each part is worked out when a signature first asks for it."""

import re
from collections.abc import Iterable
from functools import cached_property

from ahocorasick_rs import AhoCorasick, Implementation
from scrapy.http import Response, TextResponse

from foxmw.middleware.block_detector.outline import Outline, plain

MAX_BODY = 1024 * 1024
"""No more of a body is read."""
MAX_TAGS = 4000
"""Opening and closing ones. A page with more is no block page, and is not parsed."""
MAX_BARE_LINKS = 12

_QUOTATION = re.compile('"[^"]{1,200}"|\u201c[^\u201c\u201d]{1,200}\u201d')
_SENTENCE_BREAK = re.compile(r"\n|(?<=[.!?\u2026])\s|(?<=[\u3002\uff01\uff1f])")
# Each Chinese or Japanese character, quotation mark and currency sign counts as a word.
_WORD = re.compile(r"""[\u3040-\u9fff"'\u2018\u201c\u201e«\u300c$€£¥₽₹]|\w+(?:['.:/@-]+\w+)*""")
_NUMBER_OR_ADDRESS = re.compile(r"[\d.]")


def phrase_finder(phrases: Iterable[str]) -> AhoCorasick:
    # A DFA is a third faster, but takes 25 times the memory.
    return AhoCorasick(sorted(set(phrases)), implementation=Implementation.ContiguousNFA)


class Vocabulary:
    """The `phrases` that signatures look for, and the `filler` words that block pages put around them."""

    def __init__(self, phrases: Iterable[str], filler: str) -> None:
        self._finder, self._filler = phrase_finder(phrases), frozenset(_WORD.findall(filler))

    def phrases_in(self, text: str) -> set[str]:
        return set(self._finder.find_matches_as_strings(text, overlapping=True))

    def other_words(self, sentence: str) -> int:
        """How many of its words a block page would not use. Numbers and host names do not count."""
        known = set(_WORD.findall(" ".join(self.phrases_in(sentence))))
        words = _WORD.findall(sentence)
        return sum(not (word in self._filler or word in known or _NUMBER_OR_ADDRESS.search(word)) for word in words)


class Page:
    def __init__(self, response: Response, body: bytes | None, looks_like_html: bool, vocabulary: Vocabulary) -> None:
        """`body` is None if the response does not hold it."""
        self.response, self.body, self._vocabulary = response, body, vocabulary
        self.headers = {
            name.decode("latin-1").lower(): b", ".join(values).decode("latin-1").lower()
            for name, values in response.headers.items()
        }
        self.is_html = looks_like_html and "html" in self.headers.get("content-type", "html")

    @cached_property
    def source(self) -> str:
        """The start of the body, decoded and in lower case."""
        encoding = self.response.encoding if isinstance(self.response, TextResponse) else "utf-8"
        return (self.body or b"")[:MAX_BODY].decode(encoding, "replace").lower()

    @cached_property
    def could_be_block(self) -> bool:
        if self.body is None or len(self.body) > MAX_BODY or self.body.count(b"<") > MAX_TAGS:
            return False
        # A file that was served as asked may hold any words.
        return not self.outline.too_deep if self.is_html else self.response.status >= 400

    @cached_property
    def outline(self) -> Outline:
        return Outline(self.source if self.is_html else "")

    @cached_property
    def text(self) -> str:
        return plain(" ".join(self.outline.lines) if self.is_html else self.source)

    @cached_property
    def wording(self) -> set[str]:
        """The known phrases in the text, outside quotations."""
        text = _QUOTATION.sub("", plain("".join(self.outline.unquoted))) if self.is_html else self.text
        return self._vocabulary.phrases_in(text)

    @cached_property
    def markup(self) -> set[str]:
        """The known phrases in the markup."""
        return self._vocabulary.phrases_in("".join(self.outline.markup))

    @cached_property
    def sentences(self) -> list[tuple[str, int]]:
        """Each sentence of the body, with the number of its words that a block page would not use."""
        sentences = map(plain, _SENTENCE_BREAK.split("".join(self.outline.body)))
        return [(each, self._vocabulary.other_words(each)) for each in sentences if each]

    @cached_property
    def statements(self) -> set[str]:
        """The known phrases in sentences that are no question and use only a block page's words."""
        stated = (text for text, other in self.sentences if not other and not text.endswith(("?", "\uff1f")))
        return self._vocabulary.phrases_in("\n".join(stated))

    @property
    def is_bare(self) -> bool:
        """Whether the page lacks a site's navigation, articles and forms."""
        return self.outline.links <= MAX_BARE_LINKS and not self.outline.has_content

"""One way to recognize a block, and the built-in ones."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any

from foxmw.middleware.block_detector.page import Page, Vocabulary


@dataclass(frozen=True)
class Signature:
    """The keys of a user's pattern, then those that signatures.yaml explains. All that are given must hold."""

    name: str
    status: Collection[int] = ()
    body_contains: Collection[str] = ()
    headers: Mapping[str, str] = field(default_factory=dict)
    min_size: int = 0
    max_size: int | None = None
    action: str = "retry"
    max_text: int | None = None
    text: Collection[str] = ()
    also: Collection[str] = ()
    unless: Collection[str] = ()
    says: Collection[str] = ()
    max_other_words: int | None = None
    heading: Collection[str] = ()
    markup: Collection[str] = ()
    without: Collection[str] = ()
    bare: bool = False
    passive: bool = False

    @property
    def has_condition(self) -> bool:
        """Of those that a user's pattern can have."""
        return any((self.status, self.body_contains, self.headers, self.min_size)) or self.max_size is not None

    @property
    def phrases(self) -> set[str]:
        """What to look for in the text and the markup."""
        return {*self.text, *self.also, *self.unless, *self.says, *self.markup, *self.without}

    @property
    def clues(self) -> set[str]:
        """A matching page has one of these in its source. Quotes are left out, since HTML spells them in many ways."""
        phrases = self.heading or self.says or self.markup or self.text
        return {max(re.split("['\"]", phrase), key=len) for phrase in phrases}

    def applies_to(self, status: int) -> bool:
        # Nobody reads the body of a redirect, so no block page is there.
        return status in self.status if self.status else self.max_text is None or not 300 <= status < 400

    def matches(self, page: Page) -> bool:
        """Checks all conditions but the status."""
        return (
            all(
                name.lower() in page.headers and text.lower() in page.headers[name.lower()]
                for name, text in self.headers.items()
            )
            and self._has_size(page)
            and (not self.body_contains or any(text.lower() in page.source for text in self.body_contains))
            and (self.max_text is None or self._is_block_page(page, self.max_text))
        )

    def _has_size(self, page: Page) -> bool:
        if page.body is None:
            return not self.min_size and self.max_size is None
        return self.min_size <= len(page.body) and (self.max_size is None or len(page.body) <= self.max_size)

    def _is_block_page(self, page: Page, max_text: int) -> bool:
        return (
            page.could_be_block
            and len(page.text) <= max_text
            and (not self.bare or page.is_bare)
            and (not self.text or not page.wording.isdisjoint(self.text))
            and (not self.also or not page.wording.isdisjoint(self.also))
            and (not self.heading or not page.outline.headings.isdisjoint(self.heading))
            and (not self.markup or not page.markup.isdisjoint(self.markup))
            and page.wording.isdisjoint(self.unless)
            and page.markup.isdisjoint(self.without)
            and (not self.says or not page.statements.isdisjoint(self.says))
            and (self.max_other_words is None or sum(other for _, other in page.sentences) <= self.max_other_words)
        )


@cache
def _catalogue() -> Any:
    import yaml  # Slow to import.

    return yaml.load(files(__package__).joinpath("signatures.yaml").read_bytes(), yaml.CSafeLoader)


@cache
def built_in() -> tuple[Signature, ...]:
    return tuple(
        Signature(name, **each) for name, signatures in _catalogue()["patterns"].items() for each in signatures
    )


@cache
def vocabulary() -> Vocabulary:
    filler = " ".join(words for group in _catalogue()["filler"] for words in group)
    phrases = [phrase for each in built_in() for phrase in each.phrases]
    return Vocabulary(phrases + _catalogue()["filler_phrases"], filler)


@cache
def built_in_names() -> tuple[str, ...]:
    return tuple(dict.fromkeys(each.name for each in built_in()))

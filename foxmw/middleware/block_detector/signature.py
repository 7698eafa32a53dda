"""One way to recognise a block, and the built-in ones."""

import re
from functools import cache
from importlib.resources import files

import yaml

from foxmw.config.schema import BlockPattern
from foxmw.middleware.block_detector.page import Page


class Signature(BlockPattern):
    """A pattern with the further conditions that signatures.yaml explains. All that are given must hold."""

    heading: frozenset[str] = frozenset()
    text: frozenset[str] = frozenset()
    also: frozenset[str] = frozenset()
    markup: frozenset[str] = frozenset()
    unless: frozenset[str] = frozenset()
    without: frozenset[str] = frozenset()
    max_text: int | None = None
    bare: bool = False
    passive: bool = False

    @property
    def phrases(self) -> frozenset[str]:
        """What to look for in the text and the markup."""
        return self.text | self.also | self.unless | self.markup | self.without

    @property
    def clues(self) -> set[str]:
        """What to look for in the source. Quotes have many spellings there, so they are left out."""
        return {max(re.split("['\"]", phrase), key=len) for phrase in self.heading or self.markup or self.text}

    def applies_to(self, status: int) -> bool:
        # Nobody reads the body of a redirect, so no wall is there.
        return status in self.status if self.status else self.max_text is None or not 300 <= status < 400

    def matches(self, page: Page) -> bool:
        """Whether a page of a status that the signature applies to meets its other conditions."""
        return (
            (not self.headers or self._has_headers(page))
            and self._has_size(page)
            and (not self.body_contains or any(text.lower() in page.source for text in self.body_contains))
            and (self.max_text is None or self._is_wall(page, self.max_text))
        )

    def _has_headers(self, page: Page) -> bool:
        return all(
            name.lower() in page.headers and text.lower() in page.headers[name.lower()]
            for name, text in self.headers.items()
        )

    def _has_size(self, page: Page) -> bool:
        if page.body is None:
            return not self.min_size and self.max_size is None
        return self.min_size <= len(page.body) and (self.max_size is None or len(page.body) <= self.max_size)

    def _is_wall(self, page: Page, max_text: int) -> bool:
        return (
            page.is_readable
            and len(page.text) <= max_text
            and (not self.text or not self.text.isdisjoint(page.wording))
            and (not self.also or not self.also.isdisjoint(page.wording))
            and (not self.heading or not self.heading.isdisjoint(page.outline.headings))
            and (not self.markup or not self.markup.isdisjoint(page.markup))
            and self.unless.isdisjoint(page.wording)
            and self.without.isdisjoint(page.markup)
            and (not self.bare or page.is_bare)
        )


@cache
def built_in() -> tuple[Signature, ...]:
    data = yaml.load(files(__package__).joinpath("signatures.yaml").read_bytes(), yaml.CSafeLoader)
    return tuple(
        Signature(name=name, **conditions) for name, signatures in data["patterns"].items() for conditions in signatures
    )

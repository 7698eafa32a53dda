"""Finds many phrases in one pass."""

from collections.abc import Iterable

from ahocorasick_rs import AhoCorasick, Implementation


class Phrases:
    def __init__(self, phrases: Iterable[str]) -> None:
        self._automaton = AhoCorasick(sorted(set(phrases)), implementation=Implementation.DFA)

    def within(self, text: str) -> list[str]:
        return self._automaton.find_matches_as_strings(text, overlapping=True)

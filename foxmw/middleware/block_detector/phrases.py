"""Finds many phrases in one pass."""

from collections.abc import Iterable

from ahocorasick_rs import AhoCorasick, Implementation


class Phrases:
    def __init__(self, phrases: Iterable[str]) -> None:
        # A DFA is a third faster, and takes 25 times the memory.
        self._automaton = AhoCorasick(sorted(set(phrases)), implementation=Implementation.ContiguousNFA)

    def within(self, text: str) -> list[str]:
        return self._automaton.find_matches_as_strings(text, overlapping=True)

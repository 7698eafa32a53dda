"""Cuts a large robots.txt down to the lines that can matter for one URL, since Protego tries every rule in turn."""

import re
from urllib.parse import unquote

# A rule, and the start of its path up to the first wildcard or character that has several spellings.
_RULE = re.compile(r"\s*(?:dis)?allow\s*:\s*(/[\w.~/=-]{0,100})", re.IGNORECASE | re.ASCII)
_IRRELEVANT = re.compile(r"\s*(?:#|$|sitemap\s*:)", re.IGNORECASE)
# Stands for rules that were left out. It forbids nothing, but ends a run of User-agent lines as they did.
_PLACEHOLDER = "disallow:"

NumberedLine = tuple[int, str]


class RuleIndex:
    """The rules of a file by the prefix that a path must have to match them."""

    def __init__(self, text: str) -> None:
        self._always: list[NumberedLine] = []
        self._by_prefix: dict[str, list[NumberedLine]] = {}
        for number, line in enumerate(text.split("\n")):
            if rule := _RULE.match(line):
                # To Protego, a rule for /dir/index.html is also one for /dir/.
                self._by_prefix.setdefault(rule[1].partition("/index")[0], []).append((number, line))
                if not self._always or self._always[-1][1] != _PLACEHOLDER:
                    self._always.append((number, _PLACEHOLDER))
            elif not _IRRELEVANT.match(line):
                self._always.append((number, line))
        self._lengths = set(map(len, self._by_prefix))
        self.without_rules = join(self._always)

    def lines_for(self, path: str) -> list[NumberedLine]:
        """Lines that give the same verdict on the path as the whole file does."""
        path = unquote(path if path.startswith("/") else f"/{path}")
        lines = self._always.copy()
        for length in self._lengths:
            if length <= len(path):
                lines += self._by_prefix.get(path[:length], ())
        return lines


def join(lines: list[NumberedLine]) -> str:
    return "\n".join(line for _, line in sorted(lines))

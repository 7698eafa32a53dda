"""Writes to the terminal. Nothing that a site or a file says can act on it."""

import json
import sys
from collections.abc import Sequence

from foxmw.monitor.text import shown

_LONGEST_LINE = 2000


def say(line: str = "") -> None:
    print(shown(line, _LONGEST_LINE))


def warn(message: str) -> None:
    print(f"foxmw: {shown(message, _LONGEST_LINE)}", file=sys.stderr)


def say_json(value: object, indent: int | None = 2) -> None:
    print(json.dumps(value, indent=indent, default=_plain))


def say_table(rows: Sequence[tuple[str, ...]]) -> None:
    widths = [min(40, max(map(len, column))) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  " + "  ".join(map(str.ljust, row, widths)).rstrip())


def _plain(value: object) -> object:
    if isinstance(value, frozenset):
        return sorted(value)
    return value.model_dump() if hasattr(value, "model_dump") else str(value)

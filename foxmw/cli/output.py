"""Writes to the terminal. Control characters from sites and files are escaped."""

import json
import re
import sys
from collections.abc import Sequence

from foxmw.monitor.text import in_columns, safe_line

_LONGEST_LINE = 2000
_NEEDS_NO_QUOTES = re.compile(r"(?!null$)[\w./][\w./-]*", re.IGNORECASE)


def say(line: str = "") -> None:
    print(safe_line(line, _LONGEST_LINE))


def warn(message: str) -> None:
    print(f"foxmw: {safe_line(message, _LONGEST_LINE)}", file=sys.stderr)


def say_json(value: object, indent: int | None = 2) -> None:
    print(json.dumps(value, indent=indent, default=_plain))


def say_table(rows: Sequence[tuple[str, ...]]) -> None:
    for row in in_columns(rows, widest=40):
        say("  " + "  ".join(row).rstrip())


def yaml_line(value: object) -> str:
    """Plain data as a user would write it in the file."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {yaml_line(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(yaml_line, value))}]"
    if isinstance(value, float):
        return f"{value:.10g}"
    return value if isinstance(value, str) and _NEEDS_NO_QUOTES.fullmatch(value) else json.dumps(value)


def _plain(value: object) -> object:
    if isinstance(value, frozenset):
        return sorted(value)
    return value.model_dump() if hasattr(value, "model_dump") else str(value)

"""The wording of config errors. None repeats a value, since any value may be a secret."""

import re
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from foxmw.errors import ConfigError
from foxmw.urls import redact

Key = tuple[str | int, ...]
"""The path to a value, such as ("middleware", "retry", "max_retries")."""

_A_LIST = "a list, such as [a, b] or lines that start with `- `"
_EXPECTED = {
    "bool": "true or false",
    "int": "a whole number",
    "float": "a number",
    "finite": "a finite number",
    "string": "text",
    "tuple": _A_LIST,
    "frozen": _A_LIST,
    "greater_than": "more than {gt:g}",
    "greater_than_equal": "at least {ge:g}",
    "less_than": "less than {lt:g}",
    "less_than_equal": "at most {le:g}",
    "string_too_short": "text that is not empty",
    "string_pattern_mismatch": "text that matches {pattern}",
    "literal_error": "{expected}",
}
# A missing space after a colon makes the value, which may be a secret, a part of the key.
_SWALLOWED_VALUE = re.compile(r"(?<=[:=])(?!//|[0-9]{1,5}$).+", re.DOTALL)


class BadKey(ValueError):
    """Raised by the check of a whole section, to blame one of its keys."""

    def __init__(self, key: object, text: str) -> None:
        super().__init__(text)
        self.key = tuple(map(str, key if isinstance(key, tuple) else (key,)))


def first_problem(error: ValidationError) -> tuple[Key, str]:
    """The key that pydantic refused, and why."""
    first = error.errors()[0]
    key, cause = tuple(name for name in first["loc"] if name != "[key]"), first.get("ctx", {}).get("error")
    return key + cause.key if isinstance(cause, BadKey) else key, _expectation(first)


def problem(where: str, key: Key, text: str) -> ConfigError:
    return ConfigError(": ".join(filter(None, [where, dotted(key), text])))


def dotted(key: Key) -> str:
    return ".".join(map(_shown, key))


def _shown(name: str | int) -> str:
    text = str(name)
    if re.search(r"[g-z].*[:=]|@", text[:100], re.IGNORECASE):
        text = _SWALLOWED_VALUE.sub("...", redact(text).rpartition("@")[2])
    return text[:80] if text.isprintable() and text else ascii(text[:80])


def _expectation(error: ErrorDetails) -> str:
    """What pydantic found wrong, in plain words."""
    kind, context = error["type"], error.get("ctx", {})
    if kind == "value_error":
        return str(context["error"])
    if kind == "missing":
        return "this key is required"
    if kind == "dict_type":
        return expected_mapping(error["input"])
    wording = _EXPECTED.get(kind) or _EXPECTED.get(kind.partition("_")[0])
    if wording is None:
        return error["msg"]
    choices = re.findall(r"'(\w+)'", context.get("expected", ""))
    return f"expected {wording.format(**context)}{suggestion(error['input'], choices)}"


def expected_mapping(given: object, known: Collection[str] = ()) -> str:
    if isinstance(given, str) and re.match(r"[\w.-]+\s*(=|:[^ /])", given):
        return "expected lines of `key: value`, with a colon and a plain space after each key"
    example = ", such as {enabled: true}," if "enabled" in known else ""
    return f"expected a mapping{example} with keys among: {', '.join(known)}" if known else "expected a mapping"


def abridged(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def nearest(name: object, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    matches = get_close_matches(str(name)[:80].lower(), list(known), n=1, cutoff=cutoff)
    return matches[0] if matches else None


def suggestion(name: object, known: Iterable[str]) -> str:
    match = nearest(name, known) if isinstance(name, str) else None
    return f". Did you mean {match!r}?" if match else ""


def unknown_key(name: object, known: Collection[str]) -> str:
    if hint := suggestion(name, known):
        text = f"unknown key{hint}"
    else:
        text = f"unknown key. The nearest is {nearest(name, known, 0)!r}; the keys here are {', '.join(known)}."
    return f"{text} A colon needs a space after it." if re.fullmatch(r"\w+:\S.*", str(name)) else text

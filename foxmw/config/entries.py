"""Config as a flat mapping of keys to values that remember where they were set."""

from typing import Any, NamedTuple

from foxmw.config.problems import Key

RATE_KEYS = ("requests_per_sec", "requests_per_minute")
EMPTY: Any = object()
"""The value of a section that is named and sets nothing."""


class Entry(NamedTuple):
    value: Any
    where: str
    """Such as `foxmw.yaml:3`, `FOXMW` or `-s DOWNLOAD_DELAY`."""
    from_scrapy: bool = False


Entries = dict[Key, Entry]


def merge(*layers: Entries) -> Entries:
    """Later layers win, key by key."""
    merged: Entries = {}
    for layer in layers:
        for key, entry in layer.items():
            for rival in _rivals(key, entry):
                merged.pop(rival, None)
        merged.update(layer)
    return merged


def _rivals(key: Key, entry: Entry) -> list[Key]:
    """The other keys that say the same thing."""
    if key[-1] in RATE_KEYS:
        return [(*key[:-1], name) for name in RATE_KEYS]
    if key[-1] == "quota" and entry.value is None:
        return [(*key, "requests"), (*key, "window")]
    return [key[:-1]] if key[-2:-1] == ("quota",) else []


def below(entries: Entries, *prefix: str) -> Entries:
    size = len(prefix)
    return {key[size:]: entry for key, entry in entries.items() if key[:size] == prefix and key != prefix}


def grouped(entries: Entries) -> dict[str, Entries]:
    """The entries below each first key."""
    groups: dict[str, Entries] = {}
    for key, entry in entries.items():
        group = groups.setdefault(str(key[0]), {})
        if key[1:]:
            group[key[1:]] = entry
    return groups


def nested(entries: Entries) -> dict[Any, Any]:
    tree: dict[Any, Any] = {}
    for key, entry in entries.items():
        branch = tree
        for name in key[:-1]:
            branch = branch.setdefault(name, {})
        if entry.value is EMPTY:
            branch.setdefault(key[-1], {})
        else:
            branch[key[-1]] = entry.value
    return tree


def under(prefix: Key, entries: Entries) -> Entries:
    return {(*prefix, *key): entry for key, entry in entries.items()}

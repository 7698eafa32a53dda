"""Config as a tree of values that remember where they were set."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from foxmw.config.problems import Key


class Entry(NamedTuple):
    value: Any
    where: str
    """Such as `foxmw.yaml:3`, `FOXMW` or `-s DOWNLOAD_DELAY`."""
    from_scrapy: bool = False
    """Whether it is a Scrapy setting, and not a key of foxmw's config."""
    by_domain: bool = False
    """Whether it stands under `domains`."""
    exclusive: tuple[str, ...] = ()
    """The sibling keys that set the same thing in another way, and which it therefore replaces."""


Tree = dict[Any, Any]
"""Each value is an Entry or another Tree."""


def merge(*trees: Tree) -> Tree:
    """Later trees win, key by key."""
    merged: Tree = {}
    for tree in trees:
        for node in tree.values():
            for other in getattr(node, "exclusive", ()):
                merged.pop(other, None)
        for name, node in tree.items():
            both = isinstance(node, dict) and isinstance(merged.get(name), dict)
            merged[name] = merge(merged[name], node) if both else node
    return merged


def leaves(node: Tree | Entry, key: Key = ()) -> Iterator[tuple[Key, Entry]]:
    if isinstance(node, Entry):
        yield key, node
    else:
        for name, child in node.items():
            yield from leaves(child, (*key, name))


def plain(node: Tree | Entry) -> Any:
    """The values alone."""
    return node.value if isinstance(node, Entry) else {name: plain(child) for name, child in node.items()}


def branch(tree: Tree, *key: str) -> Tree:
    """The tree below a key, or an empty one."""
    for name in key:
        tree = tree.get(name, {})
    return tree


def places(node: Tree | Entry) -> str:
    """Where the values in and below a node were set."""
    return ", ".join(dict.fromkeys(entry.where for _, entry in leaves(node)))

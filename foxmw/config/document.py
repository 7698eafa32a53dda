"""Checks one source of config, such as the file or a FOXMW setting, and gives its values with their places."""

import os
import re
from collections.abc import Mapping
from typing import Any, Self

from pydantic import ValidationError

from foxmw.config.entries import Entry, Tree
from foxmw.config.problems import Key, dotted, first_problem, problem
from foxmw.config.section import Section, Stage
from foxmw.config.yaml_file import MAX_DEPTH, Unquoted

_LEFT_OUT: Any = object()
_VARIABLE = re.compile(r"\$\$\{|\$\{(?:([A-Za-z_][A-Za-z0-9_]*)(?::-((?:(?!\$\{)[^}])*))?\})?")


class Document:
    def __init__(self, name: str, data: Any, *, from_scrapy: bool = False) -> None:
        self._name, self._data, self._from_scrapy = name, data, from_scrapy
        self.values = data

    def expand_variables(self, spider: str | None) -> Self:
        """`spider` is the one that runs: the sections of others may use variables that are not set."""
        self._spider = spider
        self.values = self._expanded(self._data, ())
        return self

    def read(self, schema: type[Section]) -> Tree:
        try:
            section = schema.model_validate(self.values, context=Stage.PART)
        except ValidationError as error:
            key, text = first_problem(error)
            if text.startswith("unknown key") and (advice := _where_it_belongs(schema(), key)):
                text = f"unknown key. {advice}"
            raise problem(self._where(key), key, text) from None
        return self._tree(section, self.values, ())

    def _expanded(self, value: Any, key: Key) -> Any:
        if len(key) > MAX_DEPTH:
            raise problem(self._where(key), key[:3], f"nested deeper than the limit of {MAX_DEPTH}")
        if type(value) is dict or (isinstance(value, dict) and hasattr(value, "lines")):
            items = {name: self._expanded(item, (*key, name)) for name, item in value.items()}
            return {name: item for name, item in items.items() if item is not _LEFT_OUT}
        if isinstance(value, list) or type(value) is tuple:
            listed = [self._expanded(item, (*key, index)) for index, item in enumerate(value)]
            listed = [item for item in listed if item is not _LEFT_OUT]
            return tuple(listed) if type(value) is tuple else listed
        try:
            return _expand(value)
        except ValueError as error:
            if isinstance(error, _UnsetVariable) and key[:1] == ("spiders",) and key[1:2] != (self._spider,):
                return _LEFT_OUT
            raise problem(self._where(key), key, str(error)) from None

    def _tree(self, checked: Section | dict[Any, Any], written: Mapping[Any, Any] | None, key: Key) -> Tree:
        """Walks the checked values beside the written ones, whose keys lead to the lines."""
        if isinstance(checked, Section):
            found = [(name, name, getattr(checked, name)) for name in written or () if name in checked.model_fields_set]
        else:
            found = list(zip(checked, written or (), checked.values(), strict=True))
        tree: Tree = {}
        exclusive = getattr(checked, "exclusive", ())
        for name, spelling, value in found:
            assert written
            here = (*key, spelling)
            if isinstance(value, Section | dict):
                tree[name] = self._tree(value, written[spelling], here)
            else:
                below_spider = key[2:] if key[:1] == ("spiders",) else key
                by_domain = below_spider[:1] == ("domains",)
                replaces = exclusive if name in exclusive else ()
                tree[name] = Entry(value, self._where(here), self._from_scrapy, by_domain, replaces)
        return tree

    def _where(self, key: Key) -> str:
        """The source's name, with the line of as much of the key as it has."""
        node, line = self._data, 1
        if not (hasattr(node, "lines") or isinstance(node, Unquoted)):
            return self._name
        for name in key:
            if name not in getattr(node, "lines", ()):
                break
            node, line = node[name], node.lines[name]
        return f"{self._name}:{line}"


def _where_it_belongs(defaults: Section, key: Key) -> str:
    """Advice on a key that is known, but elsewhere. It stays with the spider and the domain that the key is under."""
    parents, name = key[:-1], key[-1]
    spider = parents[:2] if parents[:1] == ("spiders",) else ()
    domain = parents[len(spider) :][:2] if parents[len(spider) :][:1] == ("domains",) else ()
    if domain and name == "middleware":
        return "Put the layers directly under the host."
    places = [place for place in defaults.all_keys() if place[-1] == name]
    if getattr(getattr(getattr(defaults, "middleware", None), str(name), None), "only_by_domain", False):
        places = [(*(domain or ("domains", "HOST")), name)]
    elif domain and name != "custom":
        places = [(*domain, *place[1:]) if place[0] == "middleware" else place for place in places]
    listed = " or ".join(dotted(place if name == "spiders" else spider + place) for place in places)
    return listed and f"A key of that name belongs at {listed}."


class _UnsetVariable(ValueError):
    pass


def _expand(value: object) -> object:
    """Fills in `${VAR}` and `${VAR:-default}`, once. `$${` is a literal `${`, and an empty result is null."""
    if not isinstance(value, str) or "${" not in value:
        return value
    text = _VARIABLE.sub(_fill, value)
    return (Unquoted(text) if isinstance(value, Unquoted) else text) or None


def _fill(reference: re.Match[str]) -> str:
    name, default = reference.groups()
    if reference[0] == "$${":
        return "${"
    if name is None:
        raise ValueError("expected ${VAR} or ${VAR:-default}. Write $${ for a literal ${")
    if default is not None:
        return os.environ.get(name) or default
    # An empty variable is a mistake too: it would silently lift a limit or empty a list of hosts.
    if not os.environ.get(name):
        raise _UnsetVariable(f"the environment variable {name} is not set, or is empty")
    return os.environ[name]

"""Reads YAML into data that knows its lines.

Scalars stay text, and the schema says what each means. So `no`, `010` and `1:30` are never guessed at.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from foxmw.config.problems import Key, problem
from foxmw.errors import ConfigError

MAX_BYTES = 2 * 1024 * 1024
MAX_DEPTH = 32
MAX_VALUES = 250_000
"""Counted with aliases expanded. Long text counts once more for every 100 characters."""

_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_TEXT_TAG = "tag:yaml.org,2002:str"
_HINTS = {
    "\t": "Indent with spaces, not tabs",
    "\N{NO-BREAK SPACE}": "The line has a no-break space: use a plain one",
    "${": 'Inside {...} or [...], put quotes around "${VAR}"',
    "```": "Remove the Markdown fence",
}
_BOOLEANS = {"true": True, "false": False}
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,99})")
_FLOAT = re.compile(r"[-+]?(?:[0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))(?:[eE][-+]?[0-9]+)?")
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class Unquoted(str):
    """A scalar that may mean a number or a boolean."""


class LinedDict(dict[str, Any]):
    def __init__(self) -> None:
        self.lines: dict[Any, int] = {}


class LinedList(list[Any]):
    def __init__(self) -> None:
        self.lines: dict[Any, int] = {}


def untyped(value: object) -> object:
    """A value that the schema has no type for. Only unmistakable booleans and numbers stop being text."""
    if type(value) is dict:
        return {name: untyped(item) for name, item in value.items()}
    if type(value) is list:
        return [untyped(item) for item in value]
    if not isinstance(value, Unquoted):
        return value
    if _INTEGER.fullmatch(value):
        return int(value)
    return float(value) if _FLOAT.fullmatch(value) else _BOOLEANS.get(value.lower(), str(value))


def read_yaml(file: Path, name: str) -> Any:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise ConfigError(f"{name}: cannot read the config: {getattr(error, 'strerror', error)}") from None
    return parse_yaml(content, name)


def parse_yaml(content: bytes, name: str) -> Any:
    if len(content) > MAX_BYTES:
        raise ConfigError(f"{name}: larger than the limit of {MAX_BYTES // 2**20} MiB")
    try:
        return _Builder(yaml.parse(content, _LOADER), name).document()
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise ConfigError(f"{name}:{line}: expected UTF-8 text with no control characters") from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, content, name) from None


def _syntax_error(error: yaml.MarkedYAMLError, content: bytes, name: str) -> ConfigError:
    """PyYAML's own message quotes the line, which may hold a secret."""
    line = error.problem_mark.line if error.problem_mark else 0
    text = f"{name}:{line + 1}: not valid YAML: {error.problem}"
    if error.context_mark and error.context_mark.line != line:
        text += f" ({error.context} from line {error.context_mark.line + 1})"
    written = b"".join(content.splitlines()[line : line + 1])
    hint = next((f". {hint}" for sign, hint in _HINTS.items() if sign.encode() in written), "")
    return ConfigError(text + hint)


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


class _Builder:
    def __init__(self, events: Iterator[Any], name: str) -> None:
        self._events, self._name = events, name
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0

    def document(self) -> Any:
        data = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                found = self._node(event, ())
                if data is not None and found is not None:
                    raise self._problem(event, (), "expected one YAML document, but this is a second")
                data = data if found is None else found
        return data

    def _node(self, event: Any, key: Key) -> Any:
        if len(key) > MAX_DEPTH:
            raise self._problem(event, key[:3], f"nested deeper than the limit of {MAX_DEPTH}")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._problem(event, key, "an alias with no anchor. Quote text that starts with *")
            value, size = self._anchors[event.anchor]
            self._count(event, size)
            return value
        if event.tag not in (None, _TEXT_TAG):
            raise self._problem(event, key, "YAML tags are not supported. Quote text that starts with !")
        before = self._values
        self._count(event, 1 + len(getattr(event, "value", "")) // 100)
        if isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(key)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._sequence(key)
        elif event.style or event.tag:
            value = event.value
        else:
            value = None if event.value in _NULLS else Unquoted(event.value)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before
        return value

    def _sequence(self, key: Key) -> LinedList:
        items = LinedList()
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.lines[len(items)] = _line(event)
            items.append(self._node(event, (*key, len(items))))
        return items

    def _mapping(self, key: Key) -> LinedDict:
        mapping = LinedDict()
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._problem(event, key, "expected a plain key. Quote one that starts with *, [ or {")
            name = event.value
            if name in mapping:
                raise self._problem(event, (*key, name), f"repeated key, first on line {mapping.lines[name]}")
            mapping.lines[name] = _line(event)
            mapping[name] = self._node(next(self._events), (*key, name))
        if "<<" in mapping:
            self._merge(mapping, key)
        return mapping

    def _merge(self, mapping: LinedDict, key: Key) -> None:
        merged = mapping.pop("<<")
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, LinedDict):
                raise problem(f"{self._name}:{mapping.lines['<<']}", (*key, "<<"), "expected a mapping")
            for name in other:
                mapping.setdefault(name, other[name])
                mapping.lines.setdefault(name, other.lines[name])

    def _count(self, event: Any, values: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise self._problem(event, (), f"more than the limit of {MAX_VALUES:,} values, aliases included")

    def _problem(self, event: Any, key: Key, text: str) -> ConfigError:
        return problem(f"{self._name}:{_line(event)}", key, text)

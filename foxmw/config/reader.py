"""Checks one document (the file, or a FOXMW setting) against the schema, and flattens it."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import Field, ValidationError

from foxmw.config import rules
from foxmw.config.entries import EMPTY, Entries, Entry, nested
from foxmw.config.problems import Key, dotted, expectation, problem, unknown_key
from foxmw.config.schema import Config
from foxmw.config.section import Section, public_fields
from foxmw.config.shapes import Shape, adapter, all_keys, field_shape, shape_of
from foxmw.config.values import as_list
from foxmw.config.variables import UnsetVariable, expand
from foxmw.config.yaml_file import MAX_DEPTH, Unquoted
from foxmw.errors import ConfigError

_BOOLEANS = {"true": True, "false": False}
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,99})")
_FLOAT = re.compile(r"[-+]?(?:[0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))(?:[eE][-+]?[0-9]+)?")


class Document(Config):
    """What a user writes."""

    spiders: dict[str, Config] = Field({}, description="Options for one spider, by its name.")


class Reader:
    """`spider` is the one that runs: the sections of others may use variables that are not set."""

    def __init__(self, name: str, spider: str | None = None) -> None:
        self._name, self._spider = name, spider

    def read(self, data: object) -> Entries:
        where = f"{self._name}:1" if hasattr(data, "lines") or isinstance(data, Unquoted) else self._name
        return {} if data is None else dict(self._mapping(shape_of(Document), data, (), where))

    def _entries(self, shape: Shape, value: Any, key: Key, where: str) -> Iterator[tuple[Key, Entry]]:
        if shape.section or shape.entry:
            if value is None and shape.optional:
                yield key, Entry(None, where)
            elif value is None or value == {}:
                yield key, Entry(EMPTY, where)
            else:
                yield from self._mapping(shape, value, key, where)
        elif value is not None or shape.optional or not shape.item:
            try:
                yield key, Entry(self._value(shape, value, key, where), where)
            except ConfigError as error:
                if not (isinstance(error.__context__, UnsetVariable) and self._is_for_another_spider(key)):
                    raise

    def _mapping(self, shape: Shape, data: Any, key: Key, where: str) -> Iterator[tuple[Key, Entry]]:
        if not isinstance(data, Mapping):
            raise problem(where, key, _expected_mapping(shape.section, data))
        places: dict[Any, str] = {}
        for written, value in data.items():
            here = self._where(data, written, where)
            with _located(here, (*key, str(written))):
                name, inner = _child(shape, written)
            if name in places:
                raise problem(here, (*key, written), f"repeated key: the same as {name} at {places[name]}")
            places[name] = here
            yield from self._entries(inner, value, (*key, name), here)
        if shape.section:
            rules.check_keys(shape.section, data, key, places)

    def _value(self, shape: Shape, value: Any, key: Key, where: str) -> Any:
        with _located(where, key):
            if shape.item and value is not None:
                return self._list(shape, value, key, where)
            if shape.annotation is Any:
                value = _untyped(value)
            else:
                value = adapter(shape.annotation).validate_python(_plain(expand(value)))
            rules.check_value(key, value)
            return value

    def _list(self, shape: Shape, data: Any, key: Key, where: str) -> Any:
        items: Any = as_list(data)
        if isinstance(items, Mapping | bytes) or not isinstance(items, Collection):
            raise ValueError("expected a list, such as [a, b] or lines that start with `- `")
        inner = shape_of(shape.item)
        read = self._record if inner.section else self._value
        return tuple(read(inner, item, (*key, n), self._where(items, n, where)) for n, item in enumerate(items))

    def _record(self, shape: Shape, data: Any, key: Key, where: str) -> Section:
        assert shape.section
        entries = {inner[len(key) :]: entry for inner, entry in self._mapping(shape, data, key, where)}
        with _located(where, key):
            record = shape.section.model_validate(nested(entries))
            rules.check_value(key, record)
            return record

    def _where(self, container: Any, name: object, default: str) -> str:
        return f"{self._name}:{container.lines[name]}" if hasattr(container, "lines") else default

    def _is_for_another_spider(self, key: Key) -> bool:
        in_record = any(isinstance(name, int) for name in key[:-1])
        return key[0] == "spiders" and key[1] != self._spider and not in_record


@contextmanager
def _located(where: str, key: Key) -> Iterator[None]:
    try:
        yield
    except ConfigError:
        raise
    except ValidationError as error:
        first = error.errors()[0]
        raise problem(where, (*key, *first["loc"]), expectation(first)) from None
    except ValueError as error:
        raise problem(where, key, str(error)) from None


def _child(shape: Shape, written: object) -> tuple[Any, Shape]:
    """A key in its usual spelling, and the shape of its value."""
    if shape.entry:
        return adapter(shape.entry[0]).validate_python(written), shape_of(shape.entry[1])
    assert shape.section
    fields = public_fields(shape.section)
    if written in fields:
        return written, field_shape(fields[str(written)])
    text = unknown_key(written, fields)
    if re.fullmatch(r"\w+:\S.*", str(written)):
        raise ValueError(f"{text} A colon needs a space after it.")
    homes = [dotted(key) for key in all_keys(Document) if key[-1] == written]
    if not homes:
        raise ValueError(text)
    raise ValueError(f"{text} A key of that name belongs at {' or '.join(homes)}.")


def _expected_mapping(section: type[Section] | None, given: object) -> str:
    if isinstance(given, str) and re.match(r"[\w.-]+\s*(=|:[^ /])", given):
        return "expected lines of `key: value`, with a colon and a plain space after each key"
    if section is None:
        return "expected a mapping"
    fields = public_fields(section)
    example = ", such as {enabled: true}," if "enabled" in fields else ""
    return f"expected a mapping{example} with keys among: {', '.join(fields)}"


def _plain(value: object) -> object:
    return str(value) if isinstance(value, Unquoted) else value


def _untyped(value: object, depth: int = 0) -> object:
    """A value that the schema has no type for. Only unmistakable booleans and numbers stop being text."""
    if depth > MAX_DEPTH:
        raise ValueError(f"nested deeper than the limit of {MAX_DEPTH}")
    if isinstance(value, dict) and (type(value) is dict or hasattr(value, "lines")):
        return {name: _untyped(item, depth + 1) for name, item in value.items()}
    if isinstance(value, list):
        return [_untyped(item, depth + 1) for item in value]
    value = expand(value)
    if not isinstance(value, Unquoted):
        return value
    if _INTEGER.fullmatch(value):
        return int(value)
    return float(value) if _FLOAT.fullmatch(value) else _BOOLEANS.get(value.lower(), str(value))

"""Looks into the schema: what kind of value each key takes."""

from collections.abc import Iterator
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

from pydantic import BeforeValidator, ConfigDict, TypeAdapter
from pydantic.fields import FieldInfo

from foxmw.config.problems import Key
from foxmw.config.section import Section, public_fields


class Shape(NamedTuple):
    annotation: Any
    optional: bool
    section: type[Section] | None
    """Set for a mapping with fixed keys."""
    entry: tuple[Any, Any] | None
    """The types of the keys and values of any other mapping."""
    item: Any
    """The type of a list's items."""
    parser: Any
    """The function that reads it from text, if it has one."""


@cache
def shape_of(annotation: Any) -> Shape:
    core, optional, parser = annotation, False, None
    while get_origin(core) in (Annotated, Union, UnionType):
        optional |= NoneType in get_args(core)
        core, *notes = get_args(core)
        parser = next((note.func for note in notes if isinstance(note, BeforeValidator)), parser)
    origin, arguments = get_origin(core), get_args(core)
    return Shape(
        annotation,
        optional or core is Any,
        core if origin is None and isinstance(core, type) and issubclass(core, Section) else None,
        (arguments[0], arguments[1]) if origin is dict else None,
        arguments[0] if origin in (tuple, frozenset) else None,
        parser,
    )


@cache
def field_shape(field: FieldInfo) -> Shape:
    return shape_of(field.rebuild_annotation())


@cache
def adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation, config=ConfigDict(coerce_numbers_to_str=True))


def all_keys(section: type[Section], prefix: Key = ()) -> Iterator[Key]:
    """Every fixed key in and below a section."""
    for name, field in public_fields(section).items():
        yield (*prefix, name)
        if inner := field_shape(field).section:
            yield from all_keys(inner, (*prefix, name))

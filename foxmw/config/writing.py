"""Values as a user would write them in the file."""

import json
import re
from collections.abc import Mapping
from typing import Any

from foxmw.config.section import Section, public_fields
from foxmw.config.shapes import Shape, field_shape, shape_of
from foxmw.config.values import parse_duration, parse_size

_NEEDS_NO_QUOTES = re.compile(r"(?!null$)[\w./][\w./-]*", re.IGNORECASE)


def written_duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= size and not seconds % size:
            return f"{seconds / size:.10g}{unit}"
    return f"{seconds * 1000:.10g}ms" if 0 < seconds < 1 else f"{seconds:.10g}s"


def written(value: Any, shape: Shape) -> str:
    """One line of YAML."""
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, Section):
        fields = public_fields(type(value))
        return _braces(
            {name: written(item, field_shape(fields[name])) for name, item in value if name in value.model_fields_set}
        )
    if shape.entry:
        return _braces({name: written(item, shape_of(shape.entry[1])) for name, item in value.items()})
    if shape.item:
        items = sorted(value) if isinstance(value, frozenset) else value
        return f"[{', '.join(written(item, shape_of(shape.item)) for item in items)}]"
    if shape.parser is parse_duration:
        return written_duration(value)
    if shape.parser is parse_size and value and not value % 10**6:
        return f"{value // 10**6}MB"
    if isinstance(value, float):
        return f"{value:.10g}"
    return str(value) if _NEEDS_NO_QUOTES.fullmatch(str(value)) else json.dumps(str(value))


def _braces(items: Mapping[Any, str]) -> str:
    return "{" + ", ".join(f"{name}: {text}" for name, text in items.items()) + "}"

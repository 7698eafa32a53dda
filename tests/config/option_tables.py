"""Writes the option tables of docs/configuration.md: `python -m tests.config.option_tables`."""

from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from foxmw.config.problems import dotted
from foxmw.config.reader import Document
from foxmw.config.schema import Domain, Layers, Pacing, RequestOptions, Scope
from foxmw.config.scrapy_settings import CARRIED
from foxmw.config.section import public_fields
from foxmw.config.shapes import field_shape, shape_of
from foxmw.config.values import parse_duration, parse_size
from foxmw.config.writing import written
from tests.support.paths import ROOT

PAGE = ROOT / "docs" / "configuration.md"
MARK = "<!-- Generated from here on by `python -m tests.config.option_tables`. -->\n"
NAMES = {bool: "boolean", int: "whole number", float: "number", str: "text", Path: "path", Any: "import path"}


def kind(shape):
    if shape.section or shape.entry:
        return "mapping"
    if shape.item:
        return f"list: {kind(shape_of(shape.item))}"
    if shape.parser in (parse_duration, parse_size):
        return shape.parser.__name__.removeprefix("parse_")
    core = shape.annotation
    while get_origin(core) not in (None, Literal):
        core = get_args(core)[0]
    return NAMES.get(core) or ", ".join(f"`{choice}`" for choice in get_args(core))


def default(name, field):
    if name == "user_agent" and field.default:
        return "`foxmw/<version>`"
    return "required" if field.is_required() else f"`{written(field.default, field_shape(field))}`"


def tables(section, key, without=(), intro=""):
    fields = {name: field for name, field in public_fields(section).items() if name not in without}
    rows = [
        f"| `{name}` | {kind(field_shape(field))} | {default(name, field)} | {field.description} |"
        for name, field in fields.items()
        if not field.default_factory
    ]
    title = f"`{dotted(key).replace('.[]', '[]')}`" if key else "Top level"
    head = [
        f"### {title}",
        "",
        *([intro, ""] if intro else []),
        "| Key | Type | Default | Meaning |",
        "|---|---|---|---|",
    ]
    yield "\n".join(head + rows)
    for name, field in fields.items():
        shape = field_shape(field)
        if shape.section:
            yield from tables(shape.section, (*key, name))
        elif shape.item and (inner := shape_of(shape.item).section):
            yield from tables(inner, (*key, name, "[]"))


def generated():
    settings = [f"| `{name}` | `{layer}.{option}` |" for name, (layer, option, _) in CARRIED.items()]
    parts = [
        "## Scrapy settings and their keys",
        "\n".join(["| Setting | Key under `middleware` |", "|---|---|", *settings]),
        "## Options",
        *tables(Document, ()),
        *tables(
            Scope,
            ("limiter", "scopes", "NAME"),
            Pacing.model_fields,
            "The keys of `middleware.ratelimit` except `enabled`, and:",
        ),
        *tables(
            Domain,
            ("domains", "HOST"),
            Layers.model_fields,
            "The sections of `middleware` except `custom`, and:",
        ),
        *tables(RequestOptions, ('meta["foxmw"]',)),
    ]
    return PAGE.read_text().partition(MARK)[0] + MARK + "\n" + "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(generated())

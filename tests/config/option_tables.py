"""Writes the option tables of docs/configuration.md: `python -m tests.config.option_tables`."""

from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import SecretStr

from foxmw.builder import ORDER, load_config
from foxmw.cli.output import yaml_line
from foxmw.config.problems import dotted
from foxmw.config.schema import Domain, Pacing, Scope, schema_for
from foxmw.config.section import Section, public_fields
from foxmw.config.values import parse_duration, parse_size
from foxmw.meta import RequestOptions
from foxmw.middleware.proxies.address import Address
from tests.support.paths import ROOT

PAGE = ROOT / "docs" / "configuration.md"
MARK = "<!-- Generated from here on by `python -m tests.config.option_tables`. -->\n"
HEAD = ["| Key | Type | Default | Meaning |", "|---|---|---|---|"]
NAMES = {bool: "boolean", int: "whole number", float: "number", str: "text", Path: "path", Any: "import path"}
NAMES |= {SecretStr: "secret", Address: "text"}


def kind(annotation):
    """A type in words, and the section that it is or holds, if any."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return ", ".join(f"`{choice}`" for choice in arguments), None
    if origin in (tuple, frozenset):
        words, section = kind(arguments[0])
        return f"list: {words}", section
    if origin is dict:
        return "mapping", None
    for note in arguments[1:]:
        if getattr(note, "func", None) in (parse_duration, parse_size):
            return note.func.__name__.removeprefix("parse_"), None
    if origin:
        return kind(arguments[0])
    return (NAMES[annotation], None) if annotation in NAMES else ("mapping", annotation)


def default(section, name, field):
    if name == "user_agent" and field.default:
        return "`foxmw/<version>`"
    if field.is_required() or name in section.required:
        return "required"
    return f"`{yaml_line(section.model_construct().written(name))}`"


def rows(section, prefix="", without=()):
    """One for each option, also those of inner sections."""
    settings = {option: name for name, option in reversed(getattr(section, "settings", {}).items())}
    for name, field in public_fields(section).items():
        words, inner = kind(field.rebuild_annotation())
        if name in without or (name == "enabled" and name not in settings):
            continue
        if not field.default_factory:
            meaning = " ".join(
                filter(
                    None, [name != "enabled" and field.description, name in settings and f"From `{settings[name]}`."]
                )
            )
            yield f"| `{prefix}{name}` | {words} | {default(section, name, field)} | {meaning} |"
        if inner and issubclass(inner, Section) and inner is not Scope:
            yield from rows(inner, f"{prefix}{name}{'[]' if words.startswith('list') else ''}.")


def table(key, section, without=(), intro=""):
    title = f"`{dotted(key)}`" if key else "Top level"
    return "\n".join([f"### {title}", "", *([intro, ""] if intro else []), *HEAD, *rows(section, without=without)])


def home(section):
    return ("domains", "HOST") if section.options.only_by_domain else (section.parent,)


def generated():
    sections = [cls.config_section for cls in ORDER]
    schema, layers = schema_for(load_config().loaded.sections), [each.name for each in sections]
    parts = [name for name, field in public_fields(schema.document).items() if field.default_factory]
    tables = [
        table((), schema.document, parts),
        *(table((*home(each), each.name), each.options) for each in sections),
        *(table((name,), kind(schema.document.model_fields[name].annotation)[1], layers) for name in parts),
        table(("limiter", "scopes", "NAME"), Scope, Pacing.model_fields, "The limits of `middleware.ratelimit`, and:"),
        table(("domains", "HOST"), Domain, (), "The sections of `middleware` except `custom`, and:"),
        table(('meta["foxmw"]',), RequestOptions),
    ]
    return PAGE.read_text().partition(MARK)[0] + MARK + "\n" + "\n\n".join(["## Options", *tables]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(generated())

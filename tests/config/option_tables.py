"""Writes the option tables of docs/configuration.md: `python -m tests.config.option_tables`."""

import re
from itertools import chain
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import SecretStr

from foxmw.builder import ORDER, load_config
from foxmw.cli.output import yaml_line
from foxmw.config.schema import Domain, Middlewares, Pacing, Scope, schema_for
from foxmw.config.section import Section, public_fields
from foxmw.config.values import parse_duration, parse_size
from foxmw.meta import RequestOptions
from foxmw.middleware.proxies.address import ProxyAddress
from tests.support.paths import ROOT

PAGE = ROOT / "docs" / "configuration.md"
MARK = "<!-- Generated from here on by `python -m tests.config.option_tables`. -->\n"
HEAD = ["| Key | Default | Meaning |", "|---|---|---|"]
NAMES = {bool: "boolean", int: "whole number", float: "number", str: "text", Path: "path", Any: "import path"}
NAMES |= {SecretStr: "secret", ProxyAddress: "text"}


def kind(annotation):
    """A type in words, and the section that it is or holds, if any."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return "one of " + ", ".join(f"`{choice}`" for choice in arguments), None
    if origin in (tuple, frozenset):
        words, section = kind(arguments[0])
        return words.replace("one of", "any of") if words.startswith("one of") else "list", section
    if origin is dict:
        return "mapping", None
    for note in arguments[1:]:
        if getattr(note, "func", None) in (parse_duration, parse_size):
            return note.func.__name__.removeprefix("parse_"), None
    if origin:
        return kind(arguments[0])
    return (NAMES[annotation], None) if annotation in NAMES else ("mapping", annotation)


def default(section, name, field, words):
    """A null default does not show that the value takes a unit."""
    if name == "user_agent" and field.default:
        return "`foxmw/<version>`"
    if field.is_required() or name in section.required:
        return "required"
    written = yaml_line(section.model_construct().written(name))
    return f"`null` ({words})" if written == "null" and words in ("duration", "size") else f"`{written}`"


def choices(words, description):
    """A sentence with an option's choices, unless its description has them all."""
    is_told = all(choice in description for choice in re.findall(r"`\w+`", words))
    return "" if is_told else f"{words.capitalize()}."


def rows(section, prefix="", without=()):
    """One for each option, also those of inner sections."""
    settings = {option: name for name, option in reversed(getattr(section, "settings", {}).items())}
    for name, field in public_fields(section).items():
        words, inner = kind(field.rebuild_annotation())
        if name in (*without, "enabled"):
            continue
        if not field.default_factory:
            source = name in settings and f"From `{settings[name]}`."
            sentences = field.description, choices(words, field.description), source
            meaning = " ".join(filter(None, sentences))
            yield f"| `{prefix}{name}` | {default(section, name, field, words)} | {meaning} |"
        if inner and issubclass(inner, Section) and inner is not Scope:
            yield from rows(inner, f"{prefix}{name}{'[]' if words.startswith('list') else ''}.")


def table(title, intro, *groups):
    return "\n".join([f"### {title}", "", *([intro, ""] if intro else []), *HEAD, *chain(*groups)])


def layer_rows(sections):
    return (row for each in sections for row in rows(each.options, f"{each.name}."))


def generated():
    sections = [cls.config_section for cls in ORDER]
    document = schema_for(load_config().loaded.sections).document
    by_domain = [each for each in sections if each.options.only_by_domain]
    layers = [each for each in sections if each.parent == "middleware" and each not in by_domain]
    tables = [
        table("Under `middleware`", "", layer_rows(layers), rows(Middlewares)),
        table(
            "Under `domains.HOST`",
            "An entry also takes the keys above, except `custom`.",
            rows(Domain),
            layer_rows(by_domain),
        ),
        table(
            "At the top level",
            "A scope also takes the keys of `ratelimit`.",
            rows(document, without=["middleware"]),
            rows(Scope, "limiter.scopes.NAME.", Pacing.model_fields),
        ),
        table('In `meta["foxmw"]`', "", rows(RequestOptions)),
    ]
    return PAGE.read_text().partition(MARK)[0] + MARK + "\n" + "\n\n".join(["## Options", *tables]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(generated())

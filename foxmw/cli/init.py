"""`foxmw init`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

from foxmw.cli.output import say
from foxmw.cli.project import SWITCH_ON, Project
from foxmw.config.entries import Entries
from foxmw.config.problems import Key
from foxmw.config.schema import Config
from foxmw.config.section import Section, public_fields
from foxmw.config.shapes import field_shape
from foxmw.config.sources import FILE_NAME, named_file, project_root, short_path
from foxmw.config.writing import written
from foxmw.errors import ConfigError
from foxmw.files import failing_as_state_error

SUMMARY = "Write a commented config from the project's settings, and show the line that switches foxmw on."

_HEAD = """\
# foxmw's config. Each comment shows an option with its present value: the default, or the
# Scrapy setting named beside it. Remove the "# " to change it; it then overrides settings.py.
# `foxmw check` checks this file, and `foxmw explain URL` shows what applies to a page.
"""
_TAIL = """
domains:  # Options for a host and its subdomains.
  # example.com: {ratelimit: {requests_per_sec: 1}, concurrency: {per_domain: 1}}

spiders:  # Any of the above, for one spider.
  # news: {middleware: {deltafetch: {enabled: true}}}
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "An existing file is never overwritten."


def run(arguments: Namespace) -> int:
    project = Project({})
    usual = named_file(project.settings) or project_root() / FILE_NAME
    file = Path(arguments.config).absolute() if arguments.config else usual
    carried = {key: entry for key, entry in project.setup().resolved.entries.items() if entry.from_scrapy}
    text = "\n".join([_HEAD.rstrip(), *_lines(Config, (), carried), _TAIL])
    if file.exists():
        raise ConfigError(f"{short_path(file)} exists, and is left as it is. `foxmw check` checks it.")
    with failing_as_state_error("write", file), file.open("x", encoding="utf-8") as stream:
        stream.write(text)
    say(f"Wrote {short_path(file)}.")
    print("The project's settings already switch foxmw on." if project.uses_foxmw else SWITCH_ON)
    if file != usual:
        say(f"Also set FOXMW_CONFIG = {str(file)!r}")
    return 0


def _lines(section: type[Section], prefix: Key, carried: Entries) -> Iterator[str]:
    indent = "  " * len(prefix)
    for name, field in public_fields(section).items():
        key, shape = (*prefix, name), field_shape(field)
        if name == "domains":
            continue
        if not prefix:
            yield ""
        if name == "concurrency":
            # On one line, since even an empty section would end the use of Scrapy's default.
            cap = carried.get((*key, "per_domain"))
            value, note = (cap.value, f" From {cap.where}.") if cap else (0, "")
            yield f"{indent}# {name}: {{per_domain: {value}}}  # Requests in flight to one host.{note}"
        elif shape.section and not shape.optional:
            yield f"{indent}{name}:"
            yield from _lines(shape.section, key, carried)
        else:
            entry = carried.get(key)
            value, note = (entry.value, f" From {entry.where}.") if entry else (field.default, "")
            yield f"{indent}# {name}: {written(value, shape)}  # {field.description}{note}"

"""`foxmw init`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

from scrapy.settings import Settings

from foxmw.cli.output import say, yaml_line
from foxmw.cli.project import ADDON_LINE, Project
from foxmw.config.entries import Entry, Tree
from foxmw.config.options import LayerOptions
from foxmw.config.section import Section, public_fields
from foxmw.config.sources import FILE_NAME, named_file, short_path
from foxmw.config.values import project_root
from foxmw.errors import ConfigError
from foxmw.state.files import failing_as_state_error

SUMMARY = "Write a commented config from the project's settings, and show the line that switches foxmw on."

_HEAD = """\
# foxmw's config. Each comment shows an option with its present value: the default, or the
# Scrapy setting named beside it. Remove the "# " to change it; it then overrides settings.py.
# `foxmw check` checks this file, and `foxmw explain URL` shows what applies to a page.
"""
_SWITCH_ON = f"""Add one of these lines to settings.py:
    {ADDON_LINE}
    DOWNLOADER_MIDDLEWARES = {{"foxmw.ChainMiddleware": 540}}"""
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
    config = project.base.config
    text = "\n".join([_HEAD.rstrip(), *_lines(type(config)(), config, config.loaded.tree), _TAIL])
    if file.exists():
        raise ConfigError(f"{short_path(file)} exists, and is left as it is. `foxmw check` checks it.")
    with failing_as_state_error("write", file), file.open("x", encoding="utf-8") as stream:
        stream.write(text)
    say(f"Wrote {short_path(file)}.")
    print("The project's settings already switch foxmw on." if project.base.uses_foxmw else _SWITCH_ON)
    if file != usual:
        say(f"Also set FOXMW_CONFIG = {str(file)!r}")
    return 0


def _lines(defaults: Section, loaded: Section, tree: Tree, indent: str = "") -> Iterator[str]:
    """Each option as a comment. Of the loaded values only Scrapy's settings show, since others may be secrets."""
    for name, field in public_fields(type(defaults)).items():
        if name == "domains":
            continue
        if not indent:
            yield ""
        default, node = getattr(defaults, name), tree.get(name, {})
        if not isinstance(default, Section):
            carried = isinstance(node, Entry) and node.from_scrapy
            value = yaml_line((loaded if carried else defaults).written(name))
            yield f"{indent}# {name}: {value}  # {field.description}" + (f" From {node.where}." if carried else "")
        elif _counts_when_empty(default):
            values = {key: getattr(loaded, name).written(key) for key in _from_scrapy(default, node)}
            notes = [f"{type(default).model_fields[key].description} From {node[key].where}." for key in values]
            yield f"{indent}# {name}: {yaml_line(values)}  # {' '.join(notes)}"
        else:
            yield f"{indent}{name}:"
            yield from _lines(default, getattr(loaded, name), node, indent + "  ")


def _counts_when_empty(section: Section) -> bool:
    """Whether an empty section changes the config, in which case its name must be commented out too."""
    settings = Settings()
    return isinstance(section, LayerOptions) and section.implied({}, settings) != section.implied(None, settings)


def _from_scrapy(section: Section, tree: Tree) -> list[str]:
    return [name for name in public_fields(type(section)) if getattr(tree.get(name), "from_scrapy", False)]

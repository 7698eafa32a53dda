"""`foxmw check`."""

from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from foxmw.cli.output import say, say_json, warn
from foxmw.cli.project import ADDON_LINE, Project, Setup
from foxmw.config.differences import differences
from foxmw.config.problems import abridged, suggestion
from foxmw.config.sources import short_path
from foxmw.errors import ConfigError

SUMMARY = "Check the config as a crawl would at its start, without sending anything."
_SHOWN_SPIDERS = 5


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help="the same as --config")
    parser.add_argument(
        "--spiders", action="store_true", help="show each spider's chain, and what differs from stock Scrapy"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(arguments: Namespace) -> int:
    if arguments.file and arguments.config:
        arguments.usage_error("give FILE or --config, not both")
    try:
        result = _check(Project(arguments.file or arguments.config), arguments.spiders)
    except ConfigError as error:
        if not arguments.json:
            raise
        say_json({"ok": False, "error": str(error)})
        return 1
    if arguments.json:
        say_json(result)
    else:
        _print(result, arguments.spiders)
    return 0


def _check(project: Project, every_spider: bool) -> dict[str, Any]:
    base = project.base
    warnings = [
        f"spiders.{name} names no spider of this project{suggestion(name, project.spiders)}"
        for name in project.sections
        if project.spiders and name not in project.spiders
    ]
    if project.exists and not base.uses_foxmw:
        warnings.append(f"The project's settings do not switch foxmw on. Add this to settings.py: {ADDON_LINE}")
    summary, spiders = _summary(base), {}
    for name in sorted({*project.sections, *(project.spiders if every_spider else ())}):
        setup = project.setup(name)
        spiders[name] = _summary(setup, dropped=base.uses_foxmw and not setup.uses_foxmw)
    if dropped := [name for name, each in spiders.items() if not each["chain"]]:
        warnings.append(
            f"foxmw is off for {abridged(dropped, _SHOWN_SPIDERS)}, whose own settings leave it out. "
            "A spider's DOWNLOADER_MIDDLEWARES or ADDONS replaces the project's."
        )
    file = base.config.file
    return {"ok": True, "file": file and short_path(file), "warnings": warnings, **summary, "spiders": spiders}


def _summary(setup: Setup, *, dropped: bool = False) -> dict[str, list[str]]:
    setup.import_components()
    if dropped:
        return {"chain": [], "differences": []}
    return {"chain": setup.chain(), "differences": differences(setup.config, setup.settings)}


def _print(result: dict[str, Any], every_spider: bool) -> None:
    for warning in result["warnings"]:
        warn(warning)
    say(f"{result['file']} is valid." if result["file"] else "There is no config file. The settings are valid.")
    if not every_spider:
        return
    _print_group("The project", result["chain"], result["differences"])
    # Spiders that are set up alike share a paragraph, without the lines already printed for the project.
    groups = defaultdict(list)
    for name, summary in result["spiders"].items():
        own = [line for line in summary["differences"] if line not in result["differences"]]
        groups[tuple(summary["chain"]), tuple(own)].append(name)
    for (chain, lines), names in groups.items():
        if lines or list(chain) != result["chain"]:
            _print_group(abridged(names, _SHOWN_SPIDERS), chain, lines)


def _print_group(title: str, chain: Sequence[str], lines: Sequence[str]) -> None:
    say()
    say(f"{title}: {' > '.join(chain) or 'foxmw is off'}")
    for line in lines:
        say(f"  {line}")

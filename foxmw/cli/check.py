"""`foxmw check`."""

from argparse import ArgumentParser, Namespace
from typing import Any

from foxmw.cli.output import say, say_json, warn
from foxmw.cli.project import SWITCH_ON, Project, Setup
from foxmw.config.describe import differences
from foxmw.config.problems import suggestion
from foxmw.config.sources import short_path
from foxmw.errors import ConfigError

SUMMARY = "Check the config as a crawl would at its start, without sending anything."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help="the same as --config")
    parser.add_argument(
        "--spiders", action="store_true", help="show each spider's chain, and what differs from stock Scrapy"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(arguments: Namespace) -> int:
    if arguments.file and arguments.config:
        arguments.refuse("give FILE or --config, not both")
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
    base = project.setup()
    file, sections = base.resolved.config.file, base.resolved.spiders
    names = sorted({*sections, *(project.spiders if every_spider else ())})
    warnings = [
        f"spiders.{name} names no spider of this project{suggestion(name, project.spiders)}"
        for name in sections
        if project.spiders and name not in project.spiders
    ]
    if project.exists and not project.uses_foxmw:
        warnings.append(f"The project's settings do not switch foxmw on. {' '.join(SWITCH_ON.split())}")
    spiders = {name: _summary(project.setup(name)) for name in names}
    return {
        "ok": True,
        "file": file and short_path(file),
        "warnings": warnings,
        **_summary(base),
        "spiders": spiders,
    }


def _summary(setup: Setup) -> dict[str, list[str]]:
    return {"chain": setup.chain(), "differences": differences(setup.resolved.config, setup.settings)}


def _print(result: dict[str, Any], every_spider: bool) -> None:
    for warning in result["warnings"]:
        warn(warning)
    say(f"{result['file']} is valid." if result["file"] else "There is no config file. The settings are valid.")
    if every_spider:
        for name, summary in (result["spiders"] or {"Any spider": result}).items():
            say()
            say(f"{name}: {' > '.join(summary['chain'])}")
            for line in summary["differences"]:
                say(f"  {line}")

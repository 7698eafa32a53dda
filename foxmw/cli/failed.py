"""`foxmw failed`."""

import json
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime
from typing import Any

from foxmw.cli.output import say
from foxmw.cli.project import Project
from foxmw.crawler.lost.store import LostFile, list_path
from foxmw.monitor.text import safe_error
from foxmw.state.files import names_beside
from foxmw.urls import redact

SUMMARY = "List the requests that crawls have lost, and that no later run has fetched."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--spider", metavar="NAME", help="only this spider's requests")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.epilog = "To fetch them: scrapy crawl NAME -s FOXMW_RETRY_FAILED=1"


def run(arguments: Namespace) -> int:
    project = Project(arguments.config)
    stored = names_beside(list_path(project.base.config.state_dir, "any"))
    if arguments.spider and arguments.spider not in stored:
        project.require_spider(arguments.spider)
    names = [arguments.spider] if arguments.spider else sorted({*project.spiders, *project.sections, *stored})
    # Printed as they are read, since there may be millions.
    (_print_json if arguments.json else _print_lines)(row for name in names for row in _rows(project, name))
    return 0


def _rows(project: Project, spider: str) -> Iterator[dict[str, Any]]:
    with closing(LostFile(list_path(project.setup(spider).config.state_dir, spider), time.time())) as file:
        for entry in file:
            yield {
                "spider": spider,
                "time": datetime.fromtimestamp(entry.time).astimezone().isoformat(timespec="seconds"),
                "reason": entry.reason,
                "method": entry.method,
                "url": redact(entry.url),
                "detail": safe_error(entry.detail),
                "stored": entry.request is not None,
            }


def _print_json(rows: Iterator[dict[str, Any]]) -> None:
    print("[", end="")
    for number, row in enumerate(rows):
        print("," if number else "", json.dumps(row), sep="\n  ", end="")
    print("\n]")


def _print_lines(rows: Iterator[dict[str, Any]]) -> None:
    row = None
    for row in rows:
        line = "{spider}  {time}  {reason:14}  {method} {url}  {detail}".format_map(row)
        say(line if row["stored"] else f"{line}  (cannot be sent again)")
    if row is None:
        say("No lost requests are listed.")

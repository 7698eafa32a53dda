"""`foxmw state`."""

import asyncio
import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from typing import Any

from foxmw.builder import shared_by
from foxmw.cli.output import say, say_json, say_table
from foxmw.cli.project import Project
from foxmw.config.problems import suggestion
from foxmw.config.schema import Config
from foxmw.config.values import parse_host
from foxmw.errors import StateError
from foxmw.middleware import Cookies
from foxmw.middleware.cookies.file import CookieFile, default_path
from foxmw.middleware.deltafetch.state import count_marks, forget_marks
from foxmw.monitor.text import plural
from foxmw.state.files import names_beside
from foxmw.urls import DomainMap

SUMMARY = "Show or forget what runs have kept: DeltaFetch's marks, and cookies."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["show", "forget"], default="show", help="default: show")
    parser.add_argument("--spider", metavar="NAME", help="only this spider's state; `forget` needs it")
    parser.add_argument("--marks", action="store_true", help="forget all its marks")
    parser.add_argument("--cookies", action="store_true", help="forget all its cookies")
    parser.add_argument("--page", metavar="URL", help="forget one page's mark, by URL or deltafetch_key")
    parser.add_argument("--host", type=parse_host, help="forget the cookies of one host and its subdomains")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.epilog = "With nothing narrower, `forget` removes both marks and cookies. Cookie values are never shown."


def run(arguments: Namespace) -> int:
    marks = arguments.marks or arguments.page is not None
    cookies = arguments.cookies or arguments.host is not None
    if arguments.action == "forget" and not arguments.spider:
        arguments.usage_error("forget needs --spider NAME")
    if arguments.action == "show" and (marks or cookies):
        arguments.usage_error("--marks, --cookies, --page and --host go with `forget`")
    project = Project(arguments.config)
    if arguments.action == "show":
        _show(_stored_state(project, arguments.spider), arguments.json)
    else:
        _forget(project, arguments, marks or not cookies, cookies or not marks)
    return 0


def _stored_state(project: Project, only: str | None) -> dict[str, dict[str, Any]]:
    """Each spider that has state. Its own config says where that is."""
    found = {}
    for name in [only] if only else _spider_names(project):
        config = project.setup(name).config
        marks = asyncio.run(count_marks(config)).get(name, 0)
        cookies = Counter(entry.cookie.domain for entry in _cookie_file(config, name).read(time.time()))
        if marks or cookies:
            found[name] = {"marks": marks, "cookies": dict(cookies.most_common())}
    return found


def _spider_names(project: Project) -> list[str]:
    config = project.base.config
    with_cookies = names_beside(default_path(config.state_dir, "any"))
    marked = asyncio.run(count_marks(config))
    names = {*project.spiders, *project.sections, *marked, *with_cookies}
    # A cookie file at a path of the user's belongs to no spider, so it is listed under the default name of a Client.
    return sorted(names) or ["client"]


def _cookie_file(config: Config, spider: str) -> CookieFile:
    return CookieFile(Cookies.from_config(config).options.path or default_path(config.state_dir, spider))


def _show(spiders: dict[str, dict[str, Any]], as_json: bool) -> None:
    if as_json:
        say_json(spiders)
    elif not spiders:
        say("No marks or cookies are stored.")
    else:
        for name, state in spiders.items():
            cookies = sum(state["cookies"].values())
            say(f"{name}: {plural(state['marks'], 'mark')}, {plural(cookies, 'cookie')}")
            say_table([(domain, plural(count, "cookie")) for domain, count in state["cookies"].items()])


def _forget(project: Project, arguments: Namespace, marks: bool, cookies: bool) -> None:
    spider, known = arguments.spider, _spider_names(project)
    config, gone = project.setup(spider).config, {"marks": 0, "cookies": 0}
    if spider not in known and not Cookies.from_config(config).options.path:
        raise StateError(f"No state is stored for {spider!r}{suggestion(spider, known)}")
    if marks:
        gone["marks"] = asyncio.run(forget_marks(config, shared_by(config), spider, arguments.page))
    if cookies:
        gone["cookies"] = _forget_cookies(_cookie_file(config, spider), arguments.host)
    if arguments.json:
        say_json(gone)
    else:
        say(f"Forgot {plural(gone['marks'], 'mark')} and {plural(gone['cookies'], 'cookie')} of {spider}.")


def _forget_cookies(file: CookieFile, host: str | None) -> int:
    now, hosts = time.time(), DomainMap({host: True} if host else {})
    entries = [entry for entry in file.read(now) if hosts.get(entry.cookie.domain, host is None)]
    if entries:
        file.forget(entries, now)
    return len(entries)

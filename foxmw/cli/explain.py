"""`foxmw explain`."""

from argparse import ArgumentParser, Namespace
from typing import Any, NamedTuple

from foxmw.cli.fetching import web_url
from foxmw.cli.output import say, say_json, say_table, yaml_line
from foxmw.cli.project import Project, Setup
from foxmw.config.entries import Tree, branch, places
from foxmw.config.scrapy_settings import setting
from foxmw.config.section import Section, public_fields
from foxmw.config.sources import short_path
from foxmw.urls import origin_of, redact

SUMMARY = "Show the chain that a URL meets, each of its limits, and where each was set."


class Row(NamedTuple):
    key: str
    value: Any
    text: str
    source: str


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("url", metavar="URL", type=web_url, help="it is not fetched")
    parser.add_argument("--spider", metavar="NAME", help="with this spider's custom_settings and section")
    parser.add_argument("--all", action="store_true", help="also list the options that are at their defaults")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(arguments: Namespace) -> int:
    project = Project(arguments.config)
    if arguments.spider:
        project.require_spider(arguments.spider)
    setup, host = project.setup(arguments.spider), origin_of(arguments.url).host
    config, chain = setup.config, setup.chain(host)
    domain = config.by_domain.domain_for(host)
    facts = {
        "url": redact(arguments.url),
        "spider": arguments.spider,
        "file": config.file and short_path(config.file),
        "domain": domain,
        "budget": domain if domain and config.domains[domain].shared else host,
    }
    tables = _tables(setup, host, domain, chain, arguments.all)
    if arguments.json:
        found = {
            title: {row.key: {"value": row.value, "source": row.source} for row in rows}
            for title, rows in tables.items()
        }
        say_json({**facts, "chain": chain, **found})
        return 0
    say_table([(name, str(fact)) for name, fact in facts.items() if fact] + [("chain", " > ".join(chain))])
    for title, rows in tables.items():
        if rows:
            say()
            say(title.capitalize())
            say_table([(row.key, row.text, row.source) for row in rows])
    return 0


def _tables(setup: Setup, host: str, domain: str | None, chain: list[str], everything: bool) -> dict[str, list[Row]]:
    config, tree = setup.config, setup.config.loaded.tree
    total = setting(setup.settings, "CONCURRENT_REQUESTS", int)
    limits, options = [Row("in flight, all hosts", total.value, str(total.value), total.where)], []
    for section in config.loaded.sections:
        values, runs = config.options(section, domain), section.name in chain
        sources = branch(tree, "domains", domain or "", section.name) or branch(tree, section.parent, section.name)
        limiting = values.limits(host) if runs else {}
        for name, value in limiting.items():
            row = _row(section.name, values, name, sources)
            limits.append(row if value == row.value else row._replace(value=value, text=yaml_line(value)))
        names = public_fields(section.options) if runs else ["enabled"]
        options += [_row(section.name, values, name, sources) for name in names if name not in limiting]
    for scope, pacing in config.limiter.scopes.items():
        sources = branch(tree, "limiter", "scopes", scope)
        options += [_row(f"limiter.scopes.{scope}", pacing, name, sources) for name in public_fields(type(pacing))]
    options += [
        _row("limiter", config.limiter, "backend", branch(tree, "limiter")),
        _row("", config, "use_scrapy", tree),
    ]
    return {"limits": limits, "options": [row for row in options if everything or row.source != "default"]}


def _row(prefix: str, section: Section, name: str, sources: Tree) -> Row:
    source = places(sources.get(name, {})) or "default"
    return Row(f"{prefix}.{name}".lstrip("."), getattr(section, name), yaml_line(section.written(name)), source)

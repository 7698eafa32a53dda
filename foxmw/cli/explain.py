"""`foxmw explain`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import Any, NamedTuple

from foxmw.cli.fetching import web_url
from foxmw.cli.output import say, say_json, say_table
from foxmw.cli.project import Project, Setup
from foxmw.config.components import PACERS
from foxmw.config.entries import Entries, below
from foxmw.config.schema import Layers
from foxmw.config.scrapy_settings import label, priority_of
from foxmw.config.section import Section, public_fields
from foxmw.config.shapes import field_shape
from foxmw.config.sources import short_path
from foxmw.config.writing import written, written_duration
from foxmw.urls import DomainMap, origin_of, redact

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
    config, chain = setup.resolved.config, setup.chain(host)
    domain = DomainMap(config.domains).domain_for(host)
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
    config, entries = setup.resolved.config, setup.resolved.entries
    layers: Layers = config.domains[domain] if domain else config.middleware
    limits, options = list(_scrapy_limits(setup, host, layers)), []
    for name in Layers.model_fields:
        sources = (domain and below(entries, "domains", domain, name)) or below(entries, "middleware", name)
        for row in _rows(name, getattr(layers, name), sources):
            is_set, is_switch = row.source != "default", row.key.endswith(".enabled")
            if name not in chain:
                options += [row] if is_switch and (is_set or everything) else []
            elif name in PACERS and not is_switch and (is_set or _binds(row, layers)):
                limits.append(row)
            elif is_set or everything:
                options.append(row)
    for name, scope in config.limiter.scopes.items():
        rows = _rows(f"limiter.scopes.{name}", scope, below(entries, "limiter", "scopes", name))
        options += [row for row in rows if everything or row.source != "default"]
    for prefix, section, key in ("limiter", config.limiter, "backend"), ("", config, "use_scrapy"):
        row = _row(prefix, section, key, below(entries, prefix) if prefix else entries)
        options += [row] if everything or row.source != "default" else []
    return {"limits": limits, "options": options}


def _binds(row: Row, layers: Layers) -> bool:
    """Whether a default value is part of a limit."""
    if row.key == "ratelimit.burst_size":
        return bool(layers.ratelimit.rate)
    return not row.key.startswith("ratelimit.")


def _rows(prefix: str, section: Section, sources: Entries) -> list[Row]:
    return [_row(prefix, section, name, sources) for name in public_fields(type(section))]


def _row(prefix: str, section: Section, name: str, sources: Entries) -> Row:
    value, shape = getattr(section, name), field_shape(public_fields(type(section))[name])
    places = dict.fromkeys(entry.where for key, entry in sources.items() if key[0] == name)
    return Row(f"{prefix}.{name}".lstrip("."), value, written(value, shape), ", ".join(places) or "default")


def _scrapy_limits(setup: Setup, host: str, layers: Layers) -> Iterator[Row]:
    """The limits that have no key in the file."""

    def row(key: str, value: float, text: str, setting: str) -> Row:
        return Row(key, value, text, label(setting, priority_of(setup.settings, setting)))

    total = setup.settings.getint("CONCURRENT_REQUESTS")
    yield row("in flight, all hosts", total, str(total), "CONCURRENT_REQUESTS")
    if slot := setup.resolved.config.slots.get(host):
        if slot.concurrency is not None and layers.concurrency.enabled:
            yield row(
                "slot.concurrency",
                slot.concurrency,
                f"{slot.concurrency}, in place of per_domain",
                "DOWNLOAD_SLOTS",
            )
        if slot.delay is not None and layers.ratelimit.enabled:
            yield row(
                "slot.delay", slot.delay, f"{written_duration(slot.delay)}, in place of min_delay", "DOWNLOAD_SLOTS"
            )
    if layers.ratelimit.enabled and (jitter := layers.ratelimit.scrapy_jitter):
        yield row("delay jitter", jitter, f"{jitter:.0%} either way", "DOWNLOAD_DELAY_JITTER")

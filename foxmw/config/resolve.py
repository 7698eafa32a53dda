"""Turns layers of entries into a Config, in which each domain has all its options."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from scrapy.settings import BaseSettings

from foxmw.config.components import PACERS, keeps_scrapy_slots, left_to_scrapy
from foxmw.config.entries import Entries, Entry, below, grouped, merge, nested, under
from foxmw.config.implied import implied_options, switch_on
from foxmw.config.problems import Key, expectation, problem
from foxmw.config.schema import DEFAULT_CONFIG, Config, Domain, Layers, Slot
from foxmw.config.scrapy_settings import download_slots
from foxmw.config.section import Section
from foxmw.config.sources import project_root
from foxmw.urls import DomainMap, normalize_host

S = TypeVar("S", bound=Section)

_PATHS = (("state_dir",), ("monitor", "report"), ("middleware", "cookies", "path"))


@dataclass(frozen=True)
class Resolved:
    config: Config
    entries: Entries
    """Each key that is not at its default. A domain's are under ("domains", name), inherited ones too."""
    spiders: tuple[str, ...]
    """Those that have a section."""


def resolve(layers: list[Entries], settings: BaseSettings | None, file: Path | None) -> Resolved:
    """Later layers win. `settings` is None outside a crawl."""
    merged = merge(*layers)
    use_scrapy = _use_scrapy(merged, settings)
    own_slots = keeps_scrapy_slots(use_scrapy.value)
    if own_slots:
        merged = merge(*map(_without_scrapy_pacing, layers))

    entries = {key: entry for key, entry in merged.items() if key[0] not in ("spiders", "domains")}
    entries["use_scrapy",] = use_scrapy
    _anchor_paths(entries)
    given = below(entries, "middleware")
    entries |= under(("middleware",), implied_options(given, settings, own_slots))
    entries |= under(("monitor", "metrics"), switch_on(below(entries, "monitor", "metrics")))
    base = _build(Config, entries, ())

    domains, own = {}, grouped(below(merged, "domains"))
    refined = {name: merge(*(own[parent] for parent in _parents_first(name) if parent in own)) for name in own}
    for name, refinement in refined.items():
        touched = {key[0] for key in refinement}
        options = merge(_within(given, touched), refinement)
        options |= _within(implied_options(options, settings, own_slots), touched)
        untouched = {layer: getattr(base.middleware, layer) for layer in Layers.model_fields.keys() - touched}
        domains[name] = _build(Domain, options, ("domains", name), **untouched)
        entries |= under(("domains", name), options)

    slots = {} if settings is None or own_slots else _slots(settings, base, DomainMap(refined))
    config = base.model_copy(update={"domains": domains, "slots": slots, "file": file})
    return Resolved(config, entries, tuple(grouped(below(merged, "spiders"))))


def _use_scrapy(merged: Entries, settings: BaseSettings | None) -> Entry:
    chosen = merged.get(("use_scrapy",), Entry((), ""))
    implied = {} if settings is None else left_to_scrapy(settings)
    where = ", ".join(filter(None, [chosen.where, *implied.values()]))
    return Entry(tuple(dict.fromkeys([*chosen.value, *implied])), where or "default")


def _without_scrapy_pacing(layer: Entries) -> Entries:
    """A delay is never applied twice."""
    return {key: entry for key, entry in layer.items() if not (entry.from_scrapy and key[1] in PACERS)}


def _within(entries: Entries, sections: Container[object]) -> Entries:
    return {key: entry for key, entry in entries.items() if key[0] in sections}


def _parents_first(domain: str) -> Iterator[str]:
    labels = domain.split(".")
    return (".".join(labels[start:]) for start in reversed(range(len(labels))))


def _anchor_paths(entries: Entries) -> None:
    root = project_root()
    entries.setdefault(("state_dir",), Entry(DEFAULT_CONFIG.state_dir, "default"))
    for key in _PATHS:
        if key in entries and entries[key].value is not None:
            entries[key] = entries[key]._replace(value=root / entries[key].value)


def _build(section: type[S], entries: Entries, prefix: Key, **ready: Any) -> S:
    _check_delay_range(entries, prefix)
    try:
        return section.model_validate(ready | nested(entries))
    except ValidationError as error:
        first = error.errors()[0]
    # Each value has been checked, so a key is missing: point at its neighbour.
    parent = first["loc"][:-1]
    where = next((entry.where for key, entry in entries.items() if key[: len(parent)] == parent), "config")
    raise problem(where, (*prefix, *first["loc"]), expectation(first))


def _check_delay_range(entries: Entries, prefix: Key) -> None:
    section = ("autothrottle",) if prefix else ("middleware", "autothrottle")
    low, high = entries.get((*section, "min_delay")), entries.get((*section, "max_delay"))
    if low and high and low.value > high.value and not (low.from_scrapy or high.from_scrapy):
        raise problem(low.where, (*prefix, *section, "min_delay"), f"expected at most max_delay ({high.where})")


def _slots(settings: BaseSettings, base: Config, domains: DomainMap[Entries]) -> dict[str, Slot]:
    """DOWNLOAD_SLOTS, without what a `domains` entry says anew."""
    slots, pacing = {}, base.middleware.ratelimit
    for name, slot in download_slots(settings).items():
        refinement = domains.get(normalize_host(name), {})
        changes: dict[str, Any] = {}
        if slot.delay is None and pacing.scrapy_jitter not in (None, slot.jitter):
            changes["delay"] = pacing.min_delay
        if ("ratelimit", "min_delay") in refinement:
            changes["delay"] = None
        if ("concurrency", "per_domain") in refinement:
            changes["concurrency"] = None
        slots[name] = slot.model_copy(update=changes)
    return slots

"""Turns merged entries into a Config: what is implied, and what each domain ends up with."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from scrapy.settings import BaseSettings

from foxmw.config.components import left_to_scrapy
from foxmw.config.entries import RATE_KEYS, Entries, Entry, below, grouped, merge, nested
from foxmw.config.problems import Key, expectation, problem
from foxmw.config.schema import DEFAULT_CONFIG, DEFAULTS, Config, Domain, Layers, Slot
from foxmw.config.scrapy_settings import default_concurrency, delay_jitter, download_slots
from foxmw.config.section import Section
from foxmw.config.sources import project_root
from foxmw.urls import DomainMap, normalize_host

S = TypeVar("S", bound=Section)

_PATHS = (("state_dir",), ("monitor", "report"), ("middleware", "cookies", "path"))
_LIMITS = {*RATE_KEYS, "min_delay", "quota"}


@dataclass(frozen=True)
class Resolved:
    config: Config
    entries: Entries
    """Each key that is not at its default. A domain's are under ("domains", name), inherited ones too."""
    spiders: tuple[str, ...]
    """Those that have a section."""


def resolve(merged: Entries, settings: BaseSettings | None, file: Path | None) -> Resolved:
    """`settings` is None outside a crawl."""
    entries = {key: e for key, e in merged.items() if key[0] not in ("spiders", "domains")}
    _anchor_paths(entries)
    given = below(entries, "middleware")
    entries |= _under(("middleware",), _implied(given, settings))
    entries |= _under(("monitor", "metrics"), _switch_on(below(entries, "monitor", "metrics")))
    if settings is not None and (replaced := left_to_scrapy(settings)):
        chosen = entries.get(("use_scrapy",), Entry((), ""))
        where = ", ".join(filter(None, [chosen.where, *replaced.values()]))
        entries["use_scrapy",] = Entry(tuple(dict.fromkeys([*chosen.value, *replaced])), where)
    base = _build(Config, entries, ())

    domains, own = {}, grouped(below(merged, "domains"))
    refined = {name: merge(*(own[parent] for parent in _lineage(name) if parent in own)) for name in own}
    for name, refinement in refined.items():
        touched = {key[0] for key in refinement}
        inherited = merge({key: e for key, e in given.items() if key[0] in touched}, refinement)
        inherited |= {key: e for key, e in _implied(inherited, settings).items() if key[0] in touched}
        untouched = {layer: getattr(base.middleware, layer) for layer in Layers.model_fields.keys() - touched}
        domains[name] = _build(Domain, inherited, ("domains", name), **untouched)
        entries |= _under(("domains", name), inherited)

    slots = {} if settings is None else _slots(settings, base, DomainMap(refined))
    config = base.model_copy(update={"domains": domains, "slots": slots, "file": file})
    return Resolved(config, entries, tuple(grouped(below(merged, "spiders"))))


def _under(prefix: Key, entries: Entries) -> Entries:
    return {(*prefix, *key): entry for key, entry in entries.items()}


def _lineage(domain: str) -> Iterator[str]:
    labels = domain.split(".")
    return (".".join(labels[start:]) for start in reversed(range(len(labels))))


def _anchor_paths(entries: Entries) -> None:
    root = project_root()
    entries.setdefault(("state_dir",), Entry(DEFAULT_CONFIG.state_dir, "default"))
    for key in _PATHS:
        if key in entries and entries[key].value is not None:
            entries[key] = entries[key]._replace(value=root / entries[key].value)


def _implied(layers: Entries, settings: BaseSettings | None) -> Entries:
    """What follows from the sections that apply to one host."""
    sections, implied = grouped(layers), {}
    for name, options in sections.items():
        if name in Layers.model_fields and not getattr(DEFAULTS, name).enabled:
            implied |= _under((name,), _switch_on(options))
    implied |= _under(("ratelimit",), _implied_pacing(sections.get("ratelimit", {}), settings))
    if settings is not None:
        cap = layers.get(("concurrency", "per_domain"))
        if "concurrency" not in sections:
            cap = implied["concurrency", "per_domain"] = default_concurrency(settings)
        if cap and cap.from_scrapy:
            implied["concurrency", "from_scrapy"] = cap._replace(value=True)
    return implied


def _switch_on(options: Entries) -> Entries:
    """Scrapy's own options, such as AUTOTHROTTLE_MAX_DELAY, switch nothing on."""
    cause = next((entry for entry in options.values() if not entry.from_scrapy), None)
    return {} if cause is None or ("enabled",) in options else {("enabled",): Entry(True, cause.where)}


def _implied_pacing(options: Entries, settings: BaseSettings | None) -> Entries:
    switch, delay = options.get(("enabled",)), options.get(("min_delay",))
    limited = any(entry.value for key, entry in options.items() if key[0] in _LIMITS)
    if switch and switch.value and not switch.from_scrapy and not limited:
        return {("requests_per_sec",): Entry(1.0, switch.where)}
    # Asking for foxmw's jitter or spacing makes the delay foxmw's.
    reshaped = any(
        (name,) in options and options[name,].value != getattr(DEFAULTS.ratelimit, name)
        for name in ("jitter", "spacing")
    )
    if settings is not None and delay and delay.from_scrapy and delay.value and not reshaped:
        return {("scrapy_jitter",): delay._replace(value=delay_jitter(settings))}
    return {}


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
        raise problem(
            low.where, (*prefix, *section, "min_delay"), f"expected at most max_delay ({high.where})"
        )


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

"""Reads Scrapy's settings, and names them in messages."""

from typing import Any

from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings

from foxmw.compat import SETTING_DEFAULTS
from foxmw.config.entries import Entry
from foxmw.config.problems import problem
from foxmw.config.section import Section
from foxmw.config.values import Count, Duration, Factor

SPIDER, CMDLINE = SETTINGS_PRIORITIES["spider"], SETTINGS_PRIORITIES["cmdline"]
_READERS: dict[type, tuple[Any, str]] = {
    bool: (BaseSettings.getbool, "True or False"),
    int: (lambda settings, name: max(0, settings.getint(name)), "a whole number"),
    float: (lambda settings, name: max(0.0, settings.getfloat(name, SETTING_DEFAULTS.get(name, 0.0))), "a number"),
    frozenset: (BaseSettings.getlist, "a list"),
}


def priority_of(settings: BaseSettings, name: str) -> int:
    return settings.getpriority(name) or 0


def label(name: str, priority: int) -> str:
    """Names a setting and the place that it came from."""
    if priority >= CMDLINE:
        return f"-s {name}"
    if priority >= SPIDER:
        return f"{name} in custom_settings"
    return name if priority else f"Scrapy's default {name}"


def setting(settings: BaseSettings, name: str, kind: type) -> Entry:
    """A setting as Scrapy reads one of that kind."""
    where = label(name, priority_of(settings, name))
    read, expected = _READERS.get(kind, (lambda settings, name: settings[name] or None, ""))
    try:
        return Entry(read(settings, name), where, from_scrapy=True)
    except (TypeError, ValueError, OverflowError):
        raise problem(where, (), f"expected {expected}") from None


class Slot(Section):
    """An entry of DOWNLOAD_SLOTS."""

    concurrency: Count | None = None
    delay: Duration | None = None
    jitter: Factor = 0.0


def delay_jitter(settings: BaseSettings) -> float:
    """The fraction by which Scrapy varies DOWNLOAD_DELAY either way."""
    if priority_of(settings, "RANDOMIZE_DOWNLOAD_DELAY") > priority_of(settings, "DOWNLOAD_DELAY_JITTER"):
        return 0.5 if setting(settings, "RANDOMIZE_DOWNLOAD_DELAY", bool).value else 0.0
    return float(setting(settings, "DOWNLOAD_DELAY_JITTER", float).value)


def download_slots(settings: BaseSettings) -> dict[str, Slot]:
    try:
        given = {name: dict(slot) for name, slot in settings.getdict("DOWNLOAD_SLOTS").items()}
    except (TypeError, ValueError):
        raise problem("DOWNLOAD_SLOTS", (), "expected a mapping of slot names to mappings") from None
    slots = {}
    for name, slot in given.items():
        jitter = 0.5 * bool(slot["randomize_delay"]) if "randomize_delay" in slot else delay_jitter(settings)
        values = {"jitter": jitter} | {key: slot[key] for key in Slot.model_fields if key in slot}
        slots[name] = Slot.checked(values, "DOWNLOAD_SLOTS")
    return slots

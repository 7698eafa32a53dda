"""Carries Scrapy's settings over to foxmw's keys."""

from collections.abc import Callable, Iterator
from typing import Any

from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings

from foxmw.compat import SETTING_DEFAULTS
from foxmw.config.components import switched_off
from foxmw.config.entries import Entries, Entry
from foxmw.config.problems import problem
from foxmw.config.reader import Reader
from foxmw.config.schema import Slot

SPIDER, CMDLINE = SETTINGS_PRIORITIES["spider"], SETTINGS_PRIORITIES["cmdline"]
Getter = Callable[[BaseSettings, str], Any]


def _count(settings: BaseSettings, name: str) -> int:
    return max(0, settings.getint(name))


def _seconds(settings: BaseSettings, name: str) -> float:
    return max(0.0, settings.getfloat(name, SETTING_DEFAULTS.get(name, 0.0)))


def _text(settings: BaseSettings, name: str) -> Any:
    return settings[name] or None


CARRIED: dict[str, tuple[str, str, Getter]] = {
    "CONCURRENT_REQUESTS_PER_DOMAIN": ("concurrency", "per_domain", _count),
    "CONCURRENT_REQUESTS_PER_IP": ("concurrency", "per_domain", _count),
    "DOWNLOAD_DELAY": ("ratelimit", "min_delay", _seconds),
    "ROBOTSTXT_OBEY": ("robots_txt", "enabled", BaseSettings.getbool),
    "ROBOTSTXT_USER_AGENT": ("robots_txt", "user_agent", _text),
    "AUTOTHROTTLE_ENABLED": ("autothrottle", "enabled", BaseSettings.getbool),
    "AUTOTHROTTLE_TARGET_CONCURRENCY": ("autothrottle", "target_concurrency", BaseSettings.getfloat),
    "AUTOTHROTTLE_START_DELAY": ("autothrottle", "initial_delay", _seconds),
    "AUTOTHROTTLE_MAX_DELAY": ("autothrottle", "max_delay", _seconds),
    "COOKIES_ENABLED": ("cookies", "enabled", BaseSettings.getbool),
    "REFERER_ENABLED": ("referer", "enabled", BaseSettings.getbool),
    "REDIRECT_ENABLED": ("redirect", "enabled", BaseSettings.getbool),
    "REDIRECT_MAX_TIMES": ("redirect", "max_hops", _count),
    "DEPTH_LIMIT": ("depth_limit", "max", _count),
    "RETRY_ENABLED": ("retry", "enabled", BaseSettings.getbool),
    "RETRY_TIMES": ("retry", "max_retries", _count),
    "RETRY_HTTP_CODES": ("retry", "statuses", BaseSettings.getlist),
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


def setting(settings: BaseSettings, name: str, get: Getter) -> Any:
    try:
        return get(settings, name)
    except (TypeError, ValueError, OverflowError):
        expected = {
            BaseSettings.getbool: "True or False",
            BaseSettings.getlist: "a list",
            _count: "a whole number",
        }
        where = label(name, priority_of(settings, name))
        raise problem(where, (), f"expected {expected.get(get, 'a number')}") from None


def carried_over(settings: BaseSettings, listed: frozenset[str]) -> list[tuple[int, Entries]]:
    """What the settings say, each with its priority. `listed` are the layers that were asked for by class."""
    found = [
        (priority_of(settings, name), name, layer, option, value) for name, layer, option, value in _meanings(settings)
    ]
    found += [
        (priority, name, layer, "enabled", False)
        for layer, name, priority in switched_off(settings)
        if layer not in listed
    ]
    layers = []
    for priority, name, layer, option, value in found:
        entries = Reader(label(name, priority)).read({"middleware": {layer: {option: value}}})
        layers.append((priority, {key: entry._replace(from_scrapy=True) for key, entry in entries.items()}))
    return layers


def _meanings(settings: BaseSettings) -> Iterator[tuple[str, str, str, Any]]:
    throttled = setting(settings, "AUTOTHROTTLE_ENABLED", BaseSettings.getbool)
    for name, (layer, option, get) in CARRIED.items():
        if priority_of(settings, name) or (throttled and layer == "autothrottle" and name in settings):
            value = setting(settings, name, get)
            if value or name != "CONCURRENT_REQUESTS_PER_IP":
                yield name, layer, option, value
    delay = setting(settings, "DOWNLOAD_DELAY", _seconds)
    if throttled:
        yield "DOWNLOAD_DELAY", "autothrottle", "min_delay", delay
    if delay:
        yield "DOWNLOAD_DELAY", "ratelimit", "enabled", True
    if any(slot.delay for slot in download_slots(settings).values()):
        yield "DOWNLOAD_SLOTS", "ratelimit", "enabled", True


def default_concurrency(settings: BaseSettings) -> Entry:
    name = "CONCURRENT_REQUESTS_PER_DOMAIN"
    return Entry(setting(settings, name, _count), label(name, 0), from_scrapy=True)


def delay_jitter(settings: BaseSettings) -> float:
    if priority_of(settings, "RANDOMIZE_DOWNLOAD_DELAY") > priority_of(settings, "DOWNLOAD_DELAY_JITTER"):
        return 0.5 if setting(settings, "RANDOMIZE_DOWNLOAD_DELAY", BaseSettings.getbool) else 0.0
    return float(setting(settings, "DOWNLOAD_DELAY_JITTER", _seconds))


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

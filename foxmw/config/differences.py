"""Says how a config differs from stock Scrapy, for the start of the log and `foxmw check`."""

from collections.abc import Iterator

from scrapy.settings import BaseSettings

from foxmw.config.components import switched_off
from foxmw.config.options import LayerSection
from foxmw.config.problems import abridged
from foxmw.config.schema import Config

_SHOWN_DOMAINS = 5


def differences(config: Config, settings: BaseSettings) -> list[str]:
    """What a crawl with this config does that stock Scrapy with these settings would not, a line each."""
    lines = [f"{each.name}: {text}" for each in config.loaded.sections for text in _differences(each, config, settings)]
    lines.append("pushback: Retry-After and 429s slow the host, or the proxy or key that got them (limiter.learn)")
    if config.domains:
        lines.append(f"domains: own options for {abridged(list(config.domains), _SHOWN_DOMAINS)}")
    if config.limiter.backend not in ("auto", "memory"):
        lines.append(f"limiter: limits are shared through {config.limiter.backend}")
    return lines


def _differences(section: LayerSection, config: Config, settings: BaseSettings) -> Iterator[str]:
    options = config.options(section)
    if section.name in config.use_scrapy:
        yield f"left to {config.loaded.in_charge.get(section.name, 'Scrapy')}"
    elif options.runs:
        if options.replaces and not options.is_on_in_scrapy(settings):
            yield "on (Scrapy: off)"
        yield from options.differences(settings)
    elif options.replaces and any(switched_off(options.replaces, settings)):
        yield f"off, since Scrapy's own is None in {options.replaces.listed_in}; `enabled: true` switches it on"
    elif options.is_on_in_scrapy(settings) and not (options.replaces_slots and config.loaded.keeps_slots):
        yield "off (Scrapy: on)"

"""Options that follow from others."""

from scrapy.settings import BaseSettings

from foxmw.config.entries import RATE_KEYS, Entries, Entry, grouped, under
from foxmw.config.schema import DEFAULTS, Layers
from foxmw.config.scrapy_settings import default_concurrency, delay_jitter

_LIMITS = {*RATE_KEYS, "min_delay", "quota"}


def implied_options(layers: Entries, settings: BaseSettings | None, own_slots: bool) -> Entries:
    """What follows from the sections that apply to one host. With `own_slots`, Scrapy keeps its own caps."""
    sections = grouped(layers)
    implied: Entries = {}
    for name, options in sections.items():
        if name in Layers.model_fields and not getattr(DEFAULTS, name).enabled:
            implied |= under((name,), switch_on(options))
    implied |= under(("ratelimit",), _implied_pacing(sections.get("ratelimit", {}), settings))
    if (throttle := layers.get(("autothrottle", "enabled"))) and throttle.from_scrapy and throttle.value:
        implied["autothrottle", "from_scrapy"] = throttle
    implied |= _implied_by_retry_times(layers)
    if own_slots and "concurrency" not in sections:
        implied["concurrency", "enabled"] = Entry(False, "use_scrapy")
    elif settings is not None:
        cap = layers.get(("concurrency", "per_domain"))
        if "concurrency" not in sections:
            cap = implied["concurrency", "per_domain"] = default_concurrency(settings)
        if cap and cap.from_scrapy:
            implied["concurrency", "from_scrapy"] = cap._replace(value=True)
    return implied


def _implied_by_retry_times(layers: Entries) -> Entries:
    """A project that asks Scrapy for many retries expects them to be quick, and to cover block pages too."""
    times = layers.get(("retry", "max_retries"))
    if not (times and times.from_scrapy and times.value > DEFAULTS.retry.max_retries):
        return {}
    implied: Entries = {("block_detector", "max_retries"): times}
    if ("retry", "base_delay") not in layers:
        implied["retry", "max_delay"] = times._replace(value=2.0)
    return {key: entry for key, entry in implied.items() if key not in layers}


def switch_on(options: Entries) -> Entries:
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

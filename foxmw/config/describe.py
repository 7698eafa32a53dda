"""Says how a config differs from stock Scrapy."""

from collections.abc import Iterator
from typing import Any

from scrapy.settings import BaseSettings

from foxmw.config.components import keeps_scrapy_slots, left_to_scrapy, switched_off
from foxmw.config.schema import Config, Pacing
from foxmw.config.writing import written_duration

_SHOWN_DOMAINS = 5


def _pace(options: Pacing, with_delay: bool) -> str:
    """Empty if there is no limit."""
    parts = []
    if options.rate:
        unit = "second" if options.requests_per_sec else "minute"
        burst = f" (burst {options.burst_size})" if options.burst_size > 1 else ""
        parts.append(f"{options.requests_per_sec or options.requests_per_minute:g} a {unit}{burst}")
    if options.min_delay and with_delay:
        parts.append(f"{written_duration(options.min_delay)} apart")
    if options.quota:
        parts.append(f"{options.quota.requests} in any {written_duration(options.quota.window)}")
    return ", ".join(parts)


def differences(config: Config, settings: BaseSettings) -> list[str]:
    """What a crawl with this config does that stock Scrapy with these settings would not, a line each."""
    reasons = left_to_scrapy(settings)
    lines = [f"{layer}: {text}" for layer, text in _layers(config, settings) if layer not in config.use_scrapy]
    lines += [f"{layer}: left to {reasons.get(layer, 'Scrapy')}" for layer in config.use_scrapy]
    if config.domains:
        names, more = list(config.domains)[:_SHOWN_DOMAINS], len(config.domains) - _SHOWN_DOMAINS
        lines.append(f"domains: own options for {', '.join(names)}{f' and {more} more' if more > 0 else ''}")
    if config.limiter.backend != "memory":
        lines.append(f"limiter: limits are shared through {config.limiter.backend}")
    return lines


def _layers(config: Config, settings: BaseSettings) -> Iterator[tuple[str, str]]:
    yield from _limits(config, settings)
    yield from _switches(config, settings)
    yield from _retries(config, settings)
    layers = config.middleware
    if layers.guard.enabled and layers.guard.private != "allow":
        exception = "in allow_private" if layers.guard.private == "deny" else "you named them"
        yield "guard", f"private addresses are refused unless {exception}"
    if layers.guard.enabled and (layers.guard.allow_hosts or layers.guard.deny_hosts):
        yield "guard", "hosts are limited by allow_hosts and deny_hosts"
    if layers.robots_txt.enabled and layers.robots_txt.crawl_delay != "ignore":
        yield "robots_txt", "Crawl-delay is kept"
    if layers.deltafetch.enabled:
        yield "deltafetch", f"pages that earlier runs scraped are skipped ({layers.deltafetch.strategy})"
    if layers.dedup.enabled and layers.dedup.ignore_params:
        yield "dedup", f"ignores the parameters {_listed(layers.dedup.ignore_params)}"
    if layers.circuit_breaker.enabled:
        yield "circuit_breaker", "a failing host's requests wait"
    if layers.cookies.enabled and layers.cookies.persist:
        yield "cookies", "kept between runs"
    if layers.referer.enabled and layers.referer.first != "none":
        only = ", if its User-Agent is a browser's" * (layers.referer.first == "auto")
        yield "referer", f"a host's first request names a search page{only}"
    if layers.block_detector.enabled:
        yield "block_detector", "block pages are retried, and never reach a callback as pages"
    hops = settings.getint("REDIRECT_MAX_TIMES")
    if layers.redirect.enabled and layers.redirect.max_hops != hops:
        yield "redirect", f"at most {layers.redirect.max_hops} hops (Scrapy: {hops})"
    depth, stock_depth = layers.depth_limit.max * layers.depth_limit.enabled, settings.getint("DEPTH_LIMIT")
    if depth != stock_depth:
        yield "depth_limit", f"{depth or 'none'} (Scrapy: {stock_depth or 'none'})"


def _limits(config: Config, settings: BaseSettings) -> Iterator[tuple[str, str]]:
    concurrency, ratelimit = config.middleware.concurrency, config.middleware.ratelimit
    cap, stock = (
        concurrency.per_domain * concurrency.enabled,
        settings.getint("CONCURRENT_REQUESTS_PER_DOMAIN"),
    )
    own_slots = keeps_scrapy_slots(config.use_scrapy)
    if cap != stock and not (concurrency.from_scrapy if concurrency.enabled else own_slots):
        yield "concurrency", f"{cap or 'any number'} in flight to each host (Scrapy: {stock})"
    delay = settings.getfloat("DOWNLOAD_DELAY")
    if ratelimit.enabled and (limits := _pace(ratelimit, ratelimit.scrapy_jitter is None)):
        yield "ratelimit", f"{limits}, for each host"
    if delay > 0 and not own_slots and not (ratelimit.enabled and ratelimit.min_delay == delay):
        yield "ratelimit", f"DOWNLOAD_DELAY ({written_duration(delay)}) is overridden"
    yield "pushback", "Retry-After and 429s slow the whole host"


def _switches(config: Config, settings: BaseSettings) -> Iterator[tuple[str, str]]:
    removed = {layer: name for layer, name, _ in switched_off(settings)}
    for layer, name in {
        "robots_txt": "ROBOTSTXT_OBEY",
        "dedup": None,
        "autothrottle": "AUTOTHROTTLE_ENABLED",
        "cookies": "COOKIES_ENABLED",
        "redirect": "REDIRECT_ENABLED",
        "retry": "RETRY_ENABLED",
    }.items():
        options: Any = getattr(config.middleware, layer)
        stock = layer not in removed and (name is None or settings.getbool(name))
        if options.enabled != stock:
            yield layer, "on (Scrapy: off)" if options.enabled else "off (Scrapy: on)"
        elif layer in removed:
            yield (
                layer,
                f"off, since Scrapy's own is None in {removed[layer]}; `enabled: true` switches it on",
            )


def _retries(config: Config, settings: BaseSettings) -> Iterator[tuple[str, str]]:
    retry = config.middleware.retry
    if not retry.enabled:
        return
    times, statuses = settings.getint("RETRY_TIMES"), set(map(int, settings.getlist("RETRY_HTTP_CODES")))
    text = f"up to {retry.max_retries} times" + (f" (Scrapy: {times})" if times != retry.max_retries else "")
    text += f", backing off from {written_duration(retry.base_delay)}"
    if added := retry.statuses - statuses:
        text += f"; also {_listed(added)}"
    if dropped := statuses - retry.statuses:
        text += f"; not {_listed(dropped)}"
    yield "retry", text


def _listed(values: Any) -> str:
    return ", ".join(map(str, sorted(values)))

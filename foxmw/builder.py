"""Builds the chain that a config describes."""

import inspect
from collections.abc import Container
from difflib import get_close_matches
from functools import partial
from typing import Any

from scrapy.utils.misc import load_object

from foxmw import middleware
from foxmw.chain import Chain, Middleware, as_middleware
from foxmw.config.schema import Config, Custom
from foxmw.errors import ConfigError
from foxmw.middleware.layer import Layer

ORDER: tuple[type[Layer[Any]], ...] = (
    middleware.Guard,
    middleware.Concurrency,
    middleware.Metrics,
    middleware.RateLimit,
    middleware.RobotsTxt,
    middleware.DeltaFetch,
    middleware.Dedup,
    middleware.AutoThrottle,
    middleware.CircuitBreaker,
    middleware.Cookies,
    middleware.Referer,
    middleware.BlockDetector,
    middleware.Redirect,
    middleware.DepthLimit,
    middleware.Retry,
)
# These stay in the chain while they are off, so that an edit of the file can switch them on.
LIVE = frozenset({"concurrency", "ratelimit", "autothrottle", "circuit_breaker"})


def build_chain(config: Config, without: Container[str] = ()) -> Chain:
    """The layers that the config switches on, except those named in `without`, and the user's own."""
    places: list[Middleware] = [build_layer(cls, config) for cls in ORDER]
    last_after: dict[str, Middleware] = {}
    for custom in config.middleware.custom:
        _place(custom, places, last_after)
    built_in = [place for place in places if type(place) in ORDER and isinstance(place, Layer)]
    idle = [layer for layer in built_in if not (layer.enabled or (config.file and layer.name in LIVE))]
    return Chain(*(place for place in places if place not in idle and place.name not in without))


def build_layer(cls: type[Layer[Any]], config: Config) -> Layer[Any]:
    layer = cls()
    layer.configure(config)
    return layer


def _place(custom: Custom, places: list[Middleware], last_after: dict[str, Middleware]) -> None:
    """Inserts a user's middleware. Several beside one layer keep the order in which they are listed."""
    built, names = _build_custom(custom), [place.name for place in places]
    anchor = custom.before or custom.after
    if anchor is None:
        places.append(built)
    elif anchor not in names:
        nearest = get_close_matches(anchor, names, n=1, cutoff=0)[0]
        raise ConfigError(f"middleware.custom: there is no layer {anchor!r}. Did you mean {nearest!r}?")
    elif custom.before:
        places.insert(names.index(anchor), built)
    else:
        places.insert(places.index(last_after.get(anchor, places[names.index(anchor)])) + 1, built)
        last_after[anchor] = built


def _build_custom(custom: Custom) -> Middleware:
    try:
        target: Any = load_object(custom.target)
        if isinstance(target, type):
            return as_middleware(target(**custom.options))
        inspect.signature(target).bind("job", "fetch", **custom.options)
        return as_middleware(partial(target, **custom.options))
    except (ImportError, NameError, TypeError, ValueError) as error:
        raise ConfigError(f"middleware.custom: cannot use {custom.target}: {error}") from error

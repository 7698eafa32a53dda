"""Builds the chain that a config describes."""

import inspect
from collections.abc import Container
from functools import partial
from typing import Any

from scrapy.utils.misc import load_object

from foxmw import middleware
from foxmw.chain import Chain, Middleware, as_middleware
from foxmw.config.entries import branch, places
from foxmw.config.load import load
from foxmw.config.problems import nearest, problem
from foxmw.config.schema import Config, Custom
from foxmw.context import Shared
from foxmw.errors import ConfigError
from foxmw.layer import Layer

ORDER: tuple[type[Layer[Any]], ...] = (
    middleware.Guard,
    middleware.Concurrency,
    middleware.Metrics,
    middleware.RateLimit,
    middleware.Defaults,
    middleware.RobotsTxt,
    middleware.DeltaFetch,
    middleware.Dedup,
    middleware.Traps,
    middleware.AutoThrottle,
    middleware.CircuitBreaker,
    middleware.Cookies,
    middleware.Referer,
    middleware.BlockDetector,
    middleware.Redirect,
    middleware.DepthLimit,
    middleware.Retry,
    middleware.Auth,
    middleware.Proxies,
)
"""The built-in layers, the first outermost. The schema and every list of names derive from it."""

load_config = partial(load, [cls.config_section for cls in ORDER])


def built_in_layers(config: Config) -> list[Layer[Any]]:
    """All of them, whether they are on or off."""
    return [cls.from_config(config) for cls in ORDER]


def shared_by(config: Config) -> Shared:
    """What the layers would share with each other, for use outside a run."""
    shared = Shared()
    for layer in built_in_layers(config):
        layer.share(shared)
    return shared


def build_chain(config: Config, without: Container[str] = ()) -> Chain:
    """The layers that the config switches on, except those named in `without`, and the user's own."""
    built_in = built_in_layers(config)
    chain: list[Middleware] = [*built_in]
    last_after: dict[str, Middleware] = {}
    for index, custom in enumerate(config.middleware.custom):
        try:
            _insert(_build_custom(config, index, [each.name for each in chain]), custom, chain, last_after)
        except (ImportError, NameError, TypeError, ValueError) as error:
            where = places(branch(config.loaded.tree, "middleware", "custom"))
            raise problem(where, ("middleware", "custom", index), f"cannot use {custom.target}: {error}") from error
    unused = [
        layer
        for layer in built_in
        if layer.name in without or not (layer.enabled or (config.file and layer.switchable))
    ]
    return Chain(*(each for each in chain if each not in unused))


def _insert(built: Middleware, custom: Custom, chain: list[Middleware], last_after: dict[str, Middleware]) -> None:
    """Several middlewares beside one layer keep the order in which they are listed."""
    names, anchor = [each.name for each in chain], custom.before or custom.after
    if anchor is None:
        chain.append(built)
    elif anchor not in names:
        raise ValueError(f"there is no layer {anchor!r}. Did you mean {nearest(anchor, names, 0)!r}?")
    elif custom.before:
        chain.insert(names.index(anchor), built)
    else:
        chain.insert(chain.index(last_after.get(anchor, chain[names.index(anchor)])) + 1, built)
        last_after[anchor] = built


def _build_custom(config: Config, index: int, taken: Container[str]) -> Middleware:
    custom = config.middleware.custom[index]
    target: Any = load_object(custom.target)
    if not isinstance(target, type):
        inspect.signature(target).bind("job", "fetch", **custom.options)
        return as_middleware(partial(target, **custom.options))
    if not issubclass(target, Layer):
        built: Any = target(**custom.options)
        return as_middleware(built)
    if not hasattr(target, "section"):
        raise TypeError('a Layer must name its part of the config, as in `section = "name"`')
    if target.section not in taken:
        return target.from_config(config)

    # The section belongs to an earlier layer, so this one has only the options of its entry.
    def rebuild(edited: Config) -> Layer[Any]:
        entries = [each for each in edited.middleware.custom[index : index + 1] if each.target == custom.target]
        if not entries:
            raise ConfigError("middleware.custom: a change of the entries needs a restart")
        layer: Layer[Any] = target(**entries[0].options)
        layer.rebuild = rebuild
        return layer

    return rebuild(config)

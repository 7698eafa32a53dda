"""What a document must keep to, beyond the type of each value."""

from collections.abc import Mapping
from typing import Any

from scrapy.utils.misc import load_object

from foxmw.config.entries import RATE_KEYS
from foxmw.config.problems import Key, problem, suggestion
from foxmw.config.schema import BlockDetectorOptions, CookiesOptions, Custom, DeltaFetchOptions, Layers, Pacing
from foxmw.config.section import Section
from foxmw.errors import ConfigError

LAYER_NAMES = (*Layers.model_fields, "metrics")
NOT_BY_DOMAIN: dict[type[Section], tuple[str, ...]] = {
    DeltaFetchOptions: ("store", "checkpoint"),
    CookiesOptions: ("persist", "path"),
}
_BACKENDS = ("memory", "redis")


def check_keys(section: type[Section], data: Mapping[str, Any], key: Key, places: Mapping[str, str]) -> None:
    """Checks the keys that one mapping sets together."""
    rivals = RATE_KEYS if issubclass(section, Pacing) else ("before", "after") if section is Custom else ()
    if rivals and all(data.get(name) is not None for name in rivals):
        raise problem(places[rivals[1]], (*key, rivals[1]), f"expected {' or '.join(rivals)}, not both")
    for name in NOT_BY_DOMAIN.get(section, ()):
        if name in data and key[-3:-2] == ("domains",):
            raise problem(places[name], (*key, name), f"cannot differ by domain. Set it under middleware.{key[-1]}")


def check_value(key: Key, value: Any) -> None:
    """Raises ValueError if a value names something that does not exist."""
    match key:
        case (*_, "retry", "when") if value is not None:
            _check_callable(value)
        case (*_, "custom", int(), "class"):
            _check_callable(value)
        case (*_, "limiter", "backend") if value not in _BACKENDS:
            if "." not in value:
                raise ValueError(f"expected memory, redis or an import path{suggestion(value, _BACKENDS)}")
            _check_callable(value)
        case (*_, "block_detector", "disable" | "patterns" as option, int()):
            _check_block_option(option, value)
        # Later entries may also name the user's own middlewares, which only the builder knows.
        case (*_, "custom", 0, "before" | "after") if value not in (None, *LAYER_NAMES):
            raise ValueError(f"expected one of {', '.join(LAYER_NAMES)}{suggestion(value, LAYER_NAMES)}")


def _check_block_option(option: str, item: Any) -> None:
    from foxmw.middleware.block_detector.matcher import (
        Matcher,  # It knows the built-in names, and itself imports the schema.
    )

    try:
        Matcher(BlockDetectorOptions.model_validate({option: [item]}))
    except ConfigError as error:
        raise ValueError(str(error).removeprefix(f"block_detector.{option}: ")) from None


def _check_callable(target: Any) -> None:
    if isinstance(target, str) and "." in target and all(map(str.isidentifier, target.split("."))):
        try:
            target = load_object(target)
        except Exception as error:  # Importing runs the user's code.
            raise ValueError(f"cannot import {target}: {type(error).__name__}: {error}") from None
    if not callable(target):
        raise ValueError("expected the import path of a class or function, such as myproject.module.name")

"""Faster stand-ins for pieces of Scrapy. A crawl gives the same results without any of them.

To add one, write a module and name it in `NAMES`. The module has:

- `TESTED`: each function or class of Scrapy that it replaces or relies on, with the `source_hash` of every
  version that the tests passed on;
- `apply(runtime)`, which changes that crawl's objects, or raises `NotConfigured` with the reason not to. What
  belongs to no crawl is changed by `share`.

They are applied before foxmw attaches to Scrapy, so it wraps them as it would wrap Scrapy's own code.
"""

import hashlib
import inspect
import linecache
import logging
import re
from collections import Counter
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pkgutil import resolve_name
from types import CodeType, MethodType
from typing import Any
from weakref import WeakKeyDictionary

import scrapy
from scrapy.exceptions import NotConfigured
from scrapy.utils.trackref import live_refs

logger = logging.getLogger(__name__)

NAMES = (
    "engine_step",
    "spider_middlewares",
    "spider_output",
    "repeated_links",
    "rule_links",
    "links",
    "link_extractor",
    "link_requests",
    "queries",
    "selector_lists",
    "selector_text",
    "loader_trees",
    "page_encoding",
    "decompression",
    "downloader_middlewares",
    "stats",
    "signals",
    "feed_fields",
    "files_pipeline",
    "callback_check",
    "debug_log",
    "garbage",
)

# Scrapy's default spider middlewares, whose code more than one speed-up relies on.
SPIDER_MIDDLEWARES = {
    "scrapy.spidermiddlewares.base:BaseSpiderMiddleware": "efda75fa 28efacb6",
    "scrapy.spidermiddlewares.depth:DepthMiddleware": "f0516819",
    "scrapy.spidermiddlewares.httperror:HttpErrorMiddleware": "0da6837e",
    "scrapy.spidermiddlewares.metacopy:MetaCopyDetectionMiddleware": "2b1939e3",
    "scrapy.spidermiddlewares.referer:RefererMiddleware": "dcddfcd6 0309e1eb",
    "scrapy.spidermiddlewares.start:StartSpiderMiddleware": "45841bf7 439fa128",
    "scrapy.spidermiddlewares.urllength:UrlLengthMiddleware": "2e8f6479",
}
# What a speed-up relies on if it uses `live_objects`.
TRACKING = {"scrapy.utils.trackref:object_ref.__new__": "392a25a7"}

_sharers: Counter[tuple[object, str]] = Counter()
_stock_of: dict[object, object] = {}


def apply_all(runtime: Any) -> None:
    off = []
    for name in NAMES:
        try:
            speedup = import_module(f"{__name__}.{name}")
            _check(speedup.TESTED)
            speedup.apply(runtime)
        except (AttributeError, ImportError, NotConfigured) as reason:  # A project's own component may lack a member.
            off.append(f"{name} ({reason})")
    if off:
        logger.info("Speed-ups switched off on Scrapy %s: %s", scrapy.__version__, "; ".join(off))


def _check(tested: dict[str, str]) -> None:
    for path, hashes in tested.items():
        if source_hash(path) not in hashes.split():
            raise NotConfigured(f"not tested with this {path.partition(':')[2]}")


def source_hash(path: str) -> str | None:
    """A hash of the source of a function and its decorators, or of all the methods of a class."""
    try:
        target = resolve_name(path)
        functions = filter(inspect.isfunction, vars(target).values()) if inspect.isclass(target) else [target]
        source = "".join(_source(_stock_of.get(each, each)) for each in functions)
        return hashlib.sha256(source.encode()).hexdigest()[:8]
    except (ImportError, AttributeError):
        return None


@cache
def _source(function: Any) -> str:
    function = getattr(function, "fget", function)
    # By its code, since `inspect` would look past a wrapper. Those of Twisted change with its version, not Scrapy's.
    is_twisted = function.__globals__["__name__"].startswith("twisted.")
    own = "" if is_twisted else _text_of(function.__code__)
    return own + (_source(function.__wrapped__) if hasattr(function, "__wrapped__") else "")


def _text_of(code: CodeType) -> str:
    """A function ends at a blank line before its next sibling. `inspect.getsource` would add 60 ms to each start."""
    rest = "".join(linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :])
    indent = len(rest) - len(rest.lstrip(" "))
    return re.split(rf"(?<=\n)\n+(?= {{0,{indent}}}\S)", rest, maxsplit=1)[0]


def share(runtime: Any, owner: object, name: str, stock: object, faster: object) -> None:
    """Replaces a member of a module or class for the whole process, until the last crawl that asked for it closes."""
    if getattr(owner, name, None) not in (stock, faster):
        raise NotConfigured(f"something else has replaced {name}")

    def undo() -> None:
        _sharers[owner, name] -= 1
        if not _sharers[owner, name] and getattr(owner, name) is faster:
            setattr(owner, name, stock)

    _sharers[owner, name] += 1
    _stock_of[faster] = stock
    setattr(owner, name, faster)
    runtime.at_close.callback(undo)


def replace_hook(runtime: Any, cls: type, name: str, faster: Callable[..., Any]) -> None:
    """Has foxmw call `faster` for a hook of a downloader middleware, unless the project has a subclass of it."""
    if type(middleware := runtime.crawler.get_downloader_middleware(cls)) is cls:
        runtime.faster_hooks[MethodType(getattr(cls, name), middleware)] = MethodType(faster, middleware)


def overridden(instance: object, cls: type, *names: str) -> list[str]:
    """Those of the methods that a subclass or a patch of the instance has replaced."""
    return [
        f"{type(instance).__name__}.{name}"
        for name in names
        if getattr(getattr(instance, name, None), "__func__", None) is not getattr(cls, name)
    ]


def require_stock(instance: object, cls: type, *names: str) -> None:
    if own := overridden(instance, cls, *names):
        raise NotConfigured(f"the project has its own {own[0]}")


def unchecked(function: Any) -> Any:
    """The function without the wrapper in which Scrapy looks for a deprecated `spider` argument."""
    is_checked = getattr(function, "__code__", None) and function.__code__.co_qualname.startswith("_warn_spider_arg.")
    return function.__wrapped__ if is_checked else function


def live_objects(cls: type) -> WeakKeyDictionary[object, float]:
    """Where Scrapy notes when each object of the class was made, to help find leaks."""
    return live_refs.setdefault(cls, WeakKeyDictionary())


def is_default(spider_middleware: object) -> bool:
    cls = type(spider_middleware)
    return f"{cls.__module__}:{cls.__name__}" in SPIDER_MIDDLEWARES

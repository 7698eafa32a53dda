"""Ordered downloader middlewares for Scrapy: no limit broken, no page lost."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from foxmw import signals
from foxmw.errors import (
    AlreadyScraped,
    AuthFailed,
    Blocked,
    CircuitOpen,
    ConfigError,
    DepthExceeded,
    Duplicate,
    FoxmwError,
    GenerationRetired,
    HostRefused,
    Interrupted,
    InvalidRedirect,
    LimiterUnavailable,
    PageBudgetExceeded,
    PrivateAddress,
    Refusal,
    RepeatedSegment,
    RobotsDisallowed,
    RobotsUnreachable,
    Skipped,
    StateError,
    StatusError,
    TooManyRedirects,
    WaitBudgetExceeded,
    classify,
)

if TYPE_CHECKING:
    from foxmw import middleware
    from foxmw.chain import Chain, Middleware
    from foxmw.client import Client
    from foxmw.config.options import LayerOptions
    from foxmw.context import Context
    from foxmw.crawler.addon import Addon
    from foxmw.crawler.middleware import ChainMiddleware
    from foxmw.crawler.spider_api import hold, retry
    from foxmw.events import Event
    from foxmw.job import Cause, Fetcher, FollowUp, Job
    from foxmw.layer import Layer

__all__ = [
    "Addon",
    "AlreadyScraped",
    "AuthFailed",
    "Blocked",
    "Cause",
    "Chain",
    "ChainMiddleware",
    "CircuitOpen",
    "Client",
    "ConfigError",
    "Context",
    "DepthExceeded",
    "Duplicate",
    "Event",
    "Fetcher",
    "FollowUp",
    "FoxmwError",
    "GenerationRetired",
    "HostRefused",
    "Interrupted",
    "InvalidRedirect",
    "Job",
    "Layer",
    "LayerOptions",
    "LimiterUnavailable",
    "Middleware",
    "PageBudgetExceeded",
    "PrivateAddress",
    "Refusal",
    "RepeatedSegment",
    "RobotsDisallowed",
    "RobotsUnreachable",
    "Skipped",
    "StateError",
    "StatusError",
    "TooManyRedirects",
    "WaitBudgetExceeded",
    "classify",
    "hold",
    "middleware",
    "retry",
    "signals",
]

# These load when they are first used. A spider's module often imports foxmw only for an error or a signal.
_LAZY = {
    "chain": ("Chain", "Middleware"),
    "client": ("Client",),
    "config.options": ("LayerOptions",),
    "context": ("Context",),
    "crawler.addon": ("Addon",),
    "crawler.middleware": ("ChainMiddleware",),
    "crawler.spider_api": ("hold", "retry"),
    "events": ("Event",),
    "job": ("Cause", "Fetcher", "FollowUp", "Job"),
    "layer": ("Layer",),
}

if not TYPE_CHECKING:  # Or a type checker would accept any name.

    def __getattr__(name: str) -> object:
        for module, names in _LAZY.items():
            if name in names:
                return getattr(import_module(f"foxmw.{module}"), name)
        if find_spec(f"foxmw.{name}"):
            return import_module(f"foxmw.{name}")
        raise AttributeError(f"module 'foxmw' has no attribute {name!r}")

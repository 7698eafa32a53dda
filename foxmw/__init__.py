"""Ordered downloader middlewares for Scrapy: no limit broken, no page lost."""

from foxmw import middleware, signals
from foxmw.chain import Chain, Middleware
from foxmw.client import Client
from foxmw.config.options import LayerOptions
from foxmw.context import Context
from foxmw.crawler.addon import Addon
from foxmw.crawler.middleware import ChainMiddleware
from foxmw.crawler.spider_api import hold, retry
from foxmw.errors import (
    AlreadyScraped,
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
    PrivateAddress,
    Refusal,
    RobotsDisallowed,
    RobotsUnreachable,
    Skipped,
    StateError,
    StatusError,
    TooManyRedirects,
    WaitBudgetExceeded,
    classify,
)
from foxmw.events import Event
from foxmw.job import Cause, Fetcher, FollowUp, Job
from foxmw.layer import Layer

__all__ = [
    "Addon",
    "AlreadyScraped",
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
    "PrivateAddress",
    "Refusal",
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

"""What a running chain gets from the crawl or the client around it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from random import Random

from scrapy import Request, Spider
from scrapy.http import Response
from scrapy.settings import BaseSettings

from foxmw.clock import Clock
from foxmw.config.schema import Config
from foxmw.events import Events
from foxmw.limits import Host


@dataclass(slots=True)
class Context:
    config: Config
    settings: BaseSettings
    """The crawl's Scrapy settings, or Scrapy's defaults in a `Client`."""
    name: str
    """The spider's or client's name, under which state is stored."""
    in_crawl: bool
    jobdir: Path | None
    """foxmw's own folder in JOBDIR."""
    clock: Clock
    random: Random
    events: Events
    send: Callable[[Request], Awaitable[Response]]
    """Sends a request in from the top, unscheduled, and gives the response that its follow-ups end in."""
    hold: Callable[[Host, float], None]
    """Holds a host for some seconds, on every worker. A hold only ever grows."""
    fingerprint: Callable[[Request], bytes] | None = None
    """The project's own request fingerprinter, if it has one."""
    spider: Spider | None = None


@dataclass(slots=True)
class Visit:
    """What a callback made of a response. Layers get it once the items have left the pipelines."""

    request: Request
    items: int = 0
    requests: int = 0
    """Counted before any filter."""
    failed: bool = False
    """Whether the callback did not run or raised, or an item failed in a pipeline or a feed."""

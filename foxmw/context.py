"""What a running chain gets from the crawl or the client around it."""

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from random import Random
from typing import Any

from scrapy import Request, Spider
from scrapy.http import Response
from scrapy.settings import BaseSettings
from xxhash import xxh3_128_digest

from foxmw.clock import Clock
from foxmw.config.schema import Config
from foxmw.events import Events
from foxmw.job import Job
from foxmw.limits import Host, Identity, Limits, Pause, Terms
from foxmw.retry_policy import RetryPolicy, RetryRules
from foxmw.state.keyset import Keys, KeySet
from foxmw.urls import request_key


class SeenPages:
    """The pages that a run has asked for. This base remembers none."""

    def was_seen(self, request: Request) -> bool:
        """Whether the request is sure to be a duplicate. It records nothing."""
        return False

    def admit(self, request: Request) -> bool:
        """Records the request, and says whether it is new."""
        return True


@dataclass(kw_only=True)
class Shared:
    """What one layer knows and others need. A layer fills in its field, and so none has to know another."""

    fingerprint: Callable[[Request], bytes] | None = None
    """The project's own request fingerprinter, if it has one."""
    ignored_params: Callable[[str], frozenset[str]] = lambda url: frozenset()
    """The query parameters of a URL that do not change its page."""
    retry_rules: Callable[[str], RetryRules] = lambda host: RetryRules()
    max_depth: Callable[[Request], float] = lambda request: inf
    """The greatest depth at which a request would still be sent."""
    seen: SeenPages = field(default_factory=SeenPages)
    prepare_hop: Callable[[Job, Request, Response], None] = lambda job, hop, response: None
    """Applies the header rules of a redirect to a request that follows a response, such as a meta refresh."""
    max_outage: Callable[[str], float] = lambda host: 600.0
    """Seconds for which a host's requests wait for an outage to end."""
    is_block: Callable[[Job, Response], bool] = lambda job, response: False
    session_of: Callable[[Request], Hashable] = lambda request: None
    """Equal for requests that a site sees as one visitor, and None for a request that belongs to no session."""

    def page_key(self, request: Request, url: str | None = None) -> bytes:
        """16 bytes that are equal for requests of one page. With `url`, those of the same request for that URL."""
        if self.fingerprint:
            return xxh3_128_digest(self.fingerprint(request.replace(url=url) if url else request))
        return request_key(request, self.ignored_params(url or request.url), url)


@dataclass
class Context(Shared):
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
    hold: Callable[[Host, float], None] = field(init=False, repr=False)
    """Holds a host for some seconds, on every worker. A hold only ever grows."""
    pause_of: Callable[[Limits, Identity, Terms | None], Pause] = field(init=False, repr=False)
    """What a request with these limits would wait for under one identity, and under further terms on that."""
    spider: Spider | None = None
    key_set: Callable[..., Keys] = lambda name, at_once=False: KeySet()
    """Opens a layer's set of 16-byte keys, by name. JOBDIR saves it with the queue, or each key `at_once`."""
    page_layers: tuple[str, ...] = ()
    """The layers that are only for pages, which a request such as that for robots.txt skips."""
    on_robots: Callable[[Any, Request, Response], Awaitable[None]] | None = None
    """In a crawl, told of each robots.txt that was parsed: its rules, the page that asked, and the response."""

    def retry_policy(self, host: str, rules: RetryRules | None = None) -> RetryPolicy:
        return RetryPolicy(rules or self.retry_rules(host), self.settings, self.spider, self.events, self.random)


@dataclass(slots=True)
class Visit:
    """What a callback made of a response. Layers get it once the items have left the pipelines."""

    request: Request
    items: int = 0
    requests: int = 0
    """Counted before any filter."""
    failed: bool = False
    """Whether the page is lost, or its callback did not run to its end."""

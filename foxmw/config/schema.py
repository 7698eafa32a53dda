"""Every key of the config, with its default and its description. Durations are seconds."""

from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from foxmw.config.section import Section
from foxmw.config.values import (
    Count,
    Duration,
    Factor,
    FilePath,
    HostName,
    HostOrNetwork,
    Line,
    ListOf,
    Method,
    Port,
    Positive,
    PositiveCount,
    RedisUrl,
    Scheme,
    SetOf,
    Share,
    Size,
    Status,
    Token,
)
from foxmw.urls import DomainMap

Skippable = Literal[
    "concurrency", "metrics", "ratelimit", "deltafetch", "dedup", "autothrottle", "circuit_breaker",
    "cookies", "referer", "block_detector", "redirect", "depth_limit", "retry",
]  # fmt: skip
Replaceable = Literal[
    "concurrency", "robots_txt", "dedup", "autothrottle", "cookies", "referer", "redirect", "depth_limit",
    "retry",
]  # fmt: skip


class LayerOptions(Section):
    enabled: bool = Field(True, description="Whether the layer runs.")


class OptInOptions(LayerOptions):
    enabled: bool = Field(False, description="Whether the layer runs. Setting any other option switches it on.")


class GuardOptions(LayerOptions):
    allow_hosts: ListOf[HostName] = Field((), description="If not empty, only these hosts and subdomains.")
    deny_hosts: ListOf[HostName] = Field((), description="Never these hosts and their subdomains.")
    private: Literal["named", "deny", "allow"] | None = Field(
        None, description="Private addresses. The default is `named` in a crawl and `deny` in a Client."
    )
    allow_private: ListOf[HostOrNetwork] = Field((), description="Private hosts or networks that are always allowed.")
    allow_schemes: ListOf[Scheme] = Field((), description="Schemes, such as s3, that a web page may lead to.")


class ConcurrencyOptions(LayerOptions):
    per_domain: Count = Field(2, description="Requests in flight to one host; 0 is no cap.")
    from_scrapy: SkipJsonSchema[bool] = False
    """The cap is Scrapy's setting, which counts by download slot."""


class Quota(Section):
    requests: PositiveCount = Field(description="At most this many requests...")
    window: Annotated[Duration, Field(gt=0)] = Field(description="...in any rolling window of this length.")


class Pacing(Section):
    requests_per_sec: Positive | None = Field(None, description="The token bucket's rate.")
    requests_per_minute: Positive | None = Field(None, description="The same, by the minute.")
    burst_size: PositiveCount = Field(1, description="The bucket's size. It starts full.")
    min_delay: Duration = Field(0.0, description="The least time between requests.")
    jitter: Factor = Field(0.0, description="Lengthens `min_delay` at random by up to this fraction.")
    spacing: Literal["send", "completion"] = Field("send", description="Where `min_delay` counts from.")
    quota: Quota | None = Field(None, description="A rolling quota.")
    max_wait: Duration | None = Field(None, description="Fail a request that would wait longer than this.")

    @cached_property
    def rate(self) -> float:
        """Tokens a second; 0 if there is no bucket."""
        return self.requests_per_sec or (self.requests_per_minute or 0) / 60


class RateLimitOptions(Pacing, OptInOptions):
    scrapy_jitter: SkipJsonSchema[float | None] = None
    """Set when `min_delay` is DOWNLOAD_DELAY, which counts by download slot and has a two-sided jitter."""


class Scope(Pacing):
    concurrency: Count = Field(0, description="Requests in flight in this scope; 0 is no cap.")


class RobotsOptions(OptInOptions):
    user_agent: str | None = Field(None, description="The product token to match; else the request's User-Agent.")
    crawl_delay: Literal["obey", "clamp", "ignore"] = Field("obey", description="What Crawl-delay does.")
    max_crawl_delay: Duration | None = Field(
        None, description="Above this, `obey` fails requests and `clamp` uses this. 5m in a crawl, 1m in a Client."
    )
    timeout: Annotated[Duration, Field(gt=0)] = Field(30.0, description="The longest time for one robots.txt download.")
    unreachable_wait: Duration = Field(60.0, description="How long a failing robots.txt is asked for again.")
    on_unreachable: Literal["refuse", "allow"] = Field("refuse", description="What happens after that.")
    ttl: Duration = Field(86400.0, description="How long the rules are used before they are fetched again.")


class DeltaFetchOptions(OptInOptions):
    strategy: Literal["skip_seen", "skip_recent", "skip_unchanged"] = Field(
        "skip_seen", description="Skip a scraped page for good, within `ttl`, or while its text is the same."
    )
    ttl: Duration = Field(86400.0, description="How long `skip_recent` skips a page.")
    store: Literal["memory", "sqlite", "redis"] = Field("sqlite", description="Where marks are kept.")
    pages: Literal["leaves", "all"] = Field("leaves", description="`leaves` always reads listings again.")
    checkpoint: Annotated[Duration, Field(gt=0)] | None = Field(
        None, description="Make marks final this often. Only for pipelines that store each item at once."
    )


class DedupOptions(LayerOptions):
    ignore_params: SetOf[str] = Field(frozenset(), description="Query parameters that do not change a page.")


class AutoThrottleOptions(OptInOptions):
    target_concurrency: Positive = Field(2.0, description="Sends are spaced by the latency divided by this.")
    initial_delay: Duration = Field(1.0, description="The delay before any latency is known.")
    min_delay: Duration = Field(0.5, description="The shortest delay.")
    max_delay: Duration = Field(30.0, description="The longest delay, and the one after a 429 or 503.")
    from_scrapy: SkipJsonSchema[bool] = False
    """Switched on by AUTOTHROTTLE_ENABLED, so it counts by download slot and does not jump to `max_delay`."""


class CircuitBreakerOptions(OptInOptions):
    failure_threshold: Share = Field(0.5, description="Opens when more than this share of the last 20 attempts failed.")
    base_timeout: Duration = Field(30.0, description="The wait before the first probe. It doubles.")
    max_timeout: Duration = Field(600.0, description="The longest wait between probes.")
    give_up_after: Duration = Field(3600.0, description="After this long, requests fail with CircuitOpen.")


class CookiesOptions(LayerOptions):
    persist: bool = Field(False, description="Keep cookies in a file between runs.")
    path: FilePath | None = Field(None, description="That file; else one for the spider under `state_dir`.")


class RefererOptions(LayerOptions):
    first: Literal["auto", "search", "none"] = Field(
        "auto", description="A host's first Referer. `auto` is `search` for a browser's User-Agent, and else as Scrapy."
    )


class BlockPattern(Section):
    name: Line = Field(description="Names the block in flags, errors and metrics.")
    status: ListOf[Status] = Field((), description="Any of these statuses.")
    body_contains: ListOf[Annotated[str, Field(min_length=1)]] = Field(
        (), description="Any of these texts, in any case."
    )
    headers: dict[str, str] = Field({}, description="All of these headers, each containing its text.")
    min_size: Size = Field(0, description="The smallest body.")
    max_size: Size | None = Field(None, description="The largest body.")
    action: Literal["retry", "flag", "close"] = Field("retry", description="What a match does.")


class BlockDetectorOptions(LayerOptions):
    max_retries: Count = Field(3, description="How often a block is retried.")
    base_delay: Duration = Field(1.0, description="The first backoff. It doubles.")
    patterns: ListOf[BlockPattern] = Field((), description="Your own patterns.")
    disable: ListOf[str] = Field((), description="Built-in patterns to leave out.")


class RedirectOptions(LayerOptions):
    max_hops: Count = Field(10, description="The most redirects in a row.")
    keep_headers: ListOf[Token] = Field((), description="Custom headers that may follow to another site.")


class DepthLimitOptions(LayerOptions):
    max: Count = Field(0, description="The most links from a start request; 0 is no limit.")


class RetryOptions(LayerOptions):
    max_retries: Count = Field(3, description="Retries after the first attempt.")
    base_delay: Duration = Field(0.5, description="The first backoff. It doubles, give or take 25%.")
    max_delay: Duration = Field(30.0, description="The longest backoff.")
    max_retry_after: Duration = Field(300.0, description="The longest Retry-After that is obeyed in full.")
    statuses: SetOf[Status] = Field(
        frozenset({403, 407, 408, 429, 500, 502, 503, 504, 522, 524}), description="Statuses to retry."
    )
    hold: dict[Status, Duration] = Field({}, description="Statuses that hold the whole host, and for how long.")
    methods: SetOf[Method] | None = Field(
        None, description="Methods that are safe to repeat; else all in a crawl, idempotent ones in a Client."
    )
    when: Any = Field(
        None,
        description="Import path of `f(response)`: True retries, False vetoes, None leaves it to `statuses`.",
    )


class Custom(Section):
    target: Any = Field(alias="class", description="Import path of a Middleware class or an async function.")
    before: str | None = Field(None, description="The layer that it goes outside of.")
    after: str | None = Field(None, description="The layer that it goes inside of. With neither, it is innermost.")
    options: dict[str, Any] = Field({}, description="Its keyword arguments.")


class Layers(Section):
    """A section for each layer."""

    guard: GuardOptions = Field(default_factory=GuardOptions)
    concurrency: ConcurrencyOptions = Field(default_factory=ConcurrencyOptions)
    ratelimit: RateLimitOptions = Field(default_factory=RateLimitOptions)
    robots_txt: RobotsOptions = Field(default_factory=RobotsOptions)
    deltafetch: DeltaFetchOptions = Field(default_factory=DeltaFetchOptions)
    dedup: DedupOptions = Field(default_factory=DedupOptions)
    autothrottle: AutoThrottleOptions = Field(default_factory=AutoThrottleOptions)
    circuit_breaker: CircuitBreakerOptions = Field(default_factory=CircuitBreakerOptions)
    cookies: CookiesOptions = Field(default_factory=CookiesOptions)
    referer: RefererOptions = Field(default_factory=RefererOptions)
    block_detector: BlockDetectorOptions = Field(default_factory=BlockDetectorOptions)
    redirect: RedirectOptions = Field(default_factory=RedirectOptions)
    depth_limit: DepthLimitOptions = Field(default_factory=DepthLimitOptions)
    retry: RetryOptions = Field(default_factory=RetryOptions)


class Middlewares(Layers):
    custom: ListOf[Custom] = Field((), description="Your own middlewares.")


class Domain(Layers):
    """Once loaded, an entry holds every option for its hosts, not only those that it sets."""

    shared: bool = Field(False, description="One budget for the host and all its subdomains.")


class MetricsOptions(OptInOptions):
    host: Line = Field("127.0.0.1", description="The address that the Prometheus endpoint listens on.")
    port: Port = Field(9090, description="Its port; 0 is any free one.")
    namespace: Annotated[str, Field(pattern="^[A-Za-z_][A-Za-z0-9_]*$")] = Field(
        "foxmw", description="The prefix of every series."
    )


class MonitorOptions(Section):
    metrics: MetricsOptions = Field(default_factory=MetricsOptions)
    report: FilePath | None = Field(None, description="Where to write an HTML report at the end.")


class LimiterOptions(Section):
    backend: str = Field("memory", description="`memory`, `redis`, or the import path of a backend.")
    timeout_ms: Positive = Field(100, description="How long a shared backend may take to answer.")
    failure_mode: Literal["closed", "local", "open"] = Field(
        "closed",
        description="While it is down: send nothing, pace at this worker's share, or lift the limits.",
    )
    cooldown: Annotated[Duration, Field(gt=0)] = Field(30.0, description="The longest time between probes.")
    give_up_after: Duration = Field(900.0, description="When `closed` stops waiting and closes the spider.")
    workers: PositiveCount | None = Field(None, description="The fleet's size for `local`; else the workers last seen.")
    scopes: dict[str, Scope] = Field({}, description="Named limits that a request joins by its meta.")


class RedisOptions(Section):
    url: RedisUrl = Field("redis://localhost:6379/0", repr=False, description="`redis://`, `rediss://` or `unix://`.")
    prefix: Line = Field("foxmw", description="The prefix of every key. Workers with one prefix share limits.")


class ClientOptions(Section):
    user_agent: Line = Field(f"foxmw/{version('foxmw')}", description="The User-Agent outside a crawl.")
    timeout: Annotated[Duration, Field(gt=0)] = Field(90.0, description="The longest time for one attempt.")
    max_size: Size = Field(100_000_000, description="The largest body, compressed or not.")


class Slot(Section):
    """An entry of Scrapy's DOWNLOAD_SLOTS."""

    concurrency: Count | None = None
    delay: Duration | None = None
    jitter: Factor = 0.0


class Config(Section):
    """The config of one spider or client, with every layer of it merged in."""

    middleware: Middlewares = Field(default_factory=Middlewares)
    monitor: MonitorOptions = Field(default_factory=MonitorOptions)
    limiter: LimiterOptions = Field(default_factory=LimiterOptions)
    redis: RedisOptions = Field(default_factory=RedisOptions)
    client: ClientOptions = Field(default_factory=ClientOptions)
    state_dir: FilePath = Field(Path(".foxmw"), description="Where marks and cookies are kept.")
    use_scrapy: ListOf[Replaceable] = Field((), description="Layers left to Scrapy's own components.")
    speedups: bool = Field(True, description="Run faster versions of parts of Scrapy's engine.")
    domains: dict[HostName, Domain] = Field({}, description="Options for a host and its subdomains.")
    slots: SkipJsonSchema[dict[str, Slot]] = {}
    file: SkipJsonSchema[Path | None] = None
    """The YAML file, which is watched for edits."""

    def layers_for(self, host: str) -> Layers:
        """Every layer's options for a host. It reads all of `domains`, so it is not for every page."""
        return DomainMap[Layers](self.domains).get(host, self.middleware)


class RequestOptions(Section):
    """`meta["foxmw"]`."""

    skip: ListOf[Skippable] = Field((), description="Layers that leave this request alone.")
    max_wait: Duration | None = Field(None, description="Fail rather than wait longer than this.")
    scope: str | None = Field(None, description="A name in `limiter.scopes`.")
    key: str | None = Field(None, repr=False, description="Gives the scope one budget for each key.")
    cost: Positive = Field(1.0, description="The tokens that the request takes.")
    label: str | None = Field(None, description="Names the caller in events.")
    deltafetch: bool | None = Field(None, description="True lets even a start request be skipped; False, never.")
    deltafetch_key: str | None = Field(None, description="Identifies the page in place of its URL.")


DEFAULT_CONFIG = Config()
DEFAULTS = DEFAULT_CONFIG.middleware

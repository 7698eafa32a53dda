"""The keys of the config that belong to no layer, and the whole schema for a set of layers. Durations are seconds."""

from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, InstanceOf, create_model, model_validator

from foxmw.config.entries import Tree
from foxmw.config.options import LayerOptions, LayerSection
from foxmw.config.problems import BadKey, suggestion
from foxmw.config.section import Derived, Section
from foxmw.config.values import (
    Count,
    Duration,
    Factor,
    FilePath,
    HostName,
    ImportPath,
    Line,
    ListOf,
    MapOf,
    Positive,
    PositiveCount,
    RedisUrl,
    Size,
    check_importable,
)
from foxmw.config.yaml_file import untyped
from foxmw.state.files import Stamp
from foxmw.urls import DomainMap

_BACKENDS = ("auto", "memory", "sqlite", "redis")


def _check_backend(name: str) -> str:
    if "." in name:
        check_importable(name)
    elif name not in _BACKENDS:
        raise ValueError(f"expected {', '.join(_BACKENDS)} or an import path{suggestion(name, _BACKENDS)}")
    return name


def _defaults_of(section: type[Section]) -> Any:
    """A section at its defaults. One instance serves all, since there may be thousands of domains."""
    return Field(default_factory=cache(lambda: section()))


def _known_zone(name: str) -> str:
    try:
        zone_named(name)
    except (LookupError, ValueError, OSError):
        raise ValueError("expected a time zone such as UTC or America/Los_Angeles") from None
    return name


def zone_named(name: str) -> tzinfo:
    # UTC must work on a system that has no time zone database.
    return UTC if name == "UTC" else ZoneInfo(name)


class Quota(Section):
    requests: PositiveCount = Field(1, description="At most this many requests...")
    window: Annotated[Duration, Field(gt=0)] | None = Field(
        None, description="...in any rolling window of this length."
    )
    per: Literal["minute", "hour", "day", "month"] | None = Field(None, description="...or in each calendar period.")
    timezone: Annotated[str, AfterValidator(_known_zone)] = Field("UTC", description="The calendar's time zone.")

    exclusive = ("window", "per")
    required = ("requests",)

    def check(self) -> None:
        if not (self.window or self.per):
            raise BadKey("window", "this key is required, unless there is a `per`")


class Pacing(Section):
    requests_per_sec: Positive | None = Field(None, description="Requests a second.")
    burst_size: PositiveCount = Field(1, description="How many may go at once after a pause.")
    requests_per_minute: Positive | None = Field(None, description="The same rate, by the minute.")
    min_delay: Duration = Field(0.0, description="The least time between requests.")
    jitter: Factor = Field(0.0, description="Lengthens `min_delay` at random by up to this fraction.")
    spacing: Literal["send", "completion"] = Field(
        "send", description="`min_delay` counts from `send` or `completion`."
    )
    quota: Quota | None = Field(None, description="A rolling or calendar quota.")
    max_wait: Duration | None = Field(None, description="Fail a request that would wait longer than this.")

    exclusive = ("requests_per_sec", "requests_per_minute")

    @cached_property
    def rate(self) -> float:
        """Tokens a second; 0 if there is no bucket."""
        return self.requests_per_sec or (self.requests_per_minute or 0) / 60


class Scope(Pacing):
    concurrency: Count = Field(0, description="Requests in flight in this scope; 0 is no cap.")


class Custom(Section):
    target: ImportPath = Field(alias="class", description="Import path of a Middleware class or an async function.")
    before: str | None = Field(None, description="The layer that it comes before.")
    after: str | None = Field(None, description="The layer that it comes after. With neither, it is last.")
    options: Annotated[dict[str, Any], AfterValidator(untyped)] = Field({}, description="Its keyword arguments.")

    exclusive = ("before", "after")


class Middlewares(Section):
    custom: ListOf[Custom] = Field((), description="Your own middlewares.")


class Domain(Section):
    """Once loaded, an entry holds every option for its hosts, not only those that it sets."""

    shared: bool = Field(False, description="One budget for the host and all its subdomains.")
    paused: bool = Field(False, description="Keep the host's requests waiting until an edit lifts this.")

    @model_validator(mode="after")
    def _check_by_domain(self) -> Self:
        for name in self.model_fields_set:
            if isinstance(options := getattr(self, name), LayerOptions):
                for option in options.model_fields_set.intersection(options.not_by_domain):
                    raise BadKey((name, option), f"cannot differ by domain. Set it under middleware.{name}")
        return self


class MonitorOptions(Section):
    report: FilePath | None = Field(None, description="Where to write an HTML report at the end.")
    summary: FilePath | None = Field(None, description="Where to write the verdict and the table as JSON.")
    fail_above: Annotated[Factor, Field(le=1)] | None = Field(
        0.5, description="The share of requests lost above which a crawl fails; null is never."
    )


class LimiterOptions(Section):
    backend: Annotated[str, AfterValidator(_check_backend)] = Field(
        "auto", description="`memory`, `sqlite`, `redis` or an import path. `auto` is sqlite if there is a quota."
    )
    learn: bool = Field(True, description="Learn a host's unpublished limit from its 429s.")
    max_reset: Duration = Field(3900.0, description="The longest wait for a published budget; 0 ignores such budgets.")
    timeout_ms: Positive = Field(100, description="How long a shared backend may take to answer.")
    failure_mode: Literal["closed", "local", "open"] = Field(
        "closed",
        description="In an outage, `closed` sends nothing, `local` keeps to a share, `open` lifts the limits.",
    )
    cooldown: Annotated[Duration, Field(gt=0)] = Field(
        30.0, description="In an outage, the longest time between tries to reconnect."
    )
    give_up_after: Duration = Field(900.0, description="With `closed`, an outage this long closes the spider.")
    workers: PositiveCount | None = Field(
        None, description="With `local`, how many share the limits, if not as last seen."
    )
    scopes: dict[str, Scope] = Field({}, description="Named limits that a request joins by its meta.")


class RedisOptions(Section):
    url: RedisUrl = Field("redis://localhost:6379/0", repr=False, description="`redis://`, `rediss://` or `unix://`.")
    prefix: Line = Field("foxmw", description="The prefix of every key. Workers with one prefix share limits.")


class ClientOptions(Section):
    user_agent: Line = Field(f"foxmw/{version('foxmw')}", description="The User-Agent outside a crawl.")
    timeout: Annotated[Duration, Field(gt=0)] = Field(90.0, description="The longest time for one attempt.")
    max_size: Size = Field(100_000_000, description="The largest body, compressed or not.")


@dataclass(frozen=True)
class Loaded:
    """How a config came about."""

    sections: tuple[LayerSection, ...] = ()
    """Those of the built-in layers, and of the user's layers that this spider has."""
    known_sections: tuple[LayerSection, ...] = ()
    """The same, with those of layers that only other spiders have."""
    tree: Tree = field(default_factory=dict)
    """Each key that is not at its default, with its place. A domain also has those that it inherits."""
    file_tree: Tree = field(default_factory=dict)
    """What the file alone says for this spider."""
    stamp: Stamp | None = None
    """The file's, from just before it was read."""
    in_charge: dict[str, str] = field(default_factory=dict)
    """The layers whose work a component of the project does, each with that component."""
    keeps_slots: bool = False
    """Whether requests also pass Scrapy's download slots, which then apply Scrapy's pacing settings."""


class Config(Section):
    """The config of one spider or client. `schema_for` adds the layers' sections."""

    middleware: Middlewares = _defaults_of(Middlewares)
    monitor: MonitorOptions = _defaults_of(MonitorOptions)
    limiter: LimiterOptions = _defaults_of(LimiterOptions)
    redis: RedisOptions = _defaults_of(RedisOptions)
    client: ClientOptions = _defaults_of(ClientOptions)
    state_dir: FilePath = Field(Path(".foxmw"), description="Where state is kept between runs.")
    speedups: bool = Field(True, description="Whether foxmw's faster code may stand in for parts of Scrapy's.")
    use_scrapy: ListOf[str] = Field((), description="Layers left to Scrapy's own components.")
    domains: MapOf[HostName, Domain] = Field({}, description="Options for a host and its subdomains.")
    file: Derived[Path | None] = None
    """The YAML file, which is watched for edits."""
    loaded: Derived[InstanceOf[Loaded]] = Field(default_factory=Loaded, exclude=True, repr=False)

    @cached_property
    def by_domain(self) -> DomainMap[Domain]:
        return DomainMap(self.domains)

    def options(self, section: LayerSection, domain: str | None = None) -> LayerOptions:
        """A layer's options: those of an entry of `domains`, or else those for all hosts."""
        holder = self.domains[domain] if domain and section.parent == "middleware" else getattr(self, section.parent)
        return getattr(holder, section.name, None) or section.options()


@dataclass(frozen=True)
class Schema:
    config: type[Config]
    domain: type[Domain]
    document: type[Config]
    """What a user writes: a config, with one more for each spider."""


@cache
def schema_for(sections: tuple[LayerSection, ...]) -> Schema:
    def extended(base: Any, parent: str) -> Any:
        def typed(options: Any, hidden: Any = Derived) -> Any:
            return hidden[options] if options.only_by_domain and base is not Domain else options

        own = (each for each in sections if each.parent == parent)
        fields: Any = {each.name: (typed(each.options), _defaults_of(each.options)) for each in own}
        return create_model(base.__name__, __base__=base, **fields)

    for each in sections:
        each.options.model_rebuild()  # Or pydantic builds it anew for each model below that holds it.
    middleware, monitor = extended(Middlewares, "middleware"), extended(MonitorOptions, "monitor")
    domain: Any = extended(Domain, "middleware")
    replaceable: Any = Literal[tuple(each.name for each in sections if each.options.replaces)]
    config: Any = create_model(
        "Config",
        __base__=Config,
        middleware=(middleware, _defaults_of(middleware)),
        monitor=(monitor, _defaults_of(monitor)),
        use_scrapy=(ListOf[replaceable], Field((), description=Config.model_fields["use_scrapy"].description)),
        domains=(MapOf[HostName, domain], Field({}, description=Config.model_fields["domains"].description)),
    )
    spiders: Any = (dict[str, config], Field({}, description="Options for one spider, by its name."))
    return Schema(config, domain, create_model("Document", __base__=config, spiders=spiders))

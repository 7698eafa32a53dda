"""What the built-in middlewares share: options by domain, and being switched off or skipped."""

from collections.abc import Awaitable
from typing import Any, ClassVar, Generic, TypeVar

from scrapy import Request
from scrapy.http import Response

from foxmw.chain import Middleware
from foxmw.config.schema import DEFAULT_CONFIG, Config, LayerOptions
from foxmw.context import Context
from foxmw.job import Fetcher, Job
from foxmw.limits import Limits
from foxmw.meta import lenient_options_of
from foxmw.urls import DomainMap, origin_of

Options = TypeVar("Options", bound=LayerOptions)


class Layer(Middleware, Generic[Options]):
    """A middleware with a section in the config. It overrides `handle`, `limit` or both."""

    section: ClassVar[str]
    context: Context

    def __init__(self, **options: Any) -> None:
        """Takes the keys of the layer's section. Durations are seconds, or text such as "500ms"."""
        schema = type(self.options_in(DEFAULT_CONFIG))
        self.options: Options = schema.checked({"enabled": True, **options}, type(self).__name__)
        self.domains: DomainMap[Options] = DomainMap({})

    @property
    def name(self) -> str:
        return self.section

    @classmethod
    def options_in(cls, config: Config) -> Options:
        options: Options = getattr(config.middleware, cls.section)
        return options

    def configure(self, config: Config) -> None:
        """Takes the options from a loaded config: before `open`, and again after each live edit."""
        self.options = self.options_in(config)
        self.domains = DomainMap(
            {domain: getattr(entry, self.section, self.options) for domain, entry in config.domains.items()}
        )

    @property
    def all_options(self) -> tuple[Options, ...]:
        return (self.options, *self.domains.entries.values())

    @property
    def enabled(self) -> bool:
        """Whether the layer runs for any host."""
        return any(options.enabled for options in self.all_options)

    def options_for(self, host: str, skip: tuple[str, ...] = ()) -> Options | None:
        """The options for a host, or None if the layer is off there or is among those to `skip`."""
        options = self.domains.get(host, self.options) if self.domains.entries else self.options
        return options if options.enabled and self.section not in skip else None

    def options_of(self, request: Request) -> Options | None:
        """The same, for a request that has no job yet."""
        if not self.domains.entries and "foxmw" not in request.meta:
            return self.options if self.options.enabled else None
        return self.options_for(origin_of(request.url).host, lenient_options_of(request).skip)

    def open(self, context: Context) -> None:
        self.context = context

    def wrap(self, fetch: Fetcher) -> Fetcher:
        terms = self.terms if self.has_terms else None

        def run(job: Job) -> Awaitable[Response]:
            if terms:
                job.limits.append(terms)
            options = self.options_for(job.lane.host, job.lane.skip)
            return fetch(job) if options is None else self.handle(job, fetch, options)

        return run

    def handle(self, job: Job, fetch: Fetcher, options: Options) -> Awaitable[Response]:
        """Does the layer's work around one attempt. It neither loops nor sleeps."""
        return fetch(job)

    @property
    def has_terms(self) -> bool:
        return type(self).limit is not Layer.limit

    def terms(self, limits: Limits) -> None:
        if (options := self.options_for(limits.lane.host, limits.lane.skip)) is not None:
            self.limit(limits, options)

    def limit(self, limits: Limits, options: Options) -> None:
        """Adds the layer's terms. The gate and the queue call it before each decision."""

"""A middleware with a section of its own in the config. foxmw's layers and a user's have this one base."""

from collections.abc import Awaitable, Callable
from typing import Any, ClassVar, Generic, Self, TypeVar, cast, get_args

from scrapy import Request
from scrapy.http import Response

from foxmw.chain import Middleware, overrides
from foxmw.config.document import Document
from foxmw.config.entries import merge
from foxmw.config.options import LayerOptions, LayerSection
from foxmw.config.schema import Config
from foxmw.config.section import public_fields
from foxmw.context import Context, Shared
from foxmw.job import Fetcher, Job
from foxmw.limits import Limits
from foxmw.meta import lenient_options_of
from foxmw.urls import DomainMap, origin_of

Options = TypeVar("Options", bound=LayerOptions)


class Layer(Middleware, Generic[Options]):
    """Subclass `Layer[YourOptions]`, name its `section`, and override `handle`, `limit` or both."""

    section: ClassVar[str]
    parent: ClassVar[str] = "middleware"
    """The part of the config that holds the section."""
    skippable: ClassVar[bool] = True
    """Whether `meta["foxmw"]["skip"]` may name the layer."""
    pages_only: ClassVar[bool] = False
    """Whether the layer leaves the request for a robots.txt alone."""
    switchable: ClassVar[bool] = False
    """Whether a built-in layer stays in the chain while it is off, so that a live edit can switch it on."""

    config_section: ClassVar[LayerSection]
    _model: ClassVar[type[LayerOptions]] = LayerOptions
    context: Context

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for base in vars(cls).get("__orig_bases__", ()):
            cls._model = next((each for each in get_args(base) if isinstance(each, type)), cls._model)
        if hasattr(cls, "section"):
            cls.config_section = LayerSection(cls.section, cls._model, cls.parent)

    def __init__(self, *values: Any, **options: Any) -> None:
        """Takes the keys of the layer's section, by name or in their order. Durations are seconds, or text."""
        names = [name for name in public_fields(self._model) if name != "enabled"]
        if len(values) > len(names):
            raise TypeError(f"{type(self).__name__} takes at most {len(names)} positional arguments")
        if self._model.only_by_domain and (values or options):
            raise TypeError(f"{type(self).__name__} takes its options from `domains` in a config, which names the host")
        written = {"enabled": True, **dict(zip(names, values, strict=False)), **options}
        given = Document(type(self).__name__, written).read(self._model)
        self.options = cast(Options, self._model.from_tree(merge(given, self._model.implied(given, None))))
        self.domains: DomainMap[Options] = DomainMap({})
        self.rebuild: Callable[[Config], Self] | None = None
        """Gives a layer with the options of an edited config. A layer that was built in code keeps its own."""

    @classmethod
    def from_config(cls, config: Config) -> Self:
        """A layer that follows its section of the config."""
        layer, section = cls(), cls.config_section
        layer.options, layer.rebuild = cast(Options, config.options(section)), cls.from_config
        by_domain = ((domain, cast(Options, config.options(section, domain))) for domain in config.domains)
        layer.domains = DomainMap({domain: options for domain, options in by_domain if options is not layer.options})
        return layer

    @property
    def name(self) -> str:
        return self.section

    @property
    def enabled(self) -> bool:
        """Whether the layer runs for any host."""
        return any(options.runs for options in (self.options, *self.domains.entries.values()))

    def options_at(self, host: str) -> Options:
        return self.domains.get(host, self.options) if self.domains.entries else self.options

    def options_for(self, host: str, skip: tuple[str, ...] = ()) -> Options | None:
        """The options for a host, or None if the layer is off there or is among those to `skip`."""
        options = self.domains.get(host, self.options) if self.domains.entries else self.options
        return options if options.enabled and self.section not in skip else None

    def options_of(self, request: Request) -> Options | None:
        """The same, for a request that has no job yet."""
        if not self.domains.entries and "foxmw" not in request.meta:
            return self.options if self.options.enabled else None
        return self.options_for(origin_of(request.url).host, lenient_options_of(request).skip)

    def share(self, shared: Shared) -> None:
        """Fills in what other layers may ask of this one's options. It is called even if the layer is off."""

    def open(self, context: Context) -> None:
        self.context = context

    def take_over(self, stock: Any) -> None:
        """In a crawl, called with the downloader middleware that the layer replaces."""

    def hides(self, job: Job, outcome: Response | Exception, stock: Any) -> bool:
        """Whether the layer will follow up an outcome that `stock` would have kept from the middlewares before it."""
        return False

    def wrap(self, fetch: Fetcher) -> Fetcher:
        # Looked up once: all layers share the code below, so Python cannot cache these look-ups there.
        options_for, handle, terms = self.options_for, self.handle, self.terms

        def handled(job: Job) -> Awaitable[Response]:
            options = options_for(job.lane.host, job.lane.skip)
            return fetch(job) if options is None else handle(job, fetch, options)

        def limited(job: Job) -> Awaitable[Response]:
            job.limits.append(terms)
            return inner(job)

        inner = handled if overrides(self, Layer.handle) else fetch
        return limited if self.has_terms else inner

    def handle(self, job: Job, fetch: Fetcher, options: Options) -> Awaitable[Response]:
        """Does the layer's work around one attempt. It neither loops nor sleeps."""
        return fetch(job)

    @property
    def has_terms(self) -> bool:
        return overrides(self, Layer.limit)

    def terms(self, limits: Limits) -> None:
        if (options := self.options_for(limits.lane.host, limits.lane.skip)) is not None:
            self.limit(limits, options)

    def limit(self, limits: Limits, options: Options) -> None:
        """Adds the layer's limits. The queue and the gate call it before each decision, so it must be cheap."""

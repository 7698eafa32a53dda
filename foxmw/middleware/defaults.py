"""Headers and a timeout by host.

Scrapy's middlewares fill in the project's values before the chain runs, and copies of a request carry them on.
So a value that equals the project's gives way to the host's, unless the request had it before it was first queued.
"""

from collections import defaultdict
from collections.abc import Awaitable, Iterator
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field, Secret
from scrapy import Request
from scrapy.http import Headers, Response
from scrapy.settings import BaseSettings

from foxmw.config.options import LayerOptions
from foxmw.config.values import Duration, Line, Token, written_duration
from foxmw.job import Fetcher, Job
from foxmw.layer import Layer
from foxmw.meta import HOST_TIMEOUT, OWN_VALUES

TIMEOUT, USER_AGENT = "download_timeout", "user-agent"


class HostHeader(bytes):
    """A header value from a host's defaults. Spiders copy headers without the meta, so the value carries the mark.

    A stored request pickles it, which makes this class's path a stored format.
    """

    replaced: list[bytes] | None


class DefaultsOptions(LayerOptions):
    headers: dict[Token, Secret[Line]] = Field({}, description="Headers for requests that do not set their own.")
    timeout: Annotated[Duration, Field(gt=0)] | None = Field(
        None, description="The longest time for one download, unless the request has a `download_timeout`."
    )

    @property
    def runs(self) -> bool:
        return self.enabled and bool(self.headers or self.timeout)

    def differences(self, settings: BaseSettings) -> Iterator[str]:
        if self.headers:
            yield f"sends {', '.join(self.headers)}"
        if self.timeout:
            yield f"a timeout of {written_duration(self.timeout)}"


class Defaults(Layer[DefaultsOptions]):
    """Sets headers and a timeout, over the project's settings and under the request's own.

    They also win over a spider's attributes and the `client` section, but not over a link's Referer. They never reach
    another host through a redirect or through copied `headers` or `meta`, unless you decode the values. Under
    `use_scrapy: [robots_txt]`, Scrapy matches robots.txt before this layer sets a User-Agent.
    """

    section = "defaults"
    switchable = True
    _has_run = False

    def _is_in_use(self) -> bool:
        """It stays true after an edit removes the defaults, since copies of earlier requests still carry them."""
        self._has_run = self._has_run or self.options.runs or bool(self.domains.entries)
        return self._has_run

    def screen(self, request: Request) -> None:
        """Notes which values are the request's own, while that can still be told."""
        if not self._is_in_use():
            return
        names = request.meta.get(OWN_VALUES, self._project_values)
        own = [name for name in names if self._is_projects(request, name)]
        request.meta[OWN_VALUES] = sorted(set(own) - _take_back(request))

    def wrap(self, fetch: Fetcher) -> Fetcher:
        def run(job: Job) -> Awaitable[Response]:
            if not self._is_in_use():
                return fetch(job)
            # The request may be a copy of one to another host, so this is done even where the layer is off.
            taken = _take_back(job.request)
            if options := self.options_for(job.lane.host, job.lane.skip):
                # robots.txt has a timeout of its own, and the User-Agent of the page that asked for it.
                own = {TIMEOUT, USER_AGENT} - taken if job.is_robots else set(job.request.meta.get(OWN_VALUES, ()))
                self._fill(job.request, options, own)
            return fetch(job)

        return run

    def _fill(self, request: Request, options: DefaultsOptions, own: set[str]) -> None:
        def gives_way(name: str) -> bool:
            return _value(request, name) is None or (name not in own and self._is_projects(request, name))

        # A subdomain may spell a name in another case than the domain that it inherits from.
        for lower, name in {name.lower(): name for name in options.headers}.items():
            if gives_way(lower):
                value = HostHeader(options.headers[name].get_secret_value().encode())
                value.replaced = _value(request, lower)
                request.headers[name] = value
        if options.timeout and gives_way(TIMEOUT):
            request.meta[HOST_TIMEOUT] = options.timeout, request.meta.get(TIMEOUT)
            request.meta[TIMEOUT] = options.timeout

    def _is_projects(self, request: Request, name: str) -> bool:
        return _value(request, name) in self._project_values.get(name, ())

    @cached_property
    def _project_values(self) -> dict[str, list[Any]]:
        """What the project may fill in under each name. The spider is not known yet when the layer opens."""
        settings, spider = self.context.settings, self.context.spider
        agents = settings["USER_AGENT"], getattr(spider, "user_agent", None), self.context.config.client.user_agent
        headers = [*settings.getdict("DEFAULT_REQUEST_HEADERS").items(), *((USER_AGENT, agent) for agent in agents)]
        values: dict[str, list[Any]] = defaultdict(list)
        for name, value in headers:
            if value is not None:
                ((key, lines),) = Headers({name: value}).items()
                # A redirect leaves a header of the project's empty where it may not follow.
                values[key.decode().lower()] += lines, []
        timeout = getattr(spider, TIMEOUT, settings.getfloat("DOWNLOAD_TIMEOUT"))
        return {**values, TIMEOUT: [timeout]}


def _value(request: Request, name: str) -> Any:
    """The timeout or a header's lines. None if the request has none."""
    if name == TIMEOUT:
        return request.meta.get(TIMEOUT)
    return request.headers.getlist(name) if name in request.headers else None


def _take_back(request: Request) -> set[str]:
    """Puts back what a host's defaults replaced in the request that this one copies. Returns the names."""
    headers, meta, taken = request.headers, request.meta, set()
    for name, lines in list(dict.items(headers)):
        if lines and isinstance(lines[0], HostHeader):
            taken.add(name.decode().lower())
            if lines[0].replaced is None:
                del headers[name]
            else:
                headers[name] = lines[0].replaced
    given, replaced = meta.pop(HOST_TIMEOUT, (None, None))
    if given and meta.get(TIMEOUT) == given:
        taken.add(TIMEOUT)
        if replaced is None:
            del meta[TIMEOUT]
        else:
            meta[TIMEOUT] = replaced
    return taken

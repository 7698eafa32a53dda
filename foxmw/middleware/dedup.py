"""Each page once a run."""

from collections.abc import Iterator
from math import inf

from pydantic import Field
from scrapy import Request
from scrapy.settings import BaseSettings

from foxmw.compat import SKIP_DUPEFILTER
from foxmw.config.options import LayerOptions, Stock
from foxmw.config.values import SetOf
from foxmw.context import Context, SeenPages, Shared, Visit
from foxmw.layer import Layer
from foxmw.meta import REVISIT
from foxmw.urls import origin_of


class DedupOptions(LayerOptions):
    ignore_params: SetOf[str] = Field(
        frozenset(), description="Query and `;path` parameters to ignore, in any case. `*` is a wildcard."
    )

    replaces = Stock(overridden_by=("SCHEDULER", "DUPEFILTER_CLASS"))

    def differences(self, settings: BaseSettings) -> Iterator[str]:
        if self.ignore_params:
            yield f"ignores the parameters {', '.join(sorted(self.ignore_params))}"


class Dedup(Layer[DedupOptions], SeenPages):
    """Skips a request whose method, canonical URL, body and cookie jar were seen before.

    A page that was first met at the depth limit is read again, for its links, if it turns up nearer.

    The user name and `download_handler` count too. Fragments, the order of different parameters, the host's case or
    trailing dot, the spelling of an IP address, default ports and needless escapes make no difference. The path's case
    and a trailing slash do, and each of these pairs is two pages: `/a%2Bb` and `/a+b`, `?a=1&a=2` and `?a=2&a=1`, `?a`
    and `?a=`, `/a;` and `/a`.

    A page is kept as a 128-bit XXH3 hash. Among a billion URLs, the chance of an accidental collision is 1.5e-21, but
    crafted ones are possible.
    """

    section = "dedup"
    pages_only = True

    def share(self, shared: Shared) -> None:
        shared.ignored_params = self._ignored_params

    def open(self, context: Context) -> None:
        super().open(context)
        self._seen = context.key_set("seen")
        context.seen = self

    def was_seen(self, request: Request) -> bool:
        key = self._key(request)
        return key is not None and key in self._seen and not request.meta.get(SKIP_DUPEFILTER)

    def admit(self, request: Request) -> bool:
        if (key := self._key(request)) is None:
            return True
        max_depth = self.context.max_depth(request)
        if request.meta.get("depth", 0) >= max_depth:
            return key not in self._seen and self._seen.add(_at_limit(key))
        if not self._seen.add(key):
            return False
        if max_depth < inf and _at_limit(key) in self._seen:
            request.meta[REVISIT] = True
        return True

    def visited(self, visit: Visit) -> None:
        # A page without links gains nothing from a second, nearer visit.
        at_limit = visit.request.meta.get("depth", 0) >= self.context.max_depth(visit.request)
        if at_limit and not (visit.requests or visit.failed) and (key := self._key(visit.request)):
            self._seen.add(key)

    def _key(self, request: Request) -> bytes | None:
        """None for a request that is never a duplicate."""
        return None if request.dont_filter or self.options_of(request) is None else self.context.page_key(request)

    def _ignored_params(self, url: str) -> frozenset[str]:
        return (self.options_at(origin_of(url).host) if self.domains.entries else self.options).ignore_params


def _at_limit(key: bytes) -> bytes:
    """The key of the same page, met at the depth limit."""
    return key[::-1]

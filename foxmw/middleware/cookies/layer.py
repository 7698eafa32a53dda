"""Keeps cookies as a browser does, in as many jars as the spider asks for."""

import logging
from collections.abc import Awaitable, Hashable, Iterator, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any
from uuid import uuid4

from pydantic import Field
from scrapy import Request
from scrapy.http import Headers, Response
from scrapy.settings import BaseSettings
from xxhash import xxh3_64_intdigest as _digest

from foxmw.config.options import LayerOptions, Stock
from foxmw.config.values import FilePath
from foxmw.context import Context
from foxmw.errors import Blocked
from foxmw.headers import Added, added
from foxmw.job import Fetcher, Job
from foxmw.layer import Layer
from foxmw.meta import COOKIES_GIVEN, COOKIES_SENT, first_url_of
from foxmw.middleware.cookies.cookie import Cookie, CookieUrl, received
from foxmw.middleware.cookies.file import CookieFile, default_path
from foxmw.middleware.cookies.jar import Jars
from foxmw.middleware.cookies.scrapy_jars import ScrapyJars
from foxmw.middleware.cookies.user_cookies import user_cookies
from foxmw.middleware.cookies.writer import CookieWriter
from foxmw.monitor.occurrences import Occurrences
from foxmw.urls import WEB_SCHEMES, redact

logger = logging.getLogger(__name__)

AlreadyStored = tuple[str | None, Sequence[int]]
"""The run in which an earlier attempt stored the request's own cookies, and their digests."""


class CookiesOptions(LayerOptions):
    persist: bool = Field(False, description="Keep cookies in a file between runs.")
    path: FilePath | None = Field(None, description="That file, if not the spider's own under `state_dir`.")

    settings = {"COOKIES_ENABLED": "enabled"}
    replaces = Stock(
        "scrapy.downloadermiddlewares.cookies.CookiesMiddleware", order_matters=True, needed_by=("scrapy_zyte_api",)
    )
    not_by_domain = ("persist", "path")

    def differences(self, settings: BaseSettings) -> Iterator[str]:
        if self.persist:
            yield "kept between runs"


class Cookies(Layer[CookiesOptions]):
    """With `persist`, or in a crawl with JOBDIR, the cookies outlive the process.

    Jars follow RFC 6265, the __Secure- and __Host- prefixes, and tldextract's bundled suffix list. SameSite and
    Partitioned are ignored, and so are attributes over 1 KiB and lines over 16 KiB. A cookie without a name is sent
    back as its bare value. Redirects and failed attempts set cookies too. A cookie lasts at most 400 days. A domain
    keeps 180, and drops the oldest first, sparing secure ones and the spider's own as long as it can.

    With `dont_merge_cookies`, a Cookie header copied from an earlier request goes only to that request's origin. Code
    that uses `CookiesMiddleware.jars` sees no HttpOnly, and its edits apply at the host's next request or the crawl's
    end.

    A jar is saved only if its key is None, text, bytes, a number, a UUID, an enum member, or a tuple or frozenset of
    those. `foxmw.middleware.cookies.file` describes the file.
    """

    section = "cookies"
    _stock: Any = None

    def open(self, context: Context) -> None:
        super().open(context)
        self._run, self._warnings = uuid4().hex, Occurrences()
        self._header_values: dict[Hashable, str | None] = {}
        self._debug = context.settings.getbool("COOKIES_DEBUG")
        self._default_header = Headers(context.settings.getdict("DEFAULT_REQUEST_HEADERS")).getlist(b"Cookie")
        # JOBDIR's file comes first, since other runs may have put newer cookies in the other.
        paths = [context.jobdir / "cookies.json"] if context.jobdir else []
        if self.options.persist:
            paths.append(self.options.path or default_path(context.config.state_dir, context.name))
        elif self.options.path and self.enabled:
            logger.warning("cookies.path is not used, since cookies.persist is off.")
        files = [CookieFile(path) for path in paths if self.enabled]
        saved = [entry for file in files for entry in file.open(context.clock.wall())]
        self._writers = [CookieWriter(file, context.clock) for file in files]
        self._jars = Jars(self._save if files else None, saved)
        self._scrapy_jars = ScrapyJars(self._jars, context.clock)

    def take_over(self, stock: Any) -> None:
        """Makes the `jars` of the CookiesMiddleware that this layer replaces show its own."""
        for key, jar in stock.jars.items():
            self._scrapy_jars.share(key, jar)
        self._stock, stock.jars = stock, self._scrapy_jars

    async def close(self) -> None:
        if self._writers:
            self._scrapy_jars.read_edits()
        async with AsyncExitStack() as stack:
            for writer in self._writers:
                stack.push_async_callback(writer.close)

    def wrap(self, fetch: Fetcher) -> Fetcher:
        def run(job: Job) -> Awaitable[Response]:
            options = self.options_for(job.lane.host, job.lane.skip)
            if options and job.origin.scheme in WEB_SCHEMES and not job.request.meta.get("dont_merge_cookies"):
                return self.handle(job, fetch, options)
            # With cookies off, a header copied from an earlier request is kept, but only for that request's origin.
            line = job.request.headers.get(b"Cookie")
            if isinstance(line, Added) and line.origin != job.origin.text:
                del job.request.headers[b"Cookie"]
            return fetch(job)

        return run

    async def handle(self, job: Job, fetch: Fetcher, options: CookiesOptions) -> Response:
        request = job.request
        if self._stock and self._stock.jars is not self._scrapy_jars:  # The project has assigned new jars.
            self._scrapy_jars.clear()
            self.take_over(self._stock)
        own = _pop_own_lines(request) if request.headers.get(b"Cookie") is not None else []
        stored = job.original.meta.get(COOKIES_GIVEN, (None, ()))
        line = self._set_header(job, own, stored)
        job.before_send.append(partial(self._update_header, own, stored, line, self._header_inputs(request)))
        try:
            response = await fetch(job)
        except Blocked as block:
            self._receive(job, block.response)
            raise
        self._receive(job, response)
        return response

    def _header_inputs(self, request: Request) -> object:
        """A value that stays equal for as long as the request's Cookie header would."""
        jar = self._jars[request.meta.get("cookiejar")]
        if jar.is_shared:
            return object()
        return jar, jar.revision, request.meta.get("dont_merge_cookies"), request.cookies.copy()

    def _update_header(
        self, own: list[bytes], stored: AlreadyStored, line: bytes | None, inputs: object, job: Job
    ) -> None:
        """The jar may change while a request waits, and later middlewares may give it cookies or a jar."""
        request = job.request
        # A header that a later middleware wrote is left alone.
        if inputs != self._header_inputs(request) and request.headers.get(b"Cookie") is line:
            request.headers.pop(b"Cookie", None)
            if not request.meta.get("dont_merge_cookies"):
                self._set_header(job, own, stored)
            elif own:
                request.headers[b"Cookie"] = own

    def _set_header(self, job: Job, own: list[bytes], stored: AlreadyStored) -> bytes | None:
        """Sets the Cookie header, and returns it. `own` holds the user's lines of that header."""
        request = job.request
        if own or request.cookies:
            self._store_user_cookies(job, own, stored)
        jar = self._jars[request.meta.get("cookiejar")]
        cookies = (jar.domains or jar.is_shared) and jar.matching(CookieUrl.of(request.url), self.context.clock.wall())
        if not cookies:
            return None
        pairs = [f"{cookie.name}={cookie.value}" if cookie.name else cookie.value for cookie in cookies]
        request.headers[b"Cookie"] = line = added("; ".join(pairs).encode("latin-1"), job.origin)
        if line not in own:
            request.meta[COOKIES_SENT] = _digest(line)
        if self._debug:
            _log(f"Sending cookies to: <{request.method} {redact(request.url)}>", "Cookie", [line])
        return line

    def _store_user_cookies(self, job: Job, own: list[bytes], stored: AlreadyStored) -> None:
        """A cookie that is only repeated, as on a retry or a hop, does not undo what the site has set since."""
        meta, target, now = job.original.meta, CookieUrl.of(job.request.url), self.context.clock.wall()
        key = job.request.meta.get("cookiejar")
        jar = self._jars[key]
        current = {cookie.name: cookie for cookie in jar.matching(target, now)}
        first_url = first_url_of(job.request)
        run, earlier = stored
        digests = []
        for cookie in user_cookies(job.request, own, target, now):
            digests.append(_digest(repr((first_url, key, cookie.name, cookie.value)).encode()))
            repeated = digests[-1] in earlier
            pasted = bool(cookie.port) and (own == self._default_header or self._is_pasted(key, cookie))
            if known := current.get(cookie.name):
                site_wins = not known.from_user and (repeated or pasted)
            else:
                site_wins = repeated and run == self._run  # The site has deleted it.
            if not site_wins:
                jar.store(cookie, job.origin.host, now)
        if digests:
            meta[COOKIES_GIVEN] = self._run, digests

    def _is_pasted(self, key: Hashable, cookie: Cookie) -> bool:
        """Whether earlier Cookie headers had this cookie, always with this value, as one pasted from a browser does."""
        place = key, cookie.domain, cookie.name
        seen = place in self._header_values
        if self._header_values.setdefault(place, cookie.value) != cookie.value:
            self._header_values[place] = None
        return seen and self._header_values[place] is not None

    def _receive(self, job: Job, response: Response) -> None:
        if b"Set-Cookie" not in response.headers or job.request.meta.get("dont_merge_cookies"):
            return
        lines = response.headers.getlist(b"Set-Cookie")
        target, now = CookieUrl.of(job.request.url), self.context.clock.wall()
        jar = self._jars[job.request.meta.get("cookiejar")]
        for line in lines:
            if cookie := received(line, target, now):
                jar.store(cookie, job.origin.host, now)
        if self._debug:
            _log(f"Received cookies from: <{response.status} {redact(response.url)}>", "Set-Cookie", lines)

    def _save(self, jar_name: str | None, cookie: Cookie) -> None:
        if jar_name is not None:
            for writer in self._writers:
                writer.add(jar_name, cookie)
        elif self._warnings.is_first("unsaved jar"):
            logger.warning("A cookie jar is not saved unless its key is text, a number or a tuple of them.")


def _pop_own_lines(request: Request) -> list[bytes]:
    """Removes the Cookie header, and gives the lines that are the user's."""
    lines, sent = request.headers.pop(b"Cookie"), request.meta.get(COOKIES_SENT)
    return [line for line in lines if not isinstance(line, Added) and _digest(line) != sent]


def _log(title: str, header: str, lines: list[bytes]) -> None:
    logger.debug("%s\n%s", title, "\n".join(f"{header}: {repr(bytes(line))[2:-1]}" for line in lines))

"""Keeps cookies as a browser does, in as many jars as the spider asks for."""

import logging
from collections.abc import Awaitable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from scrapy import Request
from scrapy.http import Headers, Response
from xxhash import xxh3_64_intdigest as _digest

from foxmw.config.schema import DEFAULTS, CookiesOptions
from foxmw.context import Context
from foxmw.errors import Blocked
from foxmw.headers import Added, added
from foxmw.job import Fetcher, Job
from foxmw.meta import COOKIES_GIVEN, COOKIES_SENT
from foxmw.middleware.cookies.cookie import Cookie, Target, received
from foxmw.middleware.cookies.file import CookieFile, default_path
from foxmw.middleware.cookies.given import given_cookies
from foxmw.middleware.cookies.jar import Jars
from foxmw.middleware.cookies.saver import Saver
from foxmw.middleware.layer import Layer
from foxmw.urls import WEB_SCHEMES, redact

logger = logging.getLogger(__name__)

Taken = tuple[str | None, Sequence[int]]
"""The run that put a request's own cookies in the jar, and their digests."""


class Cookies(Layer[CookiesOptions]):
    """With `persist`, or in a crawl with JOBDIR, the cookies outlive the process."""

    section = "cookies"

    def __init__(
        self, persist: bool = DEFAULTS.cookies.persist, path: str | Path | None = None, **options: Any
    ) -> None:
        super().__init__(persist=persist, path=path, **options)
        self._savers: list[Saver] = []

    def open(self, context: Context) -> None:
        super().open(context)
        self._jars, self._run, self._warned = Jars(), uuid4().hex, False
        self._revision = 0
        self._debug = context.settings.getbool("COOKIES_DEBUG")
        self._default_header = Headers(context.settings.getdict("DEFAULT_REQUEST_HEADERS")).getlist(b"Cookie")
        # JOBDIR's file comes first, since other runs may have put newer cookies in the other.
        paths = [context.jobdir / "cookies.json"] if context.jobdir else []
        if self.options.persist:
            paths.append(self.options.path or default_path(context.config.state_dir, context.name))
        elif self.options.path and self.enabled:
            logger.warning("cookies.path is not used, since cookies.persist is off.")
        self._savers = [self._restore(path) for path in paths] if self.enabled else []

    def _restore(self, path: Path) -> Saver:
        file = CookieFile(path)
        self._jars.restore(file.open(self.context.clock.wall()))
        return Saver(file, self.context.clock)

    async def close(self) -> None:
        async with AsyncExitStack() as stack:
            for saver in self._savers:
                stack.push_async_callback(saver.close)

    def wrap(self, fetch: Fetcher) -> Fetcher:
        def run(job: Job) -> Awaitable[Response]:
            options = self.options_for(job.lane.host, job.lane.skip)
            if options and job.origin.scheme in WEB_SCHEMES and not job.request.meta.get("dont_merge_cookies"):
                return self.handle(job, fetch, options)
            # Without a jar, a reused header goes as it is, but only where it went before.
            line = job.request.headers.get(b"Cookie")
            if isinstance(line, Added) and line.origin != job.origin.text:
                del job.request.headers[b"Cookie"]
            return fetch(job)

        return run

    async def handle(self, job: Job, fetch: Fetcher, options: CookiesOptions) -> Response:
        request = job.request
        own = _take_own_lines(request) if request.headers.get(b"Cookie") is not None else []
        taken = job.original.meta.get(COOKIES_GIVEN, (None, ()))
        line = self._prepare(job, own, taken)
        job.before_send.append(partial(self._refresh, own, taken, line, self._inputs(request)))
        try:
            response = await fetch(job)
        except Blocked as block:
            self._receive(job, block.response)
            raise
        self._receive(job, response)
        return response

    def _inputs(self, request: Request) -> object:
        meta = request.meta
        return self._revision, meta.get("cookiejar"), meta.get("dont_merge_cookies"), request.cookies.copy()

    def _refresh(self, own: list[bytes], taken: Taken, line: bytes | None, inputs: object, job: Job) -> None:
        """The jar may change while a request waits, and later middlewares may give it cookies or a jar."""
        request = job.request
        # A later middleware that wrote the header itself has the last word.
        if inputs != self._inputs(request) and request.headers.get(b"Cookie") is line:
            request.headers.pop(b"Cookie", None)
            if not request.meta.get("dont_merge_cookies"):
                self._prepare(job, own, taken)
            elif own:
                request.headers[b"Cookie"] = own

    def _prepare(self, job: Job, own: list[bytes], taken: Taken) -> bytes | None:
        """Sets the Cookie header, and returns it."""
        request = job.request
        if own or request.cookies:
            self._take_given(job, own, taken)
        jar = self._jars.find(request.meta.get("cookiejar"))
        cookies = jar and jar.matching(Target.of(request.url), self.context.clock.wall())
        if not cookies:
            return None
        pairs = [f"{cookie.name}={cookie.value}" if cookie.name else cookie.value for cookie in cookies]
        request.headers[b"Cookie"] = line = added("; ".join(pairs).encode("latin-1"), job.origin)
        if line not in own:
            request.meta[COOKIES_SENT] = _digest(line)
        if self._debug:
            _log(f"Sending cookies to: <{request.method} {redact(request.url)}>", "Cookie", [line])
        return line

    def _take_given(self, job: Job, own: list[bytes], taken: Taken) -> None:
        """Puts the user's cookies in the jar. On a retry or a hop, the site's later word stands."""
        meta, target, now = job.original.meta, Target.of(job.request.url), self.context.clock.wall()
        key = job.request.meta.get("cookiejar")
        current = {cookie.name: cookie for cookie in self._jars.open(key).matching(target, now)}
        chain = (meta.get("redirect_urls") or [job.request.url])[0]
        run, earlier = taken
        digests = []
        for cookie in given_cookies(job.request, own, target, now):
            digests.append(_digest(repr((chain, key, cookie.name, cookie.value)).encode()))
            repeated = digests[-1] in earlier
            if cookie.name in current:
                # A header that goes with every request only starts a session.
                standing = bool(cookie.port) and own == self._default_header
                overruled = not current[cookie.name].given and (repeated or standing)
            else:
                overruled = repeated and run == self._run  # The site has deleted it.
            if not overruled:
                self._store(job, cookie, now)
        if digests:
            meta[COOKIES_GIVEN] = self._run, digests

    def _receive(self, job: Job, response: Response) -> None:
        if b"Set-Cookie" not in response.headers or job.request.meta.get("dont_merge_cookies"):
            return
        lines = response.headers.getlist(b"Set-Cookie")
        target, now = Target.of(job.request.url), self.context.clock.wall()
        for line in lines:
            if cookie := received(line, target, now):
                self._store(job, cookie, now)
        if self._debug:
            _log(f"Received cookies from: <{response.status} {redact(response.url)}>", "Set-Cookie", lines)

    def _store(self, job: Job, cookie: Cookie, now: float) -> None:
        key = job.request.meta.get("cookiejar")
        jar = self._jars.open(key)
        changes = jar.store(cookie, job.origin.host, now)
        self._revision += any(not change.renewal for change in changes)
        if jar.name is not None:
            for saver in self._savers:
                saver.note(jar.name, changes, now)
        elif self._savers and not self._warned:
            self._warned = True
            logger.warning(
                "A cookie jar whose key is a %s is not saved. Use text, a number or a tuple of them.",
                type(key).__name__,
            )


def _take_own_lines(request: Request) -> list[bytes]:
    """Removes the Cookie header, and gives the lines that are the user's."""
    lines, sent = request.headers.pop(b"Cookie"), request.meta.get(COOKIES_SENT)
    return [line for line in lines if not isinstance(line, Added) and _digest(line) != sent]


def _log(title: str, header: str, lines: list[bytes]) -> None:
    logger.debug("%s\n%s", title, "\n".join(f"{header}: {repr(bytes(line))[2:-1]}" for line in lines))

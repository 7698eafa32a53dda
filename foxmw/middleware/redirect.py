"""Follows redirects as a browser does, one hop an attempt."""

import logging
from pathlib import Path
from typing import Any

from scrapy import Request
from scrapy.http import Response

from foxmw.compat import SETTING_DEFAULTS, BodyFileResponse
from foxmw.config.schema import DEFAULTS, RedirectOptions
from foxmw.context import Context
from foxmw.errors import ConfigError, InvalidRedirect, TooManyRedirects
from foxmw.job import Cause, Fetcher, FollowUp, Job
from foxmw.meta import IS_ROBOTS
from foxmw.middleware.hops import STANDARD_STATUSES, prepare_hop, resolve
from foxmw.middleware.layer import Layer
from foxmw.middleware.robots_txt.request import ROBOTS_HOPS
from foxmw.urls import canonical, redact

logger = logging.getLogger(__name__)

_BODY_HEADERS = (
    b"Content-Type", b"Content-Length", b"Content-Encoding", b"Content-Language", b"Content-Location"
)  # fmt: skip


class Redirect(Layer[RedirectOptions]):
    """Makes each hop a follow-up, so that it meets every check and limit of its own host."""

    section = "redirect"

    def __init__(self, max_hops: int = DEFAULTS.redirect.max_hops, **options: Any) -> None:
        super().__init__(max_hops=max_hops, **options)

    def open(self, context: Context) -> None:
        super().open(context)
        try:
            codes = context.settings.getlist("REDIRECT_HTTP_CODES", SETTING_DEFAULTS["REDIRECT_HTTP_CODES"])
            self._statuses = frozenset(map(int, codes))
            self._priority_adjust = context.settings.getint("REDIRECT_PRIORITY_ADJUST")
        except ValueError as error:
            raise ConfigError(f"REDIRECT_HTTP_CODES or REDIRECT_PRIORITY_ADJUST is wrong: {error}") from error

    async def handle(self, job: Job, fetch: Fetcher, options: RedirectOptions) -> Response:
        response = await fetch(job)
        if self.follows(job, response):
            hop = _hop(job, response)
            prepare_hop(job.request, hop, response, options.keep_headers, self.context.settings)
            self._record(job.request, hop, response.status, options)
            job.follow(FollowUp(hop, Cause.REDIRECT))
        return response

    def follows(self, job: Job, response: Response) -> bool:
        meta, status = job.request.meta, response.status
        own_statuses = meta.get("redirect_http_codes")
        if status not in (self._statuses if own_statuses is None else map(int, own_statuses)):
            return False
        if job.follow_up and job.follow_up.cause > Cause.REDIRECT:
            return False
        # With other statuses, such as 201, a body may be the resource that Location names.
        if not _locations(response) or (status not in STANDARD_STATUSES and _has_body(response)):
            return False
        return bool(meta.get(IS_ROBOTS)) or not (
            meta.get("dont_redirect")
            or meta.get("handle_httpstatus_all")
            or status in meta.get("handle_httpstatus_list", ())
            or status in getattr(self.context.spider, "handle_httpstatus_list", ())
        )

    def _record(self, source: Request, hop: Request, status: int, options: RedirectOptions) -> None:
        """Counts the hop in Scrapy's meta keys, which its meta refresh shares."""
        meta = source.meta
        most = ROBOTS_HOPS if meta.get(IS_ROBOTS) else options.max_hops
        urls = [*meta.get("redirect_urls", ()), source.url]
        done, left = meta.get("redirect_times", 0), meta.get("redirect_ttl", most)
        if not left or done >= most:
            raise TooManyRedirects(
                f"{redact(urls[0])} still redirects after {done} hops (middleware.redirect.max_hops)"
            )
        hop.meta.update(
            redirect_times=done + 1,
            redirect_ttl=left - 1,
            redirect_urls=urls,
            redirect_reasons=[*meta.get("redirect_reasons", ()), status],
        )
        hop.priority += self._priority_adjust
        hop.meta.pop("skip_dupefilter_once", None)
        if self._returns_to(urls, hop):
            hop.meta["skip_dupefilter_once"] = True
        if logger.isEnabledFor(logging.DEBUG):
            logger.debug("Redirecting (%d) to %s from %s", status, redact(hop.url), redact(source.url))

    def _returns_to(self, urls: list[str], hop: Request) -> bool:
        """Whether the duplicate filter would take the hop for a page that its own chain asked for."""
        if fingerprint := self.context.fingerprint:
            return fingerprint(hop) in (fingerprint(hop.replace(url=url)) for url in urls)
        config = self.context.config
        sections = (config.middleware, *config.domains.values())
        ignored = {name for section in sections for name in section.dedup.ignore_params}
        return canonical(hop.url, ignored) in (canonical(url, ignored) for url in urls)


def _locations(response: Response) -> set[bytes]:
    return {location.strip() for location in response.headers.getlist(b"Location")} - {b""}


def _has_body(response: Response) -> bool:
    if isinstance(response, BodyFileResponse):
        return Path(response.body_file).stat().st_size > 0
    return bool(response.body)


def _hop(job: Job, response: Response) -> Request:
    request, (location, *others) = job.request, _locations(response)
    changes = {"method": "GET", "body": b""} if _becomes_get(request.method, response.status) else {}
    try:
        if others:
            raise ValueError("there are several that differ")
        hop = job.copy(url=resolve(location, request.url), **changes)
    except ValueError as error:
        shown = redact(location[:200].decode("latin-1"))
        raise InvalidRedirect(f"{redact(request.url)} has the bad Location {shown!a}: {error}") from None
    if changes:
        for name in _BODY_HEADERS:
            hop.headers.pop(name, None)
    return hop


def _becomes_get(method: str, status: int) -> bool:
    if status in (301, 302):
        return method == "POST"
    return status not in (307, 308) and method not in ("GET", "HEAD")

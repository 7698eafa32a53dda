"""Follows redirects as a browser does, one hop for each attempt."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import Field
from scrapy import Request
from scrapy.http import HtmlResponse, Response
from scrapy.settings import BaseSettings

from foxmw.compat import SETTING_DEFAULTS, SKIP_DUPEFILTER, BodyFileResponse
from foxmw.config.options import LayerOptions, Stock
from foxmw.config.values import Count, ListOf, Token
from foxmw.context import Context
from foxmw.errors import ConfigError, TooManyRedirects
from foxmw.job import Cause, Fetcher, FollowUp, Job
from foxmw.layer import Layer
from foxmw.meta import hops_of
from foxmw.middleware.hops import STANDARD_STATUSES, Hops, invalid_redirect, leads_to_web, location_of, resolve
from foxmw.urls import canonical, redact

logger = logging.getLogger(__name__)

_REFRESH = re.compile(rb"""\s*(\d{1,9})(?:\.\d*)?[;,\s]+(?:url\s*=\s*)?(?:'([^']*)|"([^"]*)|(.*))""", re.IGNORECASE)
# A page that stays for longer than this many seconds is meant to be read, so its Refresh header is not followed.
LONGEST_REFRESH = 1


class RedirectOptions(LayerOptions):
    max_hops: Count = Field(10, description="The most redirects in a row.")
    keep_headers: ListOf[Token] = Field((), description="Custom headers that may follow to another site.")

    settings = {"REDIRECT_ENABLED": "enabled", "REDIRECT_MAX_TIMES": "max_hops"}
    replaces = Stock("scrapy.downloadermiddlewares.redirect.RedirectMiddleware", order_matters=True)

    def differences(self, settings: BaseSettings) -> Iterator[str]:
        if self.max_hops != (stock := settings.getint("REDIRECT_MAX_TIMES")):
            yield f"at most {self.max_hops} hops (Scrapy: {stock})"
        yield "custom headers do not follow to another site, unless they are in keep_headers"


class Redirect(Layer[RedirectOptions]):
    """Makes each hop a follow-up, so that it meets every check and limit of its own host.

    A hop keeps `dont_filter` and the retry count, and inherits the fragment. Of several Locations, the last counts. 301
    and 302 turn POST into GET. 303, and any other status in REDIRECT_HTTP_CODES with no body, turn all but HEAD into
    GET. 307 and 308 keep the method and the body.

    A response with no Location is an ordinary one. A Location that is invalid or over 64 KiB ends the request as
    InvalidRedirect. If it is not http or https, a crawl gets the response, and a Client raises that error.

    A 200 with a Refresh header is followed if its body is empty, or is HTML and the delay is at most 1 s, but never to
    an earlier URL of its chain.
    """

    section = "redirect"
    pages_only = True

    def open(self, context: Context) -> None:
        super().open(context)
        self._hops, context.prepare_hop = Hops(context.settings), self._prepare
        try:
            codes = context.settings.getlist("REDIRECT_HTTP_CODES", SETTING_DEFAULTS["REDIRECT_HTTP_CODES"])
            self._statuses = frozenset(map(int, codes))
            self._priority_adjust = context.settings.getint("REDIRECT_PRIORITY_ADJUST")
        except ValueError as error:
            raise ConfigError(f"REDIRECT_HTTP_CODES or REDIRECT_PRIORITY_ADJUST is wrong: {error}") from error

    async def handle(self, job: Job, fetch: Fetcher, options: RedirectOptions) -> Response:
        response = await fetch(job)
        if self._is_redirect(job, response):
            location = location_of(response)
            if leads_to_web(location):
                self._follow(job, response, location, options)
            else:
                # As in Scrapy, the spider gets the response, and may have a use for a link such as `app://done`.
                job.fault = job.fault or invalid_redirect(job.request, location, "it is not an http or https URL")
        elif b"Refresh" in response.headers and (location := self._refresh_target(job, response, options)):
            self._follow(job, response, location, options)
        return response

    def hides(self, job: Job, outcome: Response | Exception, stock: Any) -> bool:
        return (
            isinstance(outcome, Response)
            and self._is_redirect(job, outcome)
            and leads_to_web(location_of(outcome))
            and self.options_for(job.lane.host, job.lane.skip) is not None
        )

    def _prepare(self, job: Job, hop: Request, response: Response) -> None:
        self._hops.prepare(job.request, hop, response, self.options_at(job.lane.host).keep_headers)

    def _is_redirect(self, job: Job, response: Response) -> bool:
        meta, status = job.request.meta, response.status
        own_statuses = meta.get("redirect_http_codes")
        if status not in (self._statuses if own_statuses is None else map(int, own_statuses)):
            return False
        if job.follow_up and job.follow_up.cause > Cause.REDIRECT:
            return False
        # With other statuses, such as 201, a body may be the resource that Location names.
        if not location_of(response) or (status not in STANDARD_STATUSES and _has_body(response)):
            return False
        return not (
            meta.get("dont_redirect")
            or meta.get("handle_httpstatus_all")
            or status in meta.get("handle_httpstatus_list", ())
            or status in getattr(self.context.spider, "handle_httpstatus_list", ())
        )

    def _refresh_target(self, job: Job, response: Response, options: RedirectOptions) -> bytes:
        """Where a Refresh header leads. Empty if the page itself is the better result, as when it reloads itself."""
        request, settings = job.request, self.context.settings
        refresh = _REFRESH.match(response.headers.get(b"Refresh") or b"")
        if (
            not refresh
            or response.status != 200
            or job.follow_up
            or request.method == "HEAD"
            or request.meta.get("dont_redirect")
            or not _hops_left(request, options)
            or not settings.getbool("METAREFRESH_ENABLED")
            or int(refresh[1]) >= settings.getint("METAREFRESH_MAXDELAY")
            or (_has_body(response) and (int(refresh[1]) > LONGEST_REFRESH or not isinstance(response, HtmlResponse)))
        ):
            return b""
        location = (refresh[2] or refresh[3] or refresh[4] or b"").strip()
        with suppress(ValueError):
            urls = [*hops_of(request), request.url]
            if canonical(resolve(location, request.url)) not in map(canonical, urls):
                return location
        return b""

    def _follow(self, job: Job, response: Response, location: bytes, options: RedirectOptions) -> None:
        source, hop = job.request, self._hops.build(job, response, location, options.keep_headers)
        urls, left = hop.meta["redirect_urls"], _hops_left(source, options)
        if not left:
            raise TooManyRedirects(
                f"{redact(urls[0])} still redirects after {len(urls) - 1} hops (middleware.redirect.max_hops)"
            )
        hop.meta["redirect_ttl"] = left - 1
        hop.priority += self._priority_adjust
        hop.meta.pop(SKIP_DUPEFILTER, None)
        if self._returns_to(urls, hop):
            hop.meta[SKIP_DUPEFILTER] = True
        if logger.isEnabledFor(logging.DEBUG):
            logger.debug("Redirecting (%d) to %s from %s", response.status, redact(hop.url), redact(source.url))
        job.follow(FollowUp(hop, Cause.REDIRECT))

    def _returns_to(self, urls: list[str], hop: Request) -> bool:
        """Whether the duplicate filter would drop the hop as a repeat of one of `urls`, which led to it."""
        page_key = self.context.page_key
        return page_key(hop) in (page_key(hop, url) for url in urls)


def _hops_left(request: Request, options: RedirectOptions) -> int:
    """By Scrapy's meta keys, in which its meta refresh counts too."""
    left: int = options.max_hops - request.meta.get("redirect_times", 0)
    return max(0, min(left, int(request.meta.get("redirect_ttl", left))))


def _has_body(response: Response) -> bool:
    if isinstance(response, BodyFileResponse):
        return Path(response.body_file).stat().st_size > 0
    return bool(response.body)

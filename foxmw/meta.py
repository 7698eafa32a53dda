"""foxmw's keys in a request's meta. They travel through JOBDIR and shared queues, so they are plain data."""

from typing import Literal

from pydantic import Field
from scrapy import Request

from foxmw.compat import parent_id_of
from foxmw.config.section import Section
from foxmw.config.values import Duration, ListOf, Positive
from foxmw.errors import ConfigError

IS_ROBOTS = "is_robotstxt_request"
"""Scrapy's own key for the request of a robots.txt."""

# JOBDIR stores these, so a change of meaning needs a new key.
SOURCE = "_foxmw_source"
"""What led to the request; see `Source`."""
NAMED = "_foxmw_named"
"""The `host:port` of the request, if the user chose that host, which lets it be a private address."""
NOT_BEFORE = "_foxmw_not_before"
"""Wall-clock times: when the wait was set, and when it ends."""
REVISIT = "_foxmw_revisit"
"""The page is read again for its links only."""
FAILURES = "_foxmw_failures"
"""How many of the page's attempts failed, the wall-clock times of the first and last, and if any was pushback."""
REROUTES = "_foxmw_reroutes"
"""How many times the request went back to the queue because a middleware gave it a proxy that was held."""
BLOCK_RETRIES = "_foxmw_block_retries"
"""How many times a block was retried."""
REDIRECT_POLICY = "_foxmw_referrer_policy"
"""The referrer policy that a redirect set."""
COOKIES_GIVEN = "_foxmw_cookies_given"
"""The request's own cookies are already in the jar."""
COOKIES_SENT = "_foxmw_cookies_sent"
"""A digest of the Cookie header that foxmw built, to tell it from the user's after a queue has stored it."""
OWN_VALUES = "_foxmw_own_values"
"""The headers, and `download_timeout`, that the request itself set to the very value that the project would."""
HOST_TIMEOUT = "_foxmw_host_timeout"
"""The `download_timeout` that a host's defaults set, and the one that it replaced."""
TRIED = "_foxmw_tried"
"""For proxies and for keys: the names of those that failed the page, and whether that is enough of them."""
EXPIRIES = "_foxmw_expiries"
"""How many times the page was told that its session had expired."""
DOWNGRADED = "_foxmw_downgraded"
"""An https site led to this http URL, so it gets no credentials."""
FOR_AUTH = "_foxmw_for_auth"
"""The request is part of a login or asks for a token. The value names the credential."""
IS_CHECK = "_foxmw_is_check"
"""The request repeats a page that was served, to see whether the credentials still work."""
SENT_FOR = "_foxmw_sent_for"
"""The host on whose behalf the request goes, and whose proxies it uses if its own host has none."""
BEFORE_REDIRECT = "_foxmw_before_redirect"
"""The method, body, headers and cookies of the spider's request, if a redirect has changed them."""
RESENT = "_foxmw_resent"
"""Of a request from the list of lost ones: its `key` there, and the `hops` that it had been redirected to."""
REDIRECT_COUNTERS = ("redirect_times", "redirect_ttl", "redirect_urls", "redirect_reasons")
"""Scrapy's own keys."""
SESSION_PROXY = "_foxmw_session_proxy"
"""The name of the proxy that the request's session had when the request was queued."""
ATTEMPT_KEYS = frozenset({
    NOT_BEFORE, REVISIT, FAILURES, REROUTES, BLOCK_RETRIES, REDIRECT_POLICY, COOKIES_GIVEN, TRIED, EXPIRIES,
    BEFORE_REDIRECT, RESENT,
})  # fmt: skip
"""What a new request must not inherit when a spider copies a response's meta."""

Source = Literal["user", "hop", "page", "local"]
"""The user; a redirect of the user's request; a page from the web; a local file."""


class RequestOptions(Section):
    """`meta["foxmw"]`."""

    skip: ListOf[str] = Field((), description="Layers that leave this request alone.")
    max_wait: Duration | None = Field(None, description="Fail rather than wait longer than this.")
    scope: str | None = Field(None, description="A name in `limiter.scopes`.")
    key: str | None = Field(None, repr=False, description="Gives the scope one budget for each key.")
    cost: Positive = Field(1.0, description="How many requests this counts as against a rate.")
    label: str | None = Field(None, description="Names the caller in events.")
    deltafetch: bool | None = Field(None, description="True lets any page be skipped, and False forbids it.")
    deltafetch_key: str | None = Field(None, description="Identifies the page in place of its URL.")


_NO_OPTIONS = RequestOptions()


def source_of(request: Request) -> Source:
    source: Source | None = request.meta.get(SOURCE)
    return source or ("user" if parent_id_of(request) is None else "page")


def is_from_user(request: Request) -> bool:
    """Whether it is a start request or a redirect of one, and not a link."""
    return source_of(request) in ("user", "hop")


def hops_of(request: Request) -> list[str]:
    """The URLs that redirected to the request."""
    return request.meta.get("redirect_urls") or []


def first_url_of(request: Request) -> str:
    """The request's URL before any redirect."""
    return (hops_of(request) or [request.url])[0]


def options_of(request: Request) -> RequestOptions:
    """The checked content of `meta["foxmw"]`."""
    given = request.meta.get("foxmw")
    return RequestOptions.checked(given, 'meta["foxmw"]') if given else _NO_OPTIONS


def lenient_options_of(request: Request) -> RequestOptions:
    """As `options_of`, but ignores bad options. For use while queueing, where an error could not reach its errback."""
    try:
        return options_of(request)
    except ConfigError:
        return _NO_OPTIONS

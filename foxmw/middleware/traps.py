"""Keeps a crawl out of the parts of a site that never end."""

import logging
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from functools import lru_cache
from typing import Annotated, NamedTuple
from urllib.parse import unquote

from pydantic import AfterValidator, Field
from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings

from foxmw.config.options import LayerOptions
from foxmw.config.values import Count, Line
from foxmw.context import Context
from foxmw.errors import PageBudgetExceeded, RepeatedSegment, Skipped
from foxmw.job import Fetcher, Job
from foxmw.layer import Layer
from foxmw.meta import hops_of, is_from_user
from foxmw.monitor.occurrences import Occurrences
from foxmw.monitor.text import safe_line
from foxmw.state.keyset import Keys
from foxmw.urls import WEB_SCHEMES, canonical, digest, origin_of, redact, split, wildcards

logger = logging.getLogger(__name__)

REMEMBERED_PATHS = 20_000
# Sites and APIs that put filters in the path repeat these for the unused ones, as in /films/all/all/all/all/page-2.
PLACEHOLDERS = frozenset({"all", "any", "default", "false", "nil", "none", "null", "true", "undefined"})
# A session id is reported once it has changed this often on paths that were already fetched.
SESSION_CHANGES = 5
# Names such as `sid` and `session` also number stories and talks, so their value must be as long as a token.
_SESSION_ID = re.compile(
    r"[?&;]((?:j|php|asp)sess(?:ion)?id[a-z]*|cftoken|oscsid|zenid|s(?==[0-9a-f]{32})|"
    r"(?:[a-z]{1,20}[_-])?(?:sid|sess(?:ion)?(?:[_-]?(?:id|key|token))?)(?==[^&;/#]{16}))=([^&;/?#]+)",
    re.IGNORECASE,
)


def _check_pattern(pattern: str) -> str:
    if not pattern.startswith(("/", "*")):
        raise ValueError("expected a pattern for the path that starts with / or *, such as /calendar/*")
    return pattern


class TrapsOptions(LayerOptions):
    max_repeats: Count = Field(5, description="How often one segment may be in a link's path; 0 is no limit.")
    max_pages: Count = Field(0, description="The most pages of each host; 0 is no cap.")
    budgets: dict[Annotated[Line, AfterValidator(_check_pattern)], Count | None] = Field(
        {}, description="The most pages of each host that match a pattern, such as `/calendar/*`; null is no cap."
    )

    def differences(self, settings: BaseSettings) -> Iterator[str]:
        if self.max_repeats:
            yield f"a link whose path has one segment more than {self.max_repeats} times is skipped"
        if self.max_pages:
            yield f"at most {self.max_pages} pages of each host"
        yield from (f"at most {cap} pages at {pattern}" for pattern, cap in self.budgets.items() if cap is not None)


class _PageBudget(NamedTuple):
    """A cap on pages. Each page adds two keys to a set, its own and its number's, so a host needs no counter.

    JOBDIR stores these keys, so a change here is a change of its format.
    """

    host: str
    pattern: str
    """Empty for the whole host."""
    cap: int

    def key(self, page_or_number: bytes | int) -> bytes:
        return digest(f"{self.host}\n{self.pattern}\n{page_or_number!r}")

    def is_full(self, spent: Keys) -> bool:
        return not self.cap or self.key(self.cap - 1) in spent

    def charge(self, page: bytes, spent: Keys) -> None:
        if spent.add(self.key(page)):
            # Start requests may go past the cap, and must count if it is raised.
            end = self.cap + 1
            while self.key(end) in spent:
                end *= 2
            spent.add(self.key(bisect_left(range(end), True, key=lambda number: self.key(number) not in spent)))

    def __str__(self) -> str:
        if self.pattern:
            return f"its budget of {self.cap} pages at {self.pattern} is used up (traps.budgets)"
        return f"its budget of {self.cap} pages is used up (traps.max_pages)"


class Traps(Layer[TrapsOptions]):
    """Skips links that repeat a path segment or are past a budget of pages, and warns of session ids in URLs.

    A link is skipped only if it repeats a segment more often than its Referer does. Segments without letters do not
    count, nor do all, any, default, true, false, nil, none, null and undefined.

    A page counts once against a budget, with its retries and redirects. Start pages count, but duplicates and pages
    that earlier layers stop do not.
    """

    section = "traps"
    pages_only = True

    def open(self, context: Context) -> None:
        super().open(context)
        self._spent = context.key_set("budgets", at_once=True)
        self._occurrences = Occurrences()
        self._last_id: Callable[[int], list[int]] = lru_cache(REMEMBERED_PATHS)(lambda name_and_path: [])

    def screen(self, request: Request) -> type[Skipped] | None:
        if (options := self.options_of(request)) is None:
            return None
        parts, most = request.url.split("/"), options.max_repeats
        # First a quick test that ordinary URLs fail. It allows for a query that sticks to the last segment.
        if (
            0 < most <= len(parts) - len(set(parts)) + 1
            and _repeats_too_often(request, most)
            and self._may_skip(request)
        ):
            why = f"a path has one segment more than {most} times (traps.max_repeats)"
            self._warn(request, "max_repeats", why)
            return RepeatedSegment
        if (options.max_pages or options.budgets) and self._is_past_budget(request, self._unpaid(request, options)):
            return PageBudgetExceeded
        return None

    def handle(self, job: Job, fetch: Fetcher, options: TrapsOptions) -> Awaitable[Response]:
        request = job.request
        if "=" in request.url and (found := _SESSION_ID.search(request.url)):
            self._note_session_id(job, *found.groups())
        # A page is charged here and not as it is queued, so that duplicates and what outer layers refuse are free.
        if (options.max_pages or options.budgets) and (job.scheduled or not self.context.in_crawl):
            budgets = self._unpaid(request, options)
            if self._is_past_budget(request, budgets, is_new=True):
                raise PageBudgetExceeded(f"Skipped {redact(request.url)} ({PageBudgetExceeded.kind})")
            for budget in budgets:
                budget.charge(self.context.page_key(request), self._spent)
        return fetch(job)

    def _unpaid(self, request: Request, options: TrapsOptions) -> list[_PageBudget]:
        """The page's budgets, less those that an earlier attempt, or a URL that redirected here, has paid."""
        paid = {budget for url in hops_of(request) for budget in _budgets(url, options)}
        return [
            budget
            for budget in _budgets(request.url, options)
            if budget not in paid and budget.key(self.context.page_key(request)) not in self._spent
        ]

    def _is_past_budget(self, request: Request, budgets: list[_PageBudget], *, is_new: bool = False) -> bool:
        full = next((budget for budget in budgets if budget.is_full(self._spent)), None)
        if full is None or not self._may_skip(request, is_new=is_new):
            return False
        self._warn(request, full.pattern, full)
        return True

    def _may_skip(self, request: Request, *, is_new: bool = False) -> bool:
        """Never a start request, which in a Client is one with `dont_filter`. A duplicate is left to Dedup."""
        context = self.context
        is_start = is_from_user(request) if context.in_crawl else request.dont_filter
        return not is_start and (is_new or not context.seen.was_seen(request))

    def _warn(self, request: Request, rule: str, why: object) -> None:
        if self._occurrences.is_first(host := origin_of(request.url).host, rule):
            logger.warning("Skipping links to %s: %s. The first is %s", safe_line(host), why, safe_line(request.url))

    def _note_session_id(self, job: Job, name: str, value: str) -> None:
        url, host = job.request.url, job.origin.host
        # Hashes, since URLs may be long.
        last = self._last_id(hash((name, re.split("[;?#]", url, maxsplit=1)[0])))
        has_changed = bool(last) and last != [hash(value)]
        last[:] = [hash(value)]
        if has_changed and self._occurrences.add(host, f"={name}") == SESSION_CHANGES:
            logger.warning(
                "The parameter %s in the URLs of %s looks like a session id, and keeps making new pages. "
                "If it does not change a page, list it in dedup.ignore_params.",
                safe_line(name),
                safe_line(host),
            )


def _repeats_too_often(request: Request, most: int) -> bool:
    """A trap grows with each link. So a start page that is over the limit may lead to others like it."""
    repeats = _repeats(request.url)
    return repeats > most and repeats > _repeats((request.headers.get(b"Referer") or b"").decode("latin-1"))


def _repeats(url: str) -> int:
    """How often the commonest word is in the path. Segments without a letter, such as dates, do not count."""
    origin, rest = split(url)
    segments = Counter(re.split("[?#]", rest, maxsplit=1)[0].split("/"))
    words = (each for each in segments if any(map(str.isalpha, unquote(each))) and each.lower() not in PLACEHOLDERS)
    return max(map(segments.__getitem__, words), default=0) if origin.scheme in WEB_SCHEMES else 0


def _budgets(url: str, options: TrapsOptions) -> Iterator[_PageBudget]:
    origin, target = split(canonical(url))
    if origin.scheme not in WEB_SCHEMES:
        return
    if options.max_pages:
        yield _PageBudget(origin.host, "", options.max_pages)
    texts = unquote(target.partition("?")[0]), unquote(target)
    for pattern, cap in options.budgets.items():
        if cap is not None and any(map(wildcards(unquote(pattern)), texts)):
            yield _PageBudget(origin.host, pattern, cap)

"""Backs off from challenge and denial pages, and keeps them from the spider. Other pages cost one quick scan."""

import logging
import re
from functools import cache

from ahocorasick_rs import AhoCorasick
from scrapy.exceptions import CloseSpider
from scrapy.http import Response

from foxmw.compat import BodyFileResponse
from foxmw.context import Context, Shared
from foxmw.errors import BLOCKED, Blocked
from foxmw.job import Cause, Fetcher, FollowUp, Job
from foxmw.layer import Layer
from foxmw.meta import BLOCK_RETRIES
from foxmw.middleware.block_detector.options import BlockDetectorOptions
from foxmw.middleware.block_detector.page import MAX_BODY, phrase_finder
from foxmw.middleware.block_detector.signature import Signature, built_in
from foxmw.monitor.occurrences import Occurrences
from foxmw.pacing.pushback import retry_after
from foxmw.retry_policy import RetryPolicy

logger = logging.getLogger(__name__)

ORDINARY_STATUSES = frozenset({200, 201, 204, 206, 404, 410})
"""With these, the built-in patterns parse a page only if a scan of its source finds one of their phrases."""
SCAN = 12 * 1024
"""Bytes. Of a larger page, the scan reads the opening and the title, or both ends if the title says nothing."""
PLAIN_SCAN = 4 * 1024
"""The same for a page with no inline script or style, whose size therefore comes from content."""
OPENING = 256
TITLE_WITHIN = 64 * 1024

_HTML_START = re.compile(
    rb"""(?:\xef\xbb\xbf)? \s{0,4096}+
    (?: <(?!\?xml)                                        # a tag,
      | <\?xml[^>]{0,100}>\s{0,100}<(?:!doctype\ h|html)  # XHTML,
      | (?:\w[^{\0]{0,200}+)?\Z                           # or a sentence at most
    )""",
    re.VERBOSE | re.IGNORECASE,
)
_TITLE = re.compile(rb"<(?i:title)[^<>]{0,200}>([^<]{0,300})")
_EMPTY_OR_HOST_NAME = re.compile(rb"\s*+(?:[\w-]++\.[\w.-]++)?\s*+")
_ONLY_TAGS = re.compile(rb"(?:\s*+<[^>]*+>){0,16}+\s*+")


class BlockDetector(Layer[BlockDetectorOptions]):
    """Retries a block `max_retries` times, after `base_delay` seconds and then twice as long each time.

    The backoff stops at `retry.max_delay`, and never ends before Retry-After. A redirect to a known block page is
    retried, not followed. A block that came from the HTTP cache holds no host.

    A page with an ordinary status, such as 200 or 404, is parsed only if a quick scan finds a known phrase. Above 12
    KiB (4 KiB without inline script or style), the scan covers only the opening and the title, or both ends of an
    untitled page. Built-in patterns do not read the bodies of redirects, of successes that are not HTML, or of pages
    over 1 MiB or 4,000 tags. A user's patterns read the first 1 MiB. No pattern reads the body of a HEAD, a 206 or a
    `body_file` download.
    """

    section = "block_detector"
    pages_only = True

    def share(self, shared: Shared) -> None:
        shared.is_block = self._is_block

    def _is_block(self, job: Job, response: Response) -> bool:
        options = self.options_for(job.lane.host, job.lane.skip)
        signature = _match(job, response, options) if options else None
        return signature is not None and signature.action == "retry"

    def open(self, context: Context) -> None:
        super().open(context)
        self._warnings = Occurrences()
        _clues()  # It reads a file, which would block the event loop later.

    async def handle(self, job: Job, fetch: Fetcher, options: BlockDetectorOptions) -> Response:
        response = await fetch(job)
        if signature := _match(job, response, options):
            self._act(job, response, signature, options)
        return response

    def _act(self, job: Job, response: Response, signature: Signature, options: BlockDetectorOptions) -> None:
        context, name, status = self.context, signature.name, response.status
        policy = context.retry_policy(job.lane.host)
        action = signature.action
        # Every spider handles status 200, so handling it does not mean that the spider wants block pages.
        if action == "retry" and status != 200 and policy.spider_handles(job.request, status):
            action = "flag"
        context.events.about(job, "block", status=status, reason=name, detail=action)
        response.flags.append(BLOCKED + name)
        if action == "flag" or (signature.passive and (job.follow_up or job.fault)):
            return
        job.fault = Blocked(name, response)
        if signature.passive:
            return
        if action == "close":
            raise CloseSpider(BLOCKED + name) if context.in_crawl else job.fault
        if policy.excludes(status):
            return
        self._warn_once(job, name)
        if job.latency is not None:
            # The request's own wait doubles, but not the host's: one blocked URL must not stall the rest.
            context.hold(job.sender, options.base_delay)
        if job.follow_up and job.follow_up.cause is Cause.HOOK:
            return
        # A follow-up from Retry or Redirect is discarded, or their attempts would add to those for the block.
        job.follow_up = self._retry(job, response, name, options, policy)
        if job.follow_up is None and 200 <= status < 300:
            response.request = response.request or job.request
            raise job.fault

    def _warn_once(self, job: Job, name: str) -> None:
        if self._warnings.is_first(job.lane.host, name):
            logger.warning(
                "%s answered with a block page (%s). Such pages slow the host and are kept from the callback. "
                "If it is an ordinary page, list the pattern in block_detector.disable.",
                job.origin.text,
                name,
            )

    def _retry(
        self, job: Job, response: Response, name: str, options: BlockDetectorOptions, policy: RetryPolicy
    ) -> FollowUp | None:
        used, allowed = job.request.meta.get(BLOCK_RETRIES, 0), policy.max_retries(job.request, options.max_retries)
        if not policy.may_repeat(job.request, response.status):
            return None
        if used >= allowed:
            if used:
                # Tells outer layers that the retries are used up.
                job.give_up = job.give_up or (lambda: None)
            return None
        request = job.again()
        request.meta[BLOCK_RETRIES] = used + 1
        asked = policy.obeyed(job, retry_after(response, self.context.clock.wall()))
        delay = policy.delay(used, base=options.base_delay, at_least=asked)
        return FollowUp(request, Cause.BLOCK, delay, BLOCKED + name)


def _match(job: Job, response: Response, options: BlockDetectorOptions) -> Signature | None:
    lacks_body = job.request.method == "HEAD" or response.status == 206 or isinstance(response, BodyFileResponse)
    return find_block(response, None if lacks_body else response.body, options)


def find_block(response: Response, body: bytes | None, options: BlockDetectorOptions) -> Signature | None:
    """The pattern that a response matches. `body` is None if the response does not hold it."""
    is_html = body is not None and _HTML_START.match(body) is not None
    is_suspect = response.status not in ORDINARY_STATUSES or (is_html and _has_clue(body or b""))
    if not (is_suspect or options.patterns):
        return None
    return options.matcher.match(response, body, is_html=is_html, is_suspect=is_suspect)


def _has_clue(body: bytes) -> bool:
    if len(body) > MAX_BODY:
        return False
    scan = SCAN if body.find(b"{", 0, SCAN) >= 0 else PLAIN_SCAN
    if len(body) > scan:
        title = _TITLE.search(body, 0, TITLE_WITHIN)
        if title and not _EMPTY_OR_HOST_NAME.fullmatch(title[1]):
            body = body[:OPENING] + title[1]
        else:
            body = body[: scan // 2] + body[-scan // 2 :]
    elif _ONLY_TAGS.fullmatch(body):
        return True
    return bool(_clues().find_matches_as_indexes(body.decode("utf-8", "replace").lower()))


@cache
def _clues() -> AhoCorasick:
    """Finds the phrases of which a block page with an ordinary status has at least one."""
    possible = [each for each in built_in() if any(map(each.applies_to, ORDINARY_STATUSES))]
    return phrase_finder(phrase for each in possible for phrase in each.clues)

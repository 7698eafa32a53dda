"""A parsed robots.txt: Protego, with its departures from RFC 9309 mended on the way in."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Self
from urllib.parse import quote

import ada_url
from protego import Protego
from scrapy.robotstxt import RobotParser
from scrapy.utils.python import to_unicode

from foxmw.urls import split

MAX_SIZE = 500 * 1024
# Python splits lines at these, and robots.txt does not.
_FALSE_LINE_ENDS = re.compile("[\x0b\x0c\x1c-\x1e\x85\u2028\u2029]")
_AGENT_LINE = re.compile(r"(?im)^[ \t]*user[- ]?agent[ \t]*:([^#\n]*)")
# A group's version does not count, but old browsers' groups are not meant for every "Mozilla".
_VERSIONED = re.compile(r"(?i)(?!mozilla/)([\w-]+)/[\d.]*")
_WORD = re.compile(r"[\w-]+")


class Rules(RobotParser):
    def __init__(self, body: bytes) -> None:
        if len(body) > MAX_SIZE:
            # Half a line could forbid more than the whole one.
            body = body[: max(body.rfind(b"\n", 0, MAX_SIZE + 1), body.rfind(b"\r", 0, MAX_SIZE + 1), 0)]
        text = body.decode("utf-8-sig", "replace").replace("\r", "\n")
        text = _FALSE_LINE_ENDS.sub(lambda character: quote(character[0]), text)
        self._parser = Protego.parse(_AGENT_LINE.sub(_mend_group, text))

    @classmethod
    def from_crawler(cls, crawler: Any, robotstxt_body: bytes) -> Self:
        return cls(robotstxt_body)

    def allowed(self, url: str | bytes, user_agent: str | bytes) -> bool:
        target = split(to_unicode(url))[1]
        # The server will resolve dot segments.
        url = ada_url.normalize_url(f"http://host{target}") if "/." in target else f"http://host{target}"
        return self._parser.can_fetch(url, _whole_words(user_agent))

    def crawl_delay(self, user_agent: str | bytes) -> float:
        """Seconds between requests, by Crawl-delay or Request-rate."""
        agent = _whole_words(user_agent)
        rate = self._parser.request_rate(agent)
        return max(
            self._parser.crawl_delay(agent) or 0.0, min(rate.seconds, 10**9) / rate.requests if rate else 0.0
        )

    def sitemaps(self) -> Iterable[str]:
        return self._parser.sitemaps


def _mend_group(line: re.Match[str]) -> str:
    name = line[1].strip()
    if name.split()[:1] == ["*"]:
        return "user-agent: *"
    versioned = _VERSIONED.fullmatch(name)
    return f"user-agent: {_whole_words(versioned[1] if versioned else name)}"


@lru_cache(maxsize=256)
def _whole_words(agent: str | bytes) -> str:
    """Protego matches prefixes. With an end mark on each word, the group "fox" is not for "foxmw"."""
    return "".join(f"{word}/" for word in _WORD.findall(to_unicode(agent, errors="replace")))

"""A parsed robots.txt: Protego, with its departures from RFC 9309 mended on the way in."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable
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
# Every line that Protego takes for a User-agent line.
_AGENT_LINE = re.compile(r"(?im)^[^\S\n]*user(?:-|[^\S\n]*)agent(?:[^\S\n]*:|[^\S\n])([^#\n]*)")
# A group's version does not count, but old browsers' groups are not meant for every "Mozilla".
_VERSIONED = re.compile(r"(?!mozilla/)([\w-]+)/[\d.]*", re.IGNORECASE)
_WORD = re.compile(r"[\w-]+")
_DOT_SEGMENT = re.compile(r"/(?:\.|%2[Ee])")
_ANYONE = "*"


class Rules(RobotParser):
    """Protego gets one group at a time: given all, it copies each rule for each agent, which can take minutes."""

    def __init__(self, body: bytes) -> None:
        if len(body) > MAX_SIZE:
            # Half a line could forbid more than the whole one.
            body = body[: max(body.rfind(b"\n", 0, MAX_SIZE + 1), body.rfind(b"\r", 0, MAX_SIZE + 1), 0)]
        self.size = len(body)
        text = body.lstrip(BOM_UTF8).decode(errors="replace").replace("\r", "\n")
        self._text = _FALSE_LINE_ENDS.sub(lambda character: quote(character[0]), text)
        self._groups = dict.fromkeys(map(_group_name, _AGENT_LINE.findall(self._text)))
        self._by_group: dict[str, Protego] = {}
        self._by_agent: dict[str | bytes, Protego] = {}

    @classmethod
    def from_crawler(cls, crawler: Any, robotstxt_body: bytes) -> Self:
        return cls(robotstxt_body)

    def allowed(self, url: str | bytes, user_agent: str | bytes) -> bool:
        url = f"http://host{split(to_unicode(url))[1]}"
        if _DOT_SEGMENT.search(url):
            url = ada_url.normalize_url(url)  # As the server will.
        return self._parser(user_agent).can_fetch(url, _ANYONE)

    def crawl_delay(self, user_agent: str | bytes) -> float:
        """Seconds between requests, by Crawl-delay or Request-rate."""
        parser = self._parser(user_agent)
        rate = parser.request_rate(_ANYONE)
        return max(parser.crawl_delay(_ANYONE) or 0.0, min(rate.seconds, 10**9) / rate.requests if rate else 0.0)

    def sitemaps(self) -> Iterable[str]:
        return self._parser("").sitemaps

    def _parser(self, agent: str | bytes) -> Protego:
        if agent not in self._by_agent:
            words = _whole_words(to_unicode(agent, errors="replace"))
            group = max((name for name in self._groups if name and name in words), key=len, default=_ANYONE)
            if group not in self._by_group:
                self._by_group[group] = self._parse(group)
            self._by_agent[agent] = self._by_group[group]
        return self._by_agent[agent]

    def _parse(self, group: str) -> Protego:
        def rename(line: re.Match[str]) -> str:
            return f"user-agent: {_ANYONE if _group_name(line[1]) == group else 'other'}"

        return Protego.parse(_AGENT_LINE.sub(rename, self._text))


def _group_name(value: str) -> str:
    if value.split()[:1] == [_ANYONE]:
        return _ANYONE
    versioned = _VERSIONED.fullmatch(value.strip())
    return _whole_words(versioned[1] if versioned else value)


def _whole_words(agent: str) -> str:
    """With a mark at both ends of each word, the group "fox" is not found in "foxmw"."""
    words = _WORD.findall(agent.lower())
    return f"/{'/'.join(words)}/" if words else ""

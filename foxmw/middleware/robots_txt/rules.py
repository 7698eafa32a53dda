"""A parsed robots.txt: Protego reads it, after it is rewritten where Protego would depart from RFC 9309."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable
from functools import lru_cache
from threading import Lock
from typing import Any, Self
from urllib.parse import quote

import ada_url
from protego import Protego
from scrapy.robotstxt import RobotParser
from scrapy.utils.python import to_unicode

from foxmw.middleware.robots_txt.index import RuleIndex, join
from foxmw.urls import split

MAX_SIZE = 500 * 1024
# A larger file is indexed, and Protego gets only the lines that matter for a URL, if they fit in this size.
EXCERPT_SIZE = 8 * 1024
EXCERPT_LINES = 256
# Trying more rules than this on one URL takes milliseconds.
MANY_RULES = 5000
# Python splits lines at these, and robots.txt does not.
_FALSE_LINE_ENDS = re.compile("[\x0b\x0c\x1c-\x1e\x85\u2028\u2029]")
# Every line that Protego takes for a User-agent line.
_AGENT_LINE = re.compile(r"(?im)^[^\S\n]*user(?:-|[^\S\n]*)agent(?:[^\S\n]*:|[^\S\n])([^#\n]*)")
# The group "foxbot/1.0" is for any foxbot, but "Mozilla/4.0" is not for every browser.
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
        text = body.lstrip(BOM_UTF8).decode(errors="replace").replace("\r", "\n")
        self._text = _FALSE_LINE_ENDS.sub(lambda character: quote(character[0]), text)
        self._groups = dict.fromkeys(map(_group_name, _AGENT_LINE.findall(self._text)))
        self._by_group: dict[str, Protego] = {}
        self._group_by_agent: dict[str | bytes, str] = {}
        self._index = RuleIndex(self._text) if len(self._text) > EXCERPT_SIZE else None
        self._delays: dict[str, float] = {}
        self._parsing = Lock()

    @classmethod
    def from_crawler(cls, crawler: Any, robotstxt_body: bytes) -> Self:
        return cls(robotstxt_body)

    def allowed(self, url: str | bytes, user_agent: str | bytes) -> bool:
        path, group = _path(url), self._group(user_agent)
        excerpt = self._excerpt(path)
        parser = self._whole(group) if excerpt is None else _parse_excerpt(excerpt, group)
        return parser.can_fetch(f"http://host{path}", _ANYONE)

    def is_slow(self, url: str, user_agent: str | bytes) -> bool:
        """Whether `allowed` would take too long for the event loop."""
        if self._index is None or self._excerpt(path := _path(url)) is not None:
            return False
        return self._group(user_agent) not in self._by_group or len(self._index.lines_for(path)) > MANY_RULES

    def crawl_delay(self, user_agent: str | bytes) -> float:
        """Seconds between requests, by Crawl-delay or Request-rate."""
        if (group := self._group(user_agent)) not in self._delays:
            parser = _parse(self._index.without_rules, group) if self._index else self._whole(group)
            rate = parser.request_rate(_ANYONE)
            by_rate = min(rate.seconds, 10**9) / rate.requests if rate else 0.0
            self._delays[group] = max(parser.crawl_delay(_ANYONE) or 0.0, by_rate)
        return self._delays[group]

    def sitemaps(self) -> Iterable[str]:
        return self._whole(_ANYONE).sitemaps

    def _group(self, agent: str | bytes) -> str:
        if agent not in self._group_by_agent:
            words = _whole_words(to_unicode(agent, errors="replace"))
            names = (name for name in self._groups if name and name in words)
            self._group_by_agent[agent] = max(names, key=len, default=_ANYONE)
        return self._group_by_agent[agent]

    def _excerpt(self, path: str) -> str | None:
        """The part of a large file that matters for the path, if that part is small."""
        if self._index is None or len(lines := self._index.lines_for(path)) > EXCERPT_LINES:
            return None
        return text if len(text := join(lines)) <= EXCERPT_SIZE else None

    def _whole(self, group: str) -> Protego:
        if group not in self._by_group:
            with self._parsing:  # Several threads may need it at once.
                if group not in self._by_group:
                    self._by_group[group] = _parse(self._text, group)
        return self._by_group[group]


def _path(url: str | bytes) -> str:
    path = split(to_unicode(url))[1]
    # The server resolves dot segments, so the rules must see the result.
    return split(ada_url.normalize_url(f"http://host{path}"))[1] if _DOT_SEGMENT.search(path) else path


def _parse(text: str, group: str) -> Protego:
    def rename(line: re.Match[str]) -> str:
        return f"user-agent: {_ANYONE if _group_name(line[1]) == group else 'other'}"

    return Protego.parse(_AGENT_LINE.sub(rename, text))


_parse_excerpt = lru_cache(maxsize=256)(_parse)


def _group_name(value: str) -> str:
    if value.split()[:1] == [_ANYONE]:
        return _ANYONE
    versioned = _VERSIONED.fullmatch(value.strip())
    return _whole_words(versioned[1] if versioned else value)


def _whole_words(agent: str) -> str:
    """The words between slashes, so that a search for the group "fox" does not match "foxmw"."""
    words = _WORD.findall(agent.lower())
    return f"/{'/'.join(words)}/" if words else ""

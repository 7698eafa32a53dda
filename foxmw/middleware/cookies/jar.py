"""Cookies in memory, found by host."""

from collections.abc import Hashable, Iterable
from enum import Enum
from math import inf, nextafter
from typing import NamedTuple
from uuid import UUID

from foxmw.middleware.cookies.cookie import Cookie, Target, domains_of, path_covers

COOKIES_PER_DOMAIN = 180


class Change(NamedTuple):
    cookie: Cookie
    kept: bool
    """False if the cookie is gone."""
    renewal: bool = False
    """Whether all that changed is that it lives longer."""


class Jar:
    """One session's cookies. `name` is what files call it, or None if they cannot hold it."""

    __slots__ = ("_domains", "_has_given", "_newest", "name")

    def __init__(self, name: str | None) -> None:
        self.name = name
        self._domains: dict[str, dict[tuple[str, str, bool], Cookie]] = {}
        self._has_given, self._newest = False, 0.0

    def matching(self, target: Target, now: float) -> list[Cookie]:
        """The cookies to send, in the order to send them."""
        (scheme, host, port, _, _), path = target
        found = [
            cookie
            for domain in domains_of(host)
            if domain in self._domains
            for cookie in self._domains[domain].values()
            if cookie.expires > now
            and (domain == host or not cookie.host_only)
            and (scheme == "https" or not cookie.secure)
            and (cookie.path == "/" or path_covers(cookie.path, path))
            and (not cookie.port or cookie.port == port or (cookie.port, port) == (80, 443))
        ]
        if self._has_given:
            # The user's cookie is newer than a site's of the same name, which would have displaced it.
            given = {cookie.name for cookie in found if cookie.given}
            found = [cookie for cookie in found if cookie.given or cookie.name not in given]
        if len(found) > 1:
            found.sort(key=lambda cookie: (-len(cookie.path), cookie.created))
        return found

    def store(self, cookie: Cookie, host: str, now: float) -> list[Change]:
        """Sets a cookie that came with a request to `host`, or deletes it if it has expired."""
        changes = self._displace(cookie, host) if self._has_given and not cookie.given else []
        old = self._domains.get(cookie.domain, {}).get(cookie.key)
        if old:
            # Taking it out and putting it back keeps a domain's cookies in the order that they were last set.
            self._remove(old)
        if cookie.expires <= now:
            return [*changes, Change(old, kept=False)] if old else changes
        if old and old.expires > now:
            cookie.created = old.created
        else:
            changes += self._make_room(cookie.domain, now)
            cookie.created = self._newest = max(now, nextafter(self._newest, inf))
        self.restore(cookie)
        if old != cookie or old.expires > cookie.expires:
            changes.append(Change(cookie, kept=True))
        elif old.expires < cookie.expires:
            changes.append(Change(cookie, kept=True, renewal=True))
        return changes

    def restore(self, cookie: Cookie) -> None:
        """Puts a cookie in as it is."""
        self._domains.setdefault(cookie.domain, {})[cookie.key] = cookie
        self._has_given |= cookie.given

    def _displace(self, cookie: Cookie, host: str) -> list[Change]:
        """Removes the user's version of a site's cookie, whose domain and path the user could only guess."""
        losers = [
            other
            for domain in domains_of(host)
            for other in self._domains.get(domain, {}).values()
            if other.given
            and other.name == cookie.name
            and (path_covers(other.path, cookie.path) or path_covers(cookie.path, other.path))
        ]
        return [Change(self._remove(loser), kept=False) for loser in losers]

    def _make_room(self, domain: str, now: float) -> list[Change]:
        cookies = self._domains.get(domain, {}).values()
        losers = [cookie for cookie in cookies if cookie.expires <= now]
        if not losers and len(cookies) >= COOKIES_PER_DOMAIN:
            # The stalest goes, but last of all one that is likely to be a login.
            losers = [min(cookies, key=lambda cookie: (cookie.given, cookie.secure))]
        return [Change(self._remove(loser), kept=False) for loser in losers]

    def _remove(self, cookie: Cookie) -> Cookie:
        cookies = self._domains[cookie.domain]
        del cookies[cookie.key]
        if not cookies:
            del self._domains[cookie.domain]
        return cookie


class Jars:
    """Jars by `meta["cookiejar"]`. One exists only once it has had a cookie."""

    def __init__(self) -> None:
        self._by_key: dict[Hashable, Jar] = {}
        self._restored: dict[str | None, Jar] = {}

    def restore(self, entries: Iterable[tuple[str, Cookie]]) -> None:
        for name, cookie in entries:
            self._restored.setdefault(name, Jar(name)).restore(cookie)

    def find(self, key: Hashable) -> Jar | None:
        jar = self._by_key.get(key)
        if jar is None and self._restored and (jar := self._restored.pop(jar_name(key), None)):
            self._by_key[key] = jar
        return jar

    def open(self, key: Hashable) -> Jar:
        return self.find(key) or self._by_key.setdefault(key, Jar(jar_name(key)))


def jar_name(key: object) -> str | None:
    """Text that stands for a key in every run, or None if the key is only an object's identity."""
    if isinstance(key, tuple | frozenset):
        names = [name for name in map(jar_name, key) if name is not None]
        if len(names) < len(key):
            return None
        return f"({', '.join(names)})" if isinstance(key, tuple) else f"{{{', '.join(sorted(names))}}}"
    if isinstance(key, str | bytes | int | float | UUID | Enum | None):
        return repr(key)
    return None

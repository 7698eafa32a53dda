"""Cookies in memory, found by host."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from enum import Enum
from functools import partial
from math import inf, nextafter
from uuid import UUID

from foxmw.middleware.cookies.cookie import Cookie, CookieUrl, domains_of, path_covers

COOKIES_PER_DOMAIN = 180


class Jar:
    """One session's cookies. `save` gets each change; a deleted cookie comes as one that has expired."""

    __slots__ = ("_has_user_cookies", "_newest", "domains", "revision", "save")

    is_shared = False
    """Whether the project's code can edit it, which `revision` does not show."""

    def __init__(self, save: Callable[[Cookie], None] | None = None, cookies: Iterable[Cookie] = ()) -> None:
        self.save = save
        self.domains: dict[str, dict[tuple[str, str, bool], Cookie]] = {}
        self.revision = 0
        """Grows whenever a Cookie header built earlier may be out of date."""
        self._has_user_cookies, self._newest = False, 0.0
        for cookie in cookies:
            self._add(cookie)

    def cookies(self) -> list[Cookie]:
        return self._cookies_of(list(self.domains))

    def matching(self, target: CookieUrl, now: float) -> list[Cookie]:
        """The cookies to send, in the order to send them."""
        (scheme, host, port, _, _), path = target
        found = [
            cookie
            for cookie in self._cookies_for(host)
            if cookie.expires > now
            and (scheme == "https" or not cookie.secure)
            and (cookie.path == "/" or path_covers(cookie.path, path))
            and (not cookie.port or cookie.port == port or (cookie.port, port) == (80, 443))
        ]
        if self._has_user_cookies:
            # The user can only guess a cookie's domain and path. So if user and site both set a name, the later wins.
            latest = {cookie.name: cookie.setter for cookie in sorted(found, key=lambda cookie: cookie.created)}
            found = [cookie for cookie in found if cookie.setter == latest[cookie.name]]
        if len(found) > 1:
            found.sort(key=lambda cookie: (-len(cookie.path), cookie.created))
        return found

    def _cookies_for(self, host: str) -> Iterator[Cookie]:
        for cookie in self._cookies_of(domains_of(host)):
            # As in Scrapy, what `cookies=` sets goes to subdomains too.
            covers = cookie.domain == host or not cookie.host_only or (cookie.from_user and not cookie.port)
            # Sites treat the bare name and its `www.` as one, and Scrapy sends these too.
            is_www = not (covers or cookie.from_user) and host == f"www.{cookie.domain}"
            if covers or (is_www and cookie.key not in self.domains.get(host, ())):
                yield cookie

    def store(self, cookie: Cookie, host: str, now: float) -> None:
        """Sets a cookie that came with a request to `host`, or deletes it if it has expired."""
        nearby = self._cookies_of(domains_of(host)) if self._has_user_cookies or cookie.from_user else []
        same_name = [other for other in nearby if other.name == cookie.name and other.setter != cookie.setter]
        old = self.domains.get(cookie.domain, {}).get(cookie.key)
        if cookie.expires <= now:
            for other in same_name:
                overlaps = path_covers(other.path, cookie.path) or path_covers(cookie.path, other.path)
                if other.from_user and overlaps and other is not old:
                    self._delete(other)
            if old:
                self._delete(old)
            return
        if old:
            # Removing it first keeps a domain's cookies in the order that they were last set.
            self._remove(old)
        if old and old.expires > now and all(other.created < old.created for other in same_name):
            cookie.created = old.created
        else:
            self._make_room(cookie.domain, now)
            cookie.created = max(now, nextafter(self._newest, inf))
        self._add(cookie)
        changed = old != cookie
        self.revision += changed
        if self.save and (changed or (old and old.expires != cookie.expires)):
            self.save(cookie)

    def clear(self) -> None:
        for cookie in self.cookies():
            self._delete(cookie)

    def _cookies_of(self, domains: Sequence[str]) -> list[Cookie]:
        return [cookie for domain in domains if domain in self.domains for cookie in self.domains[domain].values()]

    def _make_room(self, domain: str, now: float) -> None:
        cookies = self.domains.get(domain, {}).values()
        evicted = [cookie for cookie in cookies if cookie.expires <= now]
        if not evicted and len(cookies) >= COOKIES_PER_DOMAIN:
            # The oldest is evicted, but the user's cookies and secure ones go last, since they may be a login.
            evicted = [min(cookies, key=lambda cookie: (cookie.from_user, cookie.secure))]
        for cookie in evicted:
            self._delete(cookie)

    def _delete(self, cookie: Cookie) -> None:
        self._remove(cookie)
        self.revision += 1
        if self.save:
            self.save(replace(cookie, value="", expires=0.0))

    def _add(self, cookie: Cookie) -> None:
        self.domains.setdefault(cookie.domain, {})[cookie.key] = cookie
        self._has_user_cookies |= cookie.from_user
        self._newest = max(self._newest, cookie.created)

    def _remove(self, cookie: Cookie) -> None:
        cookies = self.domains[cookie.domain]
        del cookies[cookie.key]
        if not cookies:
            del self.domains[cookie.domain]


class Jars(dict[Hashable, Jar]):
    """Jars by `meta["cookiejar"]`, each made on first use. `save` gets a jar's name and a changed cookie."""

    def __init__(
        self, save: Callable[[str | None, Cookie], None] | None, saved: Iterable[tuple[str, Cookie]] = ()
    ) -> None:
        self._save = save
        self._unused: dict[str | None, list[Cookie]] = {}
        """Cookies of earlier runs, by the name of a jar that this run has not used yet."""
        for name, cookie in saved:
            self._unused.setdefault(name, []).append(cookie)

    def __missing__(self, key: Hashable) -> Jar:
        self[key] = jar = self._open(jar_name(key))
        return jar

    def has(self, key: Hashable) -> bool:
        return key in self or jar_name(key) in self._unused

    def clear_unused(self) -> None:
        for name in list(self._unused):
            self._open(name).clear()

    def _open(self, name: str | None) -> Jar:
        return Jar(partial(self._save, name) if self._save else None, self._unused.pop(name, ()))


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

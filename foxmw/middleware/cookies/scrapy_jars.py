"""`CookiesMiddleware.jars`, through which a project reads and edits foxmw's jars.

Projects change a CookieJar in ways that cannot be intercepted, such as through `_cookies` or a cookie's `value`.
So they get a real one, which is compared with foxmw's jar whenever that is used. Other jars cost nothing.
"""

from collections.abc import Hashable, Iterable, Iterator, MutableMapping
from contextlib import suppress
from http import cookiejar
from math import inf
from typing import Any, NamedTuple

from scrapy.http.cookies import CookieJar

from foxmw.clock import Clock
from foxmw.middleware.cookies.cookie import Cookie, CookieUrl, domains_of
from foxmw.middleware.cookies.jar import Jar, Jars
from foxmw.middleware.cookies.user_cookies import field_text, sendable


class ScrapyJars(MutableMapping[Hashable, CookieJar]):
    """Behaves as Scrapy's `defaultdict(CookieJar)`."""

    def __init__(self, jars: Jars, clock: Clock) -> None:
        self._jars, self._clock = jars, clock

    def __getitem__(self, key: Hashable) -> CookieJar:
        jar = self._jars[key]
        return jar.view if isinstance(jar, SharedJar) else self.share(key, CookieJar())

    def __setitem__(self, key: Hashable, view: CookieJar) -> None:
        self.pop(key, None)
        self.share(key, view)

    def __delitem__(self, key: Hashable) -> None:
        if key not in self:
            raise KeyError(key)
        jar = self._jars[key]
        del self._jars[key]
        # A plain copy is cleared, so that the project's CookieJar keeps its cookies.
        Jar(jar.save, jar.cookies()).clear()

    def __contains__(self, key: object) -> bool:
        return self._jars.has(key)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(list(self._jars))

    def __len__(self) -> int:
        return len(self._jars)

    def get(self, key: Hashable, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def setdefault(self, key: Hashable, default: Any = None) -> CookieJar:
        return self[key] if key in self else self.share(key, default)

    def pop(self, key: Hashable, *default: Any) -> Any:
        if key in self:
            return super().pop(key)
        if not default:
            raise KeyError(key)
        return default[0]

    def clear(self) -> None:
        for key in self:
            del self[key]
        self._jars.clear_unused()

    def copy(self) -> dict[Hashable, CookieJar]:
        return dict(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a copy is a plain dict."""
        return dict, (self.copy(),)

    def share(self, key: Hashable, view: CookieJar) -> CookieJar:
        """Adds the jar's cookies to `view`, and keeps the two in step from now on."""
        self._jars[key] = SharedJar(self._jars[key], view)
        return view

    def read_edits(self) -> None:
        for jar in self._jars.values():
            if isinstance(jar, SharedJar):
                jar.read_all_edits(self._clock.wall())


class _Fields(NamedTuple):
    """A cookie as the standard library spells it."""

    domain: str
    path: str
    name: str
    value: str | None
    secure: bool
    expires: int | None


class SharedJar(Jar):
    """A jar that writes each change to `view`, and reads a host's edits from there before each use."""

    is_shared = True

    def __init__(self, jar: Jar, view: CookieJar) -> None:
        self.view = view
        super().__init__(jar.save, jar.cookies())

    def matching(self, target: CookieUrl, now: float) -> list[Cookie]:
        self._read_edits(domains_of(target.origin.host), now)
        return super().matching(target, now)

    def store(self, cookie: Cookie, host: str, now: float) -> None:
        self._read_edits(domains_of(host), now)
        super().store(cookie, host, now)

    def read_all_edits(self, now: float) -> None:
        known = {spelling for domain in self.domains for spelling in _spellings(domain)}
        new = {cookie.domain.removeprefix(".") for cookie in self.view if cookie.domain not in known}
        self._read_edits([*self.domains, *new], now)

    def _read_edits(self, domains: Iterable[str], now: float) -> None:
        for domain in domains:
            ours = {_fields(cookie): cookie for cookie in self._cookies_of([domain])}
            theirs = [
                _Fields(each.domain, each.path, each.name, each.value, each.secure, each.expires)
                for spelling in _spellings(domain)
                for names in self.view._cookies.get(spelling, {}).values()
                for each in names.values()
            ]
            added = [fields for fields in theirs if ours.pop(fields, None) is None]
            for cookie in ours.values():
                self._delete(cookie)
            for fields in added:
                self._hide(fields)  # Storing it shows it again, in the spelling that later comparisons expect.
            for cookie in sendable([_cookie(fields, domain) for fields in added], domain):
                super().store(cookie, domain, now)

    def _add(self, cookie: Cookie) -> None:
        super()._add(cookie)
        domain, path, name, value, secure, expires = _fields(cookie)
        wide, session = not cookie.host_only, expires is None
        self.view.set_cookie(
            cookiejar.Cookie(
                0, name, value, None, False, domain, wide, wide, path, True, secure, expires, session, None, None, {}
            )
        )

    def _remove(self, cookie: Cookie) -> None:
        super()._remove(cookie)
        self._hide(_fields(cookie))

    def _hide(self, fields: _Fields) -> None:
        with suppress(KeyError):
            del self.view._cookies[fields.domain][fields.path][fields.name]


def _spellings(domain: str) -> list[str]:
    """First that of a cookie with a Domain attribute, last that of one without."""
    return [f".{domain}", domain] if "." in domain else [f".{domain}", domain, f"{domain}.local"]


def _fields(cookie: Cookie) -> _Fields:
    path, name, value = (
        text.encode("latin-1").decode(errors="replace") for text in (cookie.path, cookie.name, cookie.value)
    )
    domain = _spellings(cookie.domain)[-1 if cookie.host_only else 0]
    expires = None if cookie.expires == inf else int(cookie.expires)
    # The standard library takes a lone value for a name.
    return _Fields(domain, path, name or value, value if name else None, cookie.secure, expires)


def _cookie(fields: _Fields, domain: str) -> Cookie:
    name, value = map(field_text, ("", fields.name) if fields.value is None else (fields.name, fields.value))
    path, host_only = field_text(fields.path or "") or "/", not fields.domain.startswith(".")
    expires = inf if fields.expires is None else float(fields.expires)
    return Cookie(name, value, domain, path, host_only, bool(fields.secure), from_user=True, expires=expires)

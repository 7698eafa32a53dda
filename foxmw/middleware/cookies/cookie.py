"""One cookie, and the rules on who may set and see it."""

from dataclasses import dataclass, field
from functools import lru_cache
from math import inf
from typing import NamedTuple

from foxmw.middleware.cookies.parser import SetCookie, has_secure_prefix, parse_set_cookie
from foxmw.urls import Origin, site_of, split

LONGEST_LIFE = 400 * 86400.0


class CookieUrl(NamedTuple):
    """The parts of a URL that matter to cookies."""

    origin: Origin
    path: str

    @staticmethod
    @lru_cache(maxsize=64)  # Each URL is looked at for the request, and again for the response.
    def of(url: str) -> "CookieUrl":
        origin, rest = split(url)
        return CookieUrl(origin, rest.partition("?")[0].partition("#")[0] or "/")


@dataclass(slots=True)
class Cookie:
    """Times are seconds since 1970."""

    name: str
    value: str
    domain: str
    path: str
    host_only: bool
    secure: bool
    from_user: bool = False
    """Whether the user set it, and not the site."""
    port: int = 0
    """Set for a cookie from a request's Cookie header, which stays with that origin."""
    expires: float = field(default=inf, compare=False)
    created: float = 0.0

    @property
    def key(self) -> tuple[str, str, bool]:
        """Identifies the cookie within its domain."""
        return self.name, self.path, self.host_only

    @property
    def setter(self) -> tuple[str, bool] | None:
        """Who set it: None for the site, and for the user, the hosts that it was set for."""
        return (self.domain, self.host_only) if self.from_user else None


def received(line: bytes, target: CookieUrl, now: float) -> Cookie | None:
    """The cookie that a Set-Cookie line from `target` sets, if it may."""
    parsed = parse_set_cookie(line)
    if parsed is None or (target.origin.scheme != "https" and has_secure_prefix(parsed.name)):
        return None
    return scoped(parsed, target, now)


def scoped(parsed: SetCookie, target: CookieUrl, now: float, *, from_user: bool = False) -> Cookie | None:
    """Fills in the defaults. None if `target` may not set cookies for that domain."""
    name, value, domain, path, secure, max_age, expires = parsed
    scope = _scope(domain, target.origin.host) if domain else (target.origin.host, True)
    if scope is None:
        return None
    if max_age is not None:
        expires = now + max_age
    expires = inf if expires is None else min(expires, now + LONGEST_LIFE)
    path = path or target.path.rpartition("/")[0] or "/"
    return Cookie(name, value, scope[0], path, scope[1], secure, from_user, 0, expires, now)


@lru_cache(maxsize=1024)
def _scope(attribute: str, host: str) -> tuple[str, bool] | None:
    """The domain that a Domain attribute gives, and whether it means that host only."""
    domain = attribute.removeprefix(".").lower()
    if not domain:
        return host, True
    # A public suffix may set its own cookies, but its subdomains belong to others.
    return (domain, not site_of(domain)) if domain in domains_of(host) else None


@lru_cache(maxsize=8192)
def domains_of(host: str) -> tuple[str, ...]:
    """The host and its parents, up to the registrable domain."""
    domains, site = [host], site_of(host)
    while site and len(host) > len(site):
        host = host.partition(".")[2]
        domains.append(host)
    return tuple(domains)


def path_covers(cookie_path: str, path: str) -> bool:
    return path.startswith(cookie_path) and (
        cookie_path[-1] == "/" or path[len(cookie_path) : len(cookie_path) + 1] in ("", "/")
    )

"""Tells whether a redirect has led to a sign-in page."""

import re
from collections import deque
from urllib.parse import unquote, urlsplit

from scrapy import Request
from scrapy.http import Response

from foxmw.compat import BodyFileResponse
from foxmw.errors import BLOCKED
from foxmw.meta import hops_of
from foxmw.middleware.sign_in import MAX_BYTES, PASSWORD, TITLE, WORDS

_HOST = re.compile(r"(?:login|signin|sso|auth|accounts)\.[^.]+\.")
_PATH = re.compile(
    rf"[/:](?:(?:wp-|user|service|ajax)?(?:{WORDS})(?:[-_]?(?:form|page|required))?(?:\.\w+)?(?:[/;]|$)"
    r"|(?:auth|authenticate|authorize|sso|sessions?/new)/?$)",
    re.IGNORECASE,
)
# Some sites choose the page in the query, as in index.php?route=account/login.
_ROUTE = re.compile(r"(?:^|&)(?:action|controller|do|page|r|route|title|view)=([^&]*)")


class SignInPages:
    def __init__(self) -> None:
        self._known: deque[str] = deque(maxlen=100)
        """Addresses that turned out to lead to a sign-in page, though they do not say so."""

    def is_address(self, hop: Request) -> bool:
        """For a hop that is not sent. A request that asked for a sign-in page got what it wanted."""
        hops = hops_of(hop)
        return bool(hops) and (_is_sign_in_url(hop.url) or hop.url in self._known) and not _is_sign_in_url(hops[0])

    def is_page(self, request: Request, response: Response) -> bool:
        """It takes two signs, since many pages have a password field, and a manual may have a page on logging in."""
        if not (hops := hops_of(request)) or _is_sign_in_url(hops[0]):
            return False
        wanted, url = urlsplit(hops[0]).path.rstrip("/"), urlsplit(request.url)
        is_named = _is_sign_in_url(request.url)
        if wanted == url.path.rstrip("/") and not is_named:
            return False
        body = b"" if isinstance(response, BodyFileResponse) else response.body[:MAX_BYTES]
        title_says_so = bool(TITLE.search(body)) or f"{BLOCKED}login-wall" in response.flags
        leads_back = bool(wanted) and wanted in unquote(url.query)
        signs = is_named + title_says_so + leads_back
        # Ordinary pages often have both a return URL and a password field, so those two are not enough.
        found = signs > 1 or ((is_named or title_says_so) and bool(PASSWORD.search(body) or response.status == 401))
        if found and not is_named:
            self.remember(request.url)
        return found

    def remember(self, url: str) -> None:
        if url not in self._known:
            self._known.append(url)


def _is_sign_in_url(url: str) -> bool:
    parts = urlsplit(url)
    paths = parts.path, *(f"/{unquote(route)}" for route in _ROUTE.findall(parts.query))
    return any(map(_PATH.search, paths)) or bool(_HOST.match(parts.netloc))

"""Which referrer policy holds, and what it lets through. The policies themselves are Scrapy's."""

from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings
from scrapy.spidermiddlewares.referer import RefererMiddleware, ReferrerPolicy

from foxmw.errors import ConfigError
from foxmw.meta import REDIRECT_POLICY

LONGEST_REFERRER = 4096


class Policies:
    """The policies that REFERRER_POLICY and REFERRER_POLICIES set up."""

    def __init__(self, settings: BaseSettings) -> None:
        try:
            self._scrapy = RefererMiddleware(settings)
        except (RuntimeError, ValueError, ImportError, NameError, KeyError) as error:
            raise ConfigError(f"REFERRER_POLICY or REFERRER_POLICIES is wrong: {error}") from error

    def in_header(self, response: Response) -> str | None:
        """The last known name in Referrer-Policy. Unlike Scrapy's settings, a site cannot name an import path."""
        names = b",".join(response.headers.getlist(b"Referrer-Policy")).split(b",")
        return self.last_known([name.decode("latin-1").strip().lower() for name in names])

    def last_known(self, names: list[str]) -> str | None:
        return next((name for name in reversed(names) if name and name in self._scrapy.policies), None)

    def for_request(self, request: Request, declared: str | None = None) -> ReferrerPolicy:
        """The request's own policy, else the one that a site declared, else the project's."""
        if request.meta.get("referrer_policy") is not None:
            return self._scrapy.policy(Response(request.url), request)
        default = self._scrapy.default_policy
        return (self._scrapy.policies.get(declared, default) if declared else default)()

    def recheck(self, hop: Request, page_policy: str | None = None) -> None:
        """Cuts a hop's Referer down to what its new target may see."""
        if referer := hop.headers.get(b"Referer"):
            del hop.headers[b"Referer"]
            policy = self.for_request(hop, hop.meta.get(REDIRECT_POLICY, page_policy))
            if allowed := referer_under(policy, referer, hop):
                hop.headers[b"Referer"] = allowed


def referer_under(policy: ReferrerPolicy, page: bytes, request: Request) -> bytes | None:
    """The Referer that a request may send for the URL `page`."""
    try:
        referrer = policy.referrer(page.decode("latin-1"), request.url)
    except ValueError:
        return None  # The user's own Referer need not be a URL.
    if referrer and len(referrer) > LONGEST_REFERRER:
        referrer = policy.origin(referrer)
    return referrer.encode("latin-1", "replace") if referrer else None

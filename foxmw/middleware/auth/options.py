"""The `auth` section of a domain. Secrets are SecretStr, so that nothing which prints the config shows them."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from inspect import iscoroutinefunction, isfunction, unwrap
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr
from scrapy.http import Response
from scrapy.utils.misc import load_object

from foxmw.config.options import LayerOptions
from foxmw.config.problems import BadKey
from foxmw.config.schema import Scope
from foxmw.config.section import Section
from foxmw.config.values import ImportPath, Line, ListOf, SetOf, Status, Token, parse_line
from foxmw.middleware.hops import STANDARD_STATUSES, location_of, resolve
from foxmw.middleware.secrets import name_for, revealed
from foxmw.urls import WEB_SCHEMES, origin_of, redact, split

T = TypeVar("T")


def _one_line(value: object) -> object:
    """A secret that was read from a file often ends in a line break."""
    if isinstance(value, SecretStr):
        return value
    return parse_line(str(value).strip() if isinstance(value, str | int) else "")


def _check_url(url: str) -> str:
    if (origin := origin_of(url)).scheme not in WEB_SCHEMES or not origin.host:
        raise ValueError("expected a URL that starts with https:// or http://")
    if redact(url) != url:
        raise ValueError("expected a URL with no secret in it. Use client_secret or params")
    return url


def _check_path_or_url(place: str) -> str:
    if not place.startswith(("/", "http://", "https://")):
        raise ValueError("expected a path such as /login, or a whole URL")
    return place


def _check_login(target: Any) -> Any:
    if isfunction(found := load_object(target)) and not iscoroutinefunction(unwrap(found)):
        raise ValueError("expected the import path of an `async def log_in(fetch)`")
    return target


def _check_headers(headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
    if not headers:
        raise ValueError("expected at least one header")
    return headers


Secret = Annotated[SecretStr, BeforeValidator(_one_line)]
OneOrMore = Annotated[tuple[T, ...], BeforeValidator(lambda value: [value] if isinstance(value, Mapping) else value)]


class OAuth2(Section):
    token_url: Annotated[Line, AfterValidator(_check_url)] = Field(description="The token endpoint.")
    client_id: Secret = Field(description="The client's id.")
    client_secret: Secret | None = Field(None, description="Its secret. A public client has none.")
    scope: Line | None = Field(None, description="Scopes, with spaces between them.")
    refresh_token: Secret | None = Field(None, description="Used in place of the client credentials grant.")
    params: dict[str, Secret] = Field({}, description="Further fields of the token request, such as `audience`.")

    def check(self) -> None:
        if not (self.client_secret or self.refresh_token):
            raise BadKey("client_secret", "this key is required, unless there is a refresh_token")


class Expired(Section):
    statuses: SetOf[Status] = Field(frozenset({401}), description="Statuses that mean the session has expired.")
    redirects_to: ListOf[Annotated[Line, AfterValidator(_check_path_or_url)]] = Field(
        (), description="Paths or URLs: a redirect to or below one means the same."
    )

    def is_shown_by(self, response: Response) -> bool:
        if response.status in self.statuses:
            return True
        if self.redirects_to and response.status in STANDARD_STATUSES:
            with suppress(ValueError):
                target = resolve(location_of(response), response.url)
                return any(_is_at_or_below(target, each) for each in self.redirects_to) and not any(
                    _is_at_or_below(response.url, each) for each in self.redirects_to
                )
        return False


def _is_at_or_below(url: str, place: str) -> bool:
    """`/login` covers /login/, /login.php and /login?next=/ on any host, but not /logins."""
    rest = split(url)[1] if place.startswith("/") else url
    return rest.startswith(place := place.rstrip("/") or place) and rest[len(place) :][:1] in "/?#;."


class AuthOptions(LayerOptions):
    headers: OneOrMore[Annotated[dict[Token, Secret], AfterValidator(_check_headers)]] = Field(
        (), description="Headers to send, such as an API key. Several mappings share the load."
    )
    oauth2: OneOrMore[OAuth2] = Field((), description="An OAuth 2 client. Several share the load.")
    login: Annotated[ImportPath, AfterValidator(_check_login)] | None = Field(
        None, description="Import path of `async def log_in(fetch)`, which may return headers to send."
    )
    expired: Expired = Field(default_factory=Expired, description="How a response shows that the session has expired.")
    per_key: Scope | None = Field(None, description="Limits for each key or client, as in `limiter.scopes`.")

    only_by_domain = True

    def check(self) -> None:
        if self.login and self.oauth2:
            raise BadKey("login", "expected oauth2 or login, not both")
        if min(len(self.headers), len(self.oauth2)) > 1 and len(self.headers) != len(self.oauth2):
            raise BadKey("headers", "expected one mapping, or one for each client of oauth2")
        if self.enabled and self.model_fields_set - {"enabled"} and not self.runs:
            raise BadKey("headers", "expected headers, oauth2 or login")

    @property
    def runs(self) -> bool:
        return self.enabled and bool(self.headers or self.oauth2 or self.login)

    @cached_property
    def pool_name(self) -> str:
        """Equal for equal options, so that a session serves all subdomains and outlives an edit of the config."""
        return name_for(revealed(self.model_dump()))

    def limits(self, host: str) -> dict[str, Any]:
        return {"per_key": self.per_key} if self.per_key else {}

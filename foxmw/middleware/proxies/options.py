"""The `proxies` section."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated

from pydantic import Field, PlainSerializer, PlainValidator, WithJsonSchema
from scrapy.settings import BaseSettings

from foxmw.config.entries import Tree
from foxmw.config.options import LayerOptions
from foxmw.config.problems import BadKey
from foxmw.config.schema import Scope
from foxmw.config.values import FilePath, Line, ListOf
from foxmw.middleware.proxies.address import ProxyAddress, parse_proxy, read_proxies
from foxmw.middleware.secrets import name_for

ProxyUrl = Annotated[
    ProxyAddress, PlainValidator(parse_proxy), PlainSerializer(str), WithJsonSchema({"type": "string"})
]


class ProxiesOptions(LayerOptions):
    urls: ListOf[ProxyUrl] = Field((), description="Proxies: http, https or socks5.")
    file: FilePath | None = Field(None, description="A file of proxies, one a line.")
    per_proxy: Scope | None = Field(None, description="Limits for each proxy at each host, as in `limiter.scopes`.")
    trusted_handlers: ListOf[Line] = Field(
        (), description="Import paths of download handlers, besides foxmw's and Scrapy's, that obey the `proxy` key."
    )

    @classmethod
    def implied(cls, given: Tree | None, settings: BaseSettings | None) -> Tree:
        # A domain's list takes the place of the general one, whichever way each is given.
        lists = {name: entry for name, entry in (given or {}).items() if name in ("urls", "file")}
        if not any(entry.by_domain for entry in lists.values()):
            return {}
        inherited = (name for name, entry in lists.items() if not entry.by_domain)
        return {name: lists[name]._replace(value=cls.model_fields[name].default) for name in inherited}

    def check(self) -> None:
        _ = self.pool_name  # It reads the file, so that a bad line stops the start.

    @cached_property
    def addresses(self) -> list[ProxyAddress]:
        try:
            return list(dict.fromkeys([*self.urls, *(read_proxies(self.file) if self.file and self.enabled else ())]))
        except ValueError as error:
            raise BadKey("file", str(error)) from None

    @cached_property
    def pool_name(self) -> str:
        """Equal for options that make the same pool, which then keeps its health through an edit of the config."""
        logins = [(each.url, each.authorization) for each in self.addresses]
        return name_for(logins, self.per_proxy, self.trusted_handlers)

    @property
    def runs(self) -> bool:
        return self.enabled and bool(self.addresses)

    def differences(self, settings: BaseSettings) -> Iterator[str]:
        yield f"requests go through a pool of {len(self.addresses):,}, and never directly"

    def limits(self, host: str) -> dict[str, object]:
        return {"per_proxy": self.per_proxy} if self.per_proxy else {}

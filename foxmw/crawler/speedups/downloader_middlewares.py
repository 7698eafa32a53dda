"""Passes by Scrapy's default downloader middlewares when they have nothing to do, and adds their headers directly."""

from collections.abc import Callable
from functools import partial
from typing import Any

from scrapy import Request
from scrapy.downloadermiddlewares import httpcompression
from scrapy.downloadermiddlewares.defaultheaders import DefaultHeadersMiddleware
from scrapy.downloadermiddlewares.downloadtimeout import DownloadTimeoutMiddleware
from scrapy.downloadermiddlewares.httpauth import HttpAuthMiddleware
from scrapy.downloadermiddlewares.httpcompression import HttpCompressionMiddleware
from scrapy.downloadermiddlewares.httpproxy import HttpProxyMiddleware
from scrapy.downloadermiddlewares.offsite import OffsiteMiddleware
from scrapy.downloadermiddlewares.redirect import MetaRefreshMiddleware
from scrapy.downloadermiddlewares.uriuserinfo import UriUserInfoMiddleware
from scrapy.downloadermiddlewares.useragent import UserAgentMiddleware
from scrapy.http import Headers

from foxmw.crawler.speedups import replace_hook, unchecked
from foxmw.job import header_names

_PACKAGE = "scrapy.downloadermiddlewares"
TESTED = {
    f"{_PACKAGE}.defaultheaders:DefaultHeadersMiddleware.process_request": "3def5487",
    f"{_PACKAGE}.httpauth:HttpAuthMiddleware.process_request": "39eeb9dd",
    f"{_PACKAGE}.httpcompression:HttpCompressionMiddleware.process_request": "5e4611ee",
    f"{_PACKAGE}.httpproxy:HttpProxyMiddleware": "88e57be8",
    f"{_PACKAGE}.offsite:OffsiteMiddleware": "ed9c8de5",
    f"{_PACKAGE}.uriuserinfo:UriUserInfoMiddleware": "2f704c39",
    f"{_PACKAGE}.useragent:UserAgentMiddleware.process_request": "fb018bf2",
    "scrapy.http.headers:Headers.setdefault": "d6233979",
}


def apply(runtime: Any) -> None:
    on_request: dict[type, Callable[..., Any]] = {
        UriUserInfoMiddleware: _move_userinfo,
        HttpAuthMiddleware: _authenticate,
        DownloadTimeoutMiddleware: unchecked(DownloadTimeoutMiddleware.process_request),
        DefaultHeadersMiddleware: _add_default_headers,
        UserAgentMiddleware: _add_user_agent,
        HttpCompressionMiddleware: _accept_encodings,
        HttpProxyMiddleware: _set_proxy,
    }
    for cls, faster in on_request.items():
        replace_hook(runtime, cls, "process_request", faster)
    replace_hook(runtime, MetaRefreshMiddleware, "process_response", unchecked(MetaRefreshMiddleware.process_response))
    # On the middleware itself, since it also calls this hook for each request that is scheduled.
    if type(offsite := runtime.crawler.get_downloader_middleware(OffsiteMiddleware)) is OffsiteMiddleware:
        check = partial(_check_domain, offsite, unchecked(OffsiteMiddleware.process_request))
        vars(offsite).setdefault("process_request", check)


def _check_domain(self: OffsiteMiddleware, stock: Callable[..., None], request: Request, spider: Any = None) -> None:
    if getattr(self.crawler.spider, "allowed_domains", None):
        stock(self, request)


def _move_userinfo(self: UriUserInfoMiddleware, request: Request) -> Any:
    return self.process_request(request) if "@" in request.url else None


def _authenticate(self: HttpAuthMiddleware, request: Request) -> None:
    if self._auth or "http_user" in (meta := request.meta) or "http_pass" in meta:
        self.process_request(request)


def _set_proxy(self: HttpProxyMiddleware, request: Request) -> None:
    meta = request.meta
    if (
        self.proxies
        or "proxy" in meta
        or "_auth_proxy" in meta
        or b"proxy-authorization" in header_names(request.headers)
    ):
        self.process_request(request)


def _add_default_headers(self: DefaultHeadersMiddleware, request: Request) -> None:
    for name, value in self._headers:
        _setdefault(request.headers, name, value)


def _add_user_agent(self: UserAgentMiddleware, request: Request) -> None:
    if self.user_agent:
        _setdefault(request.headers, "User-Agent", self.user_agent)


def _accept_encodings(self: HttpCompressionMiddleware, request: Request) -> None:
    if not request.meta.get("body_file"):
        _setdefault(request.headers, "Accept-Encoding", b", ".join(httpcompression.ACCEPTED_ENCODINGS).decode())


def _setdefault(headers: Headers, name: Any, value: Any) -> None:
    """`Headers.setdefault` compares the name with each of the others in turn."""
    if type(name) is type(value) is str and headers.encoding == "utf-8":
        key = name.encode()
        if b" %b " % key.lower() not in header_names(headers):
            dict.__setitem__(headers, key, [value.encode()])
            return
    headers.setdefault(name, value)

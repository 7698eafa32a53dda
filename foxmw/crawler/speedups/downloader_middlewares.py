"""Passes by Scrapy's default downloader middlewares when they have nothing to do, and adds their headers directly."""

from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE, BOM_UTF32_BE
from collections.abc import Callable
from functools import lru_cache
from types import MethodType
from typing import Any

from scrapy import Request
from scrapy.downloadermiddlewares.defaultheaders import DefaultHeadersMiddleware
from scrapy.downloadermiddlewares.downloadtimeout import DownloadTimeoutMiddleware
from scrapy.downloadermiddlewares.httpauth import HttpAuthMiddleware
from scrapy.downloadermiddlewares.httpcompression import ACCEPTED_ENCODINGS, HttpCompressionMiddleware
from scrapy.downloadermiddlewares.httpproxy import HttpProxyMiddleware
from scrapy.downloadermiddlewares.offsite import OffsiteMiddleware
from scrapy.downloadermiddlewares.redirect import MetaRefreshMiddleware
from scrapy.downloadermiddlewares.uriuserinfo import UriUserInfoMiddleware
from scrapy.downloadermiddlewares.useragent import UserAgentMiddleware
from scrapy.http import Headers, HtmlResponse, Response
from w3lib.encoding import http_content_type_encoding

from foxmw.crawler.speedups import replace_hook, unchecked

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
    "scrapy.http.response.text:TextResponse._declared_encoding": "eef59da7",
    "scrapy.http.response.text:TextResponse._headers_encoding": "bdb08510",
}
_BYTE_ORDER_MARKS = (BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE, BOM_UTF32_BE)

_stock_check_domain = unchecked(OffsiteMiddleware.process_request)
_stock_follow_refresh = unchecked(MetaRefreshMiddleware.process_response)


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
    replace_hook(runtime, MetaRefreshMiddleware, "process_response", _follow_refresh)
    # On the middleware itself, since it also calls this hook for each request that is scheduled.
    if type(offsite := runtime.crawler.get_downloader_middleware(OffsiteMiddleware)) is OffsiteMiddleware:
        vars(offsite).setdefault("process_request", MethodType(_check_domain, offsite))


def _check_domain(self: OffsiteMiddleware, request: Request, spider: Any = None) -> None:
    if getattr(self.crawler.spider, "allowed_domains", None):
        _stock_check_domain(self, request)


def _move_userinfo(self: UriUserInfoMiddleware, request: Request) -> Any:
    return self.process_request(request) if "@" in request.url else None


def _authenticate(self: HttpAuthMiddleware, request: Request) -> None:
    if self._auth or "http_user" in (meta := request.meta) or "http_pass" in meta:
        self.process_request(request)


def _set_proxy(self: HttpProxyMiddleware, request: Request) -> None:
    meta = request.meta
    if self.proxies or "proxy" in meta or "_auth_proxy" in meta or b"proxy-authorization" in _names(request.headers):
        self.process_request(request)


def _add_default_headers(self: DefaultHeadersMiddleware, request: Request) -> None:
    for name, value in self._headers:
        _setdefault(request.headers, name, value)


def _add_user_agent(self: UserAgentMiddleware, request: Request) -> None:
    if self.user_agent:
        _setdefault(request.headers, "User-Agent", self.user_agent)


def _accept_encodings(self: HttpCompressionMiddleware, request: Request) -> None:
    if not request.meta.get("body_file"):
        _setdefault(request.headers, "Accept-Encoding", b", ".join(ACCEPTED_ENCODINGS).decode())


def _follow_refresh(self: MetaRefreshMiddleware, request: Request, response: Response) -> Any:
    """The search for a meta refresh needs the page's encoding, which Scrapy works out anew at each use."""
    if type(response) is HtmlResponse and not response._encoding and not response.body.startswith(_BYTE_ORDER_MARKS):
        response._encoding = _charset(response.headers.get(b"Content-Type") or b"")
    return _stock_follow_refresh(self, request, response)


@lru_cache(64)
def _charset(content_type: bytes) -> str | None:
    return http_content_type_encoding(content_type.decode("latin-1"))


def _names(headers: Headers) -> bytes:
    return b" %b " % b" ".join(headers).lower()


def _setdefault(headers: Headers, name: Any, value: Any) -> None:
    """`Headers.setdefault` compares the name with each of the others in turn."""
    if type(name) is type(value) is str and headers.encoding == "utf-8":
        key = name.encode()
        if b" %b " % key.lower() not in _names(headers):
            dict.__setitem__(headers, key, [value.encode()])
            return
    headers.setdefault(name, value)

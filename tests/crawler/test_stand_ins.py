"""The speed-ups that stand in for one function give that function's results."""

import asyncio
import gzip
import inspect
import weakref
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from io import BytesIO
from itertools import product
from types import SimpleNamespace

import parsel
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydispatch import dispatcher
from scrapy import Field, Item, Request, Selector, Spider, signals
from scrapy.downloadermiddlewares.httpcompression import HttpCompressionMiddleware
from scrapy.downloadermiddlewares.stats import DownloaderStats
from scrapy.exceptions import IgnoreRequest, ScrapyDeprecationWarning, StopDownload
from scrapy.exporters import CsvItemExporter, JsonLinesItemExporter, PythonItemExporter, XmlItemExporter
from scrapy.http import HtmlResponse, Response
from scrapy.loader import ItemLoader
from scrapy.signalmanager import SignalManager
from scrapy.utils.misc import load_object
from scrapy.utils.test import get_crawler
from scrapy.utils.trackref import live_refs

from foxmw.crawler.speedups import feed_fields, loader_trees, page_encoding, selector_lists, selector_text
from foxmw.crawler.speedups import signals as speedups_signals
from foxmw.transport.decompress import brotli, zstd
from tests.support.crawl import needs_2_20


def outcome(function):
    try:
        return function()
    except Exception as error:
        return type(error)


def with_and_without(speedup, function):
    with ExitStack() as at_close:
        speedup.apply(SimpleNamespace(at_close=at_close))
        fast = outcome(function)
    return fast, outcome(function)


class Product(Item):
    name = Field(serializer=repr)
    parts = Field()


@dataclass
class Box:
    parts: object


class Shouting(JsonLinesItemExporter):
    def serialize_field(self, field, name, value):
        return super().serialize_field(field, name, value.upper() if isinstance(value, str) else value)


def items_of(values):
    products = st.dictionaries(st.sampled_from(["parts", "name"]), values).map(Product)
    return st.dictionaries(st.sampled_from(["parts", "name", "b", 1]), values) | products | st.builds(Box, values)


scalars = st.sampled_from([None, 1, 1.5, "a", "é", b"b", True])
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.tuples(inner) | items_of(inner), max_leaves=5)
exporters = st.sampled_from([JsonLinesItemExporter, CsvItemExporter, XmlItemExporter, PythonItemExporter, Shouting])
options = st.sampled_from([{}, {}, {"export_empty_fields": True}, {"fields_to_export": ["parts"]}])


@needs_2_20
@settings(max_examples=400)
@given(exporters, options, items_of(values))
def test_an_item_is_exported_alike(cls, options, item):
    def export():
        file = BytesIO()
        exporter = cls(**options) if cls is PythonItemExporter else cls(file, **options)
        return repr(exporter.export_item(item)), file.getvalue()

    fast, plain = with_and_without(feed_fields, export)
    assert fast == plain


def crawl_with(speedup, cls, **settings):
    """One of Scrapy's downloader middlewares, with the speed-up's hooks and without them."""
    pair = []
    for is_on in (True, False):
        crawler = get_crawler(Spider, settings)
        crawler.spider = Spider("any")
        middleware = cls.from_crawler(crawler) if hasattr(cls, "from_crawler") else cls()
        crawler.get_downloader_middleware = lambda wanted, own=middleware: own if wanted is cls else None
        runtime = SimpleNamespace(crawler=crawler, faster_hooks={})
        if is_on:
            import_module(f"foxmw.crawler.speedups.{speedup}").apply(runtime)
        pair.append(SimpleNamespace(crawler=crawler, middleware=middleware, hooks=runtime.faster_hooks))
    return pair


def call(crawl, name, *arguments):
    """All that a hook did: its result, the state of its arguments, and the stats."""
    hook, arguments = getattr(crawl.middleware, name), [each.copy() for each in arguments]
    result = outcome(lambda: crawl.hooks.get(hook, hook)(*arguments))
    if inspect.iscoroutine(result):
        result = outcome(lambda: asyncio.run(result))
    return described(result), described(arguments[0]), crawl.crawler.stats.get_stats()


def described(message):
    if not isinstance(message, Request | Response):
        return message
    own = message.meta if isinstance(message, Request) else (message.status, getattr(message, "text", None))
    return type(message), message.url, list(message.headers.items()), message.body, own


PAGE = b"<html>" + b"page " * 100
COMPRESSORS = {"gzip": gzip.compress, "br": brotli.compress, "zstd": zstd.compress}
DAMAGE = {
    "whole": lambda compress: compress(PAGE),
    "two frames": lambda compress: compress(PAGE) * 2,
    "junk after": lambda compress: compress(PAGE) + b"junk",
    "cut": lambda compress: compress(PAGE)[:-5],
    "bad end": lambda compress: compress(PAGE)[:-8] + bytes(8),
    "not compressed": lambda compress: b"plain",
    "no body": lambda compress: b"",
    "no content": lambda compress: compress(b""),
    "large": lambda compress: compress(bytes(2**20)),
}


@needs_2_20
@pytest.mark.parametrize("coding", COMPRESSORS)
@pytest.mark.parametrize("limits", [{}, {"DOWNLOAD_MAXSIZE": 505}, {"DOWNLOAD_MAXSIZE": 506, "DOWNLOAD_WARNSIZE": 0}])
def test_a_body_is_decompressed_or_refused_alike(coding, limits):
    fast, plain = crawl_with("decompression", HttpCompressionMiddleware, **limits)
    assert fast.hooks
    headers = [
        {"Content-Encoding": coding, "Content-Type": "text/html; charset=latin-1", "Set-Cookie": ["a", "b"]},
        {"content-encoding": coding},
        {"Content-Encoding": [coding, coding]},
        {"Content-Encoding": coding, "content-type": "application/json"},
        {},
    ]
    url = "http://a/"
    requests = [Request(url), Request(url, method="HEAD"), Request(url, meta={"download_maxsize": 100})]
    for damage, fields, request in product(DAMAGE.values(), headers, requests):
        response = Response(url, headers=fields, body=damage(COMPRESSORS[coding]))
        assert call(fast, "process_response", request, response) == call(plain, "process_response", request, response)


urls = st.tuples(
    st.sampled_from(["http://a.b", "https://A.b:8", "http://u:p@a.b", "ftp://c", "http://[::1]", "data:,"]),
    st.lists(st.sampled_from(["/", "/", "x", "?", "#", ";", "=", "@", "é", "%20"]), max_size=5).map("".join),
).map("".join)
header_names = [
    "Accept",
    "accept",
    "Accept-Language",
    "USER-AGENT",
    "accept-encoding",
    "Proxy-Authorization",
    "X-Accept",
]
headers = st.dictionaries(st.sampled_from(header_names), st.sampled_from(["a", None, ["b", "é"]]), max_size=3)
META = {
    "proxy": "http://u:p@h",
    "_auth_proxy": "x",
    "http_user": "u",
    "http_pass": "p",
    "body_file": "f",
    "allow_offsite": 1,
}
metas = st.lists(st.sampled_from(list(META.items())), max_size=2).map(dict)
requests = st.builds(
    Request,
    urls.filter(lambda url: outcome(lambda: Request(url)) is not ValueError),
    method=st.sampled_from(["GET", "POST"]),
    headers=headers,
    meta=metas,
    body=st.sampled_from([b"", b"body"]),
    encoding=st.sampled_from(["utf-8", "utf-8", "cp1252"]),
)


@needs_2_20
@pytest.mark.parametrize(
    ("path", "project"),
    [
        ("offsite.OffsiteMiddleware", {}),
        ("uriuserinfo.UriUserInfoMiddleware", {}),
        ("httpauth.HttpAuthMiddleware", {}),
        ("httpauth.HttpAuthMiddleware", {"HTTPAUTH_USER": "me", "HTTPAUTH_DOMAIN": "a.b"}),
        ("downloadtimeout.DownloadTimeoutMiddleware", {}),
        ("defaultheaders.DefaultHeadersMiddleware", {"DEFAULT_REQUEST_HEADERS": {"Accept": "é", "N": 1, b"L": ["a"]}}),
        ("useragent.UserAgentMiddleware", {}),
        ("useragent.UserAgentMiddleware", {"USER_AGENT": None}),
        ("httpcompression.HttpCompressionMiddleware", {}),
        ("httpproxy.HttpProxyMiddleware", {}),
        ("stats.DownloaderStats", {}),
    ],
)
def test_a_default_middleware_changes_and_counts_a_request_alike(path, project):
    speedup = "stats" if path.startswith("stats") else "downloader_middlewares"
    fast, plain = crawl_with(speedup, load_object(f"scrapy.downloadermiddlewares.{path}"), **project)
    assert fast.hooks or "process_request" in vars(fast.middleware)

    @settings(max_examples=80)
    @given(requests, st.sampled_from([[], ["a.b"]]))
    def check(request, domains):
        fast.crawler.spider.allowed_domains = plain.crawler.spider.allowed_domains = domains
        assert call(fast, "process_request", request) == call(plain, "process_request", request)

    check()


@needs_2_20
def test_a_response_is_counted_alike():
    fast, plain = crawl_with("stats", DownloaderStats)
    for headers, status in product([{}, {"Content-Type": None, "X": ["a", "é"]}], [200, 999]):
        exchange = Request("http://a/"), Response("http://a/", status, headers, b"body")
        assert call(fast, "process_response", *exchange) == call(plain, "process_response", *exchange)


@needs_2_20
@pytest.mark.parametrize("charset", [None, "latin-1", "utf-16", "utf-7", "utf-32", "iso-2022-kr", "x-user-defined"])
def test_a_page_is_decoded_alike(charset):
    def read(body):
        headers = {"Content-Type": charset and f"text/html; charset={charset}"}
        response = HtmlResponse("http://a/", headers=headers, body=body)
        first = response.encoding
        response.headers["Content-Type"] = "text/html; charset=koi8-r"
        return first, response.encoding, response.text, response.css("p").get(), response.replace(body="é").body

    texts = ["<p>é", '<meta charset="cp1251"><p>é', '<meta charset="utf-16"><p>+AOk-', '<meta charset="hz-gb-2312">']
    for text, encoding in product(texts, ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]):
        fast, plain = with_and_without(page_encoding, partial(read, text.encode(encoding)))
        assert fast == plain


@needs_2_20
def test_passing_a_spider_to_the_stats_is_deprecated_alike():
    with pytest.warns(ScrapyDeprecationWarning) as caught:
        for crawl in crawl_with("stats", DownloaderStats):
            crawl.crawler.stats.inc_value("pages", 2, start=1, spider=None)
            assert crawl.crawler.stats.get_value("pages") == 3
    fast, plain = ((str(each.message), each.filename) for each in caught)
    assert fast == plain


def test_a_selector_gives_the_same_text():
    selector = Selector(text='<p title="">a &amp; b<b>c</b></p>')
    queries = ["//p", "//text()", "//@title", "count(//b)", "1 = 1"]
    fast, plain = with_and_without(selector_text, lambda: [selector.xpath(each).getall() for each in queries])
    assert fast == plain and fast[1] == ["a & b", "c"]


def held_by(selector):
    held = {name: getattr(selector, name) for name in ("root", "type", "namespaces", "_expr", "_huge_tree", "_text")}
    return type(selector), held, selector.response, selector in live_refs[type(selector)]


@needs_2_20
@pytest.mark.parametrize("kind", ["html", "xml", "text", "json"])
@pytest.mark.parametrize("query", ["//p", "//text()", "//@a", "count(//b)", "//x:b", "//y:b", "//*[@a=$a]", ".", "//["])
def test_a_query_gives_the_same_selectors(kind, query):
    selector = Selector(text='<p a="1" xmlns:x="n">a<b>c</b><x:b/></p>', type=kind, namespaces={"x": "n"})

    def search(**options):
        found = selector.xpath(query, **options)
        assert len({id(each.namespaces) for each in [selector, *found]}) == len(found) + 1
        return type(found), [each.get() if kind == "text" else held_by(each) for each in [*found, *found.xpath(".")]]

    for options in {}, {"namespaces": {"y": "n"}, "a": "1"}:
        fast, plain = with_and_without(selector_lists, partial(search, **options))
        assert fast == plain and fast is not AssertionError


NESTED = '<p a="1"><b a="2">x</b><b c="]"><b a="1" c="1"><i a="12"/></b><b a="">y</b></b><i><b a="1">z</b></i></p>'
ON_ATTRIBUTES = ["@a", "@a='1'", '@c = "]"', "not(@c)", "contains(@a, '1')", "starts-with(@a,'2')"]
conditions = st.lists(
    st.sampled_from([*ON_ATTRIBUTES, "1", "last()", "@a + 0", "position() = 1"]), min_size=1, max_size=2
)
predicates = st.builds(lambda word, tests: f"[{word.join(tests)}]", st.sampled_from([" and ", " or "]), conditions)
queries = st.tuples(
    st.sampled_from(["//b", ".//b", "//*", ".//*", "(//b)", "//b//b"]),
    st.lists(predicates, min_size=1, max_size=2).map("".join),
    st.sampled_from(["", "/@a", "//text()", "/b[1]", "/..", " | //i", "["]),
).map("".join)


@needs_2_20
@settings(max_examples=400)
@given(queries, st.sampled_from(["html", "xml"]))
def test_a_rewritten_query_finds_the_same_nodes_in_the_same_order(query, kind):
    speedup, top = import_module("foxmw.crawler.speedups.queries"), Selector(text=NESTED, type=kind)
    assert speedup._rewrite(".//a[@b]/@c") == "./descendant::a[@b]/@c"
    fast, plain = with_and_without(speedup, lambda: [each.root for each in top.xpath("//*").xpath(query)])
    assert fast == plain


PAGE_USES = {
    "css": lambda response, loader: loader.get_css("b::text"),
    "xpath": lambda response, loader: loader.get_xpath(["//b", "//x:b"], namespaces={"x": "n"}),
    "prefix": lambda response, loader: loader.get_xpath("//y:b"),
    "nested": lambda response, loader: loader.nested_css("i").get_css("b"),
    "new loader": lambda response, loader: ItemLoader(response=response).get_css("b::text"),
    "query the response": lambda response, loader: (response.css("b").getall(), response.selector.response is response),
    "drop from the response": lambda response, loader: response.css("b")[-1].drop(),
    "drop from the loader": lambda response, loader: loader.selector.css("b")[-1].drop(),
    "edit in the context": lambda response, loader: loader.context["selector"].root.clear(),
    "assign": lambda response, loader: setattr(loader.selector, "namespaces", {"y": "n"}),
    "inspect": lambda response, loader: (loader.selector.response is response, repr(loader.selector)),
}


@needs_2_20
@settings(max_examples=300)
@given(st.lists(st.sampled_from(list(PAGE_USES)), max_size=6))
def test_a_loader_and_its_response_still_have_separate_trees(uses):
    def use_page():
        response = HtmlResponse("http://a/", body=NESTED.encode())
        loader = ItemLoader(response=response)
        return [outcome(partial(PAGE_USES[use], response, loader)) for use in uses]

    fast, plain = with_and_without(loader_trees, use_page)
    assert fast == plain and len(fast) == len(uses)


@needs_2_20
def test_loaders_and_their_response_parse_the_page_once_and_let_it_go(monkeypatch):
    parsed, parse = [], parsel.selector.create_root_node
    monkeypatch.setattr(parsel.selector, "create_root_node", lambda *args, **kw: parsed.append(1) or parse(*args, **kw))

    def parses(*uses):
        parsed.clear()
        response = HtmlResponse("http://a/", body=NESTED.encode())
        for use in uses:
            PAGE_USES[use](response, ItemLoader(response=response))
        alive, response = weakref.ref(response), None
        return len(parsed), alive()

    assert with_and_without(loader_trees, partial(parses, "css", "xpath", "query the response")) == (
        (1, None),
        (4, None),
    )
    assert with_and_without(loader_trees, partial(parses, "css")) == ((1, None), (1, None))


class Receiver:
    def take(self, item, response="default"):
        return item, response

    def take_all(self, **arguments):
        return sorted(arguments)

    def name_signal(self, signal):
        return signal

    def fail(self, item):
        raise item


def managers():
    """With the speed-up, and without it."""
    fast, plain = SimpleNamespace(), SimpleNamespace()
    for crawler in fast, plain:
        crawler.signals = SignalManager(crawler)
    speedups_signals.apply(SimpleNamespace(crawler=fast))
    return fast.signals, plain.signals


@pytest.mark.parametrize("is_async", [True, False])
def test_the_receivers_of_a_signal_may_come_and_go(is_async):
    manager, receiver, signal = managers()[0], Receiver(), signals.item_scraped

    def send():
        results = (manager.send_catch_log_async if is_async else manager.send_catch_log)(signal, item=1)
        return [result for _, result in (asyncio.run(results) if is_async else results)]

    assert send() == []
    for method in "take", "take_all", "name_signal":
        manager.connect(getattr(receiver, method), signal)
    assert send() == [(1, "default"), ["item", "sender", "signal"], signal]
    manager.disconnect(receiver.take_all, signal)
    manager.disconnect(receiver.name_signal, signal)
    manager.connect(receiver.take_all, dispatcher.Any)
    assert send() == [(1, "default"), ["item", "sender", "signal"]]
    del receiver
    assert send() == []


@pytest.mark.parametrize("error", [KeyError, IgnoreRequest, StopDownload])
@pytest.mark.parametrize("options", [{}, {"dont_log": IgnoreRequest}, {"dont_log": [KeyError, OSError]}])
def test_a_receivers_error_is_returned_and_logged_alike(caplog, error, options):
    receiver, signal, outcomes = Receiver(), object(), []
    for manager in managers():
        caplog.clear()
        manager.connect(receiver.fail, signal)
        ((_, failure),) = manager.send_catch_log(signal, item=error(), spider="mine", **options)
        outcomes.append((failure.type, [(each.message, each.spider, each.exc_info[0]) for each in caplog.records]))
    assert outcomes[0] == outcomes[1] and outcomes[0][0] is error

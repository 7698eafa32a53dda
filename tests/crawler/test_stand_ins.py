"""The speed-ups that stand in for one function give that function's results."""

import asyncio
import gzip
from contextlib import ExitStack
from dataclasses import dataclass
from io import BytesIO
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scrapy import Field, Item, Selector, signals
from scrapy.downloadermiddlewares.httpcompression import HttpCompressionMiddleware
from scrapy.exporters import CsvItemExporter, JsonLinesItemExporter, PythonItemExporter, XmlItemExporter
from scrapy.signalmanager import SignalManager

from foxmw.crawler.speedups import decompression, feed_fields, item_signal, selector_text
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


ZIPPED = gzip.compress(b"page " * 100)


@needs_2_20
@pytest.mark.parametrize("max_size", [0, 499, 500])
@pytest.mark.parametrize(
    "body",
    [
        ZIPPED,
        ZIPPED * 2,
        ZIPPED + b"junk",
        ZIPPED[:-9],
        ZIPPED[:-8] + bytes(8),
        b"plain",
        b"",
        gzip.compress(bytes(2**20)),
    ],
    ids=["whole", "two members", "junk after", "cut", "bad checksum", "not zipped", "empty", "large"],
)
def test_a_body_is_unzipped_or_refused_alike(body, max_size):
    middleware = HttpCompressionMiddleware.__new__(HttpCompressionMiddleware)
    middleware._max_encodings = 1
    stock, arguments = middleware._handle_encoding, (body, [b"gzip"], max_size)
    fast = outcome(lambda: asyncio.run(decompression.decode(stock, *arguments)))
    assert fast == outcome(lambda: asyncio.run(stock(*arguments)))


def test_a_selector_gives_the_same_text():
    selector = Selector(text='<p title="">a &amp; b<b>c</b></p>')
    queries = ["//p", "//text()", "//@title", "count(//b)", "1 = 1"]
    fast, plain = with_and_without(selector_text, lambda: [selector.xpath(each).getall() for each in queries])
    assert fast == plain and fast[1] == ["a & b", "c"]


class Receiver:
    def take(self, item, response="default"):
        return item, response

    def take_all(self, **arguments):
        return sorted(arguments)


def test_the_receivers_of_items_may_come_and_go():
    crawler, receiver = SimpleNamespace(), Receiver()
    crawler.signals = SignalManager(crawler)
    item_signal.apply(SimpleNamespace(crawler=crawler))

    def send():
        return [result for _, result in asyncio.run(crawler.signals.send_catch_log_async(signals.item_scraped, item=1))]

    assert send() == []
    crawler.signals.connect(receiver.take, signals.item_scraped)
    crawler.signals.connect(receiver.take_all, signals.item_scraped)
    assert send() == [(1, "default"), ["item", "sender", "signal"]]
    crawler.signals.disconnect(receiver.take_all, signals.item_scraped)
    assert send() == [(1, "default")]
    del receiver
    assert send() == []

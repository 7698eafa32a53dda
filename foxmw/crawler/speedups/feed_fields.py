"""Reads the fields of a dict or an Item for a feed directly, where Scrapy makes twenty calls for each."""

from collections.abc import Iterable
from typing import Any

from itemadapter import ItemAdapter
from scrapy import Item
from scrapy.exceptions import NotConfigured
from scrapy.exporters import BaseItemExporter

from foxmw.crawler.speedups import share

TESTED = {"scrapy.exporters:BaseItemExporter": "0fc886c6"}

_SCALARS = frozenset({bool, bytes, float, int, str, type(None)})
_STOCK = dict(vars(BaseItemExporter))


def apply(runtime: Any) -> None:
    if own := [each for each in ItemAdapter.ADAPTER_CLASSES if not each.__module__.startswith("itemadapter.")]:
        raise NotConfigured(f"{own[0].__name__} may read items differently")
    share(runtime, BaseItemExporter, "get_serialized_fields", _STOCK["get_serialized_fields"], _fields)
    share(runtime, BaseItemExporter, "_serialize_value", _STOCK["_serialize_value"], _serialize)


def _fields(self: Any, item: Any, default_value: Any = None, include_empty: bool | None = None) -> Iterable[Any]:
    chooses = self.fields_to_export is not None or include_empty or self.export_empty_fields
    if not chooses and type(self).serialize_field is _STOCK["serialize_field"]:
        serialize = self._serialize_value
        if type(item) is dict and set(map(type, item)) == {str}:
            return ((name, serialize(value)) for name, value in item.items())
        if isinstance(item, Item) and (names := set(item)) <= item.fields.keys():
            fields = item.fields.items()
            return ((name, each.get("serializer", serialize)(item[name])) for name, each in fields if name in names)
    return _STOCK["get_serialized_fields"](self, item, default_value, include_empty)  # type: ignore[no-any-return]


def _serialize(self: Any, value: Any) -> Any:
    if type(value) in _SCALARS:
        return value
    if type(value) is list:
        return [self._serialize_value(each) for each in value]
    if type(value) is dict and type(self).serialize_field is _STOCK["serialize_field"]:
        return {name: self._serialize_value(each) for name, each in value.items()}
    return _STOCK["_serialize_value"](self, value)

"""Requests as bytes, for the job and the list of lost requests. A change here is a change of both formats."""

import pickle
from typing import Any

from scrapy import Request, Spider
from scrapy.utils.request import request_from_dict


def dump_request(request: Request, spider: Spider | None) -> bytes:
    """Raises ValueError if the request cannot be stored, as Scrapy's disk queues do."""
    callbacks = request.callback, request.errback
    # Given a method, Scrapy would search all the spider's members for its name, which is slow.
    request.callback, request.errback = _name(request.callback, spider), _name(request.errback, spider)
    try:
        return pickle.dumps(request.to_dict(spider=spider), protocol=4)
    except Exception as error:  # Pickling runs the code of whatever is in the meta.
        raise ValueError(str(error)) from error
    finally:
        request.callback, request.errback = callbacks


def load_request(data: bytes, spider: Spider | None) -> Request:
    """Raises ValueError if the project no longer has the request's callback, or a class in its meta."""
    try:
        return request_from_dict(pickle.loads(data), spider=spider)
    except Exception as error:
        raise ValueError(str(error)) from error


def _name(callback: Any, spider: Spider | None) -> Any:
    name = getattr(callback, "__name__", "")
    return name if name and getattr(spider, name, None) == callback else callback

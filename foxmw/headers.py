"""Tells the headers that foxmw added from the user's own."""

from foxmw.urls import Origin


class Added(bytes):
    """A header value that a layer made for one attempt.

    Spiders reuse `response.request` and its headers, often without its meta, so the value carries the mark.
    Queues pickle it, which makes this class's path a stored format.
    """

    origin: str
    """Where it was sent."""


def added(value: bytes, origin: Origin) -> Added:
    marked = Added(value)
    marked.origin = origin.text
    return marked

"""foxmw's events as Scrapy signals. A receiver may take `event`, a `foxmw.Event`, and `spider`.

Each is named after its kind in `foxmw.events.KINDS`, with an underscore for a hyphen.
"""

attempt = object()
response = object()
error = object()
wait = object()
retry_after = object()
rate = object()
retry = object()
gave_up = object()
redirect = object()
block = object()
robots = object()
identity = object()
skip = object()
done = object()
failed = object()
lost = object()
degraded = object()

"""All that differs between the Scrapy versions that foxmw runs on. No other file tests a version."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import scrapy
from scrapy import Request

__all__ = ["BodyFileResponse", "DecompressionError"]

BEFORE_2_20 = scrapy.version_info < (2, 20)

if TYPE_CHECKING or not BEFORE_2_20:
    from scrapy.exceptions import DecompressionError
    from scrapy.http import BodyFileResponse
else:

    class DecompressionError(OSError):
        """An OSError, so that the default RETRY_EXCEPTIONS cover it."""

    class BodyFileResponse(scrapy.http.Response):
        """Only for `isinstance`: see `body_file`."""


SKIP_DUPEFILTER = "skip_dupefilter_once"
"""The meta key that lets a request pass the duplicate filter once."""

SETTING_DEFAULTS: dict[str, Any] = {
    "CONNECTION_KEEPALIVE_TIMEOUT": 240.0,
    "DOWNLOAD_DELAY_JITTER": 0.5,
    "REDIRECT_HTTP_CODES": [301, 302, 303, 307, 308],
}
"""The defaults of settings that older versions lack."""


def body_file(request: Request) -> str | Path | None:
    """Where the response's body is to be written. To an older Scrapy, the meta key is the project's own."""
    return None if BEFORE_2_20 else request.meta.get("body_file") or None


def has_parent(request: Request) -> bool:
    """Whether Scrapy recorded that another request led to this one."""
    return not BEFORE_2_20 and request.parent_id is not None


def exact_copy(request: Request) -> Request:
    """A copy for layers to change, which does not count as derived from the request."""
    return request.copy() if BEFORE_2_20 else request.replace(parent_id=request.parent_id)

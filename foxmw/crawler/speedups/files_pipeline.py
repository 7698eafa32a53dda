"""Works out a file's path once, where FilesPipeline does so three times, and tests for a new file with one call."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from scrapy import Request
from scrapy.pipelines.files import FilesPipeline, FSFilesStore

from foxmw.crawler.seams import wrap
from foxmw.crawler.speedups import overridden

TESTED = {
    "scrapy.pipelines.files:FilesPipeline.file_path": "48c3ff96",
    "scrapy.pipelines.files:FilesPipeline.media_to_download": "2fba66d8",
    "scrapy.pipelines.files:FilesPipeline._onsuccess": "84f229f6",
    "scrapy.pipelines.files:FSFilesStore": "b36b1531",
}
_KNOWN_PATHS = 1024


def apply(runtime: Any) -> None:
    for pipeline in runtime.crawler.engine.scraper.itemproc.middlewares:
        if not overridden(pipeline, FilesPipeline, "file_path", "media_to_download", "_onsuccess"):
            wrap(pipeline, "file_path", partial(_file_path, {}))
            wrap(pipeline, "media_to_download", partial(_if_stored, pipeline))


def _file_path(known: dict[str, str], stock: Callable[..., str], request: Request, *args: Any, **kwargs: Any) -> str:
    """Scrapy's own depends only on the URL."""
    if len(known) == _KNOWN_PATHS:
        known.clear()
    return known.get(request.url) or known.setdefault(request.url, stock(request, *args, **kwargs))


def _if_stored(pipeline: Any, stock: Callable[..., Any], request: Request, info: Any, *, item: Any = None) -> Any:
    store, path = pipeline.store, pipeline.file_path(request, info=info, item=item)
    is_new = type(store) is FSFilesStore and not os.access(f"{store.basedir}/{path}", os.F_OK)
    return None if is_new else stock(request, info, item=item)

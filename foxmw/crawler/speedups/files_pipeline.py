"""Works out a file's path once, where FilesPipeline does so three times, and reaches the disk with fewer calls."""

import asyncio
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from scrapy import Request
from scrapy.pipelines import media
from scrapy.pipelines.files import FilesPipeline, FSFilesStore
from scrapy.utils.defer import _process_pending_io

from foxmw.crawler.seams import wrap
from foxmw.crawler.speedups import overridden, share

TESTED = {
    "scrapy.pipelines.files:FilesPipeline.file_path": "48c3ff96",
    "scrapy.pipelines.files:FilesPipeline.media_to_download": "2fba66d8",
    "scrapy.pipelines.files:FilesPipeline._onsuccess": "84f229f6",
    "scrapy.pipelines.files:FSFilesStore": "b36b1531",
    "scrapy.utils.defer:_process_pending_io": "ec265c03",
}
_KNOWN_PATHS = 1024
# Before and after each file, Scrapy lets the event loop turn twice. Once is enough to keep it from stalling.
_yield_once = partial(asyncio.sleep, 0)


def apply(runtime: Any) -> None:
    for pipeline in runtime.crawler.engine.scraper.itemproc.middlewares:
        if not overridden(pipeline, FilesPipeline, "file_path", "media_to_download", "_onsuccess"):
            share(runtime, media, "_process_pending_io", _process_pending_io, _yield_once)
            wrap(pipeline, "file_path", partial(_file_path, {}))
            wrap(pipeline, "media_to_download", partial(_if_stored, pipeline))
            if type(pipeline.store) is FSFilesStore and not overridden(pipeline.store, FSFilesStore, "persist_file"):
                wrap(pipeline.store, "persist_file", partial(_write, pipeline.store))


def _file_path(known: dict[str, str], stock: Callable[..., str], request: Request, *args: Any, **kwargs: Any) -> str:
    """Scrapy's own depends only on the URL."""
    if len(known) == _KNOWN_PATHS:
        known.clear()
    return known.get(request.url) or known.setdefault(request.url, stock(request, *args, **kwargs))


def _if_stored(pipeline: Any, stock: Callable[..., Any], request: Request, info: Any, *, item: Any = None) -> Any:
    store, path = pipeline.store, pipeline.file_path(request, info=info, item=item)
    is_new = type(store) is FSFilesStore and not os.access(f"{store.basedir}/{path}", os.F_OK)
    return None if is_new else stock(request, info, item=item)


def _write(store: FSFilesStore, stock: Callable[..., None], path: Any, buf: Any, *args: Any, **kwargs: Any) -> None:
    """Scrapy builds two Paths for each file, which is slow."""
    try:
        with open(f"{store.basedir}/{path}", "wb") as file:  # noqa: PTH123
            file.write(buf.getvalue())
    except OSError:
        stock(path, buf, *args, **kwargs)  # It makes the folder, or has the error.

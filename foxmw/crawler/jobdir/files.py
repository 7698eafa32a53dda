"""Keeps a kill from leaving half a file of a media pipeline, which the next run would take for the whole."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from foxmw.crawler.seams import wrap
from foxmw.crawler.storage import is_disk_full


def write_files_atomically(pipelines: Iterable[object], give_up: Callable[[str], None]) -> None:
    for pipeline in pipelines:
        persist = getattr(store := getattr(pipeline, "store", None), "persist_file", None)
        # By name, since most crawls never import Scrapy's pipelines.
        if getattr(persist, "__qualname__", "") == "FSFilesStore.persist_file":
            wrap(store, "persist_file", partial(_persist, store, give_up))


def _persist(
    store: Any, give_up: Callable[[str], None], persist: Callable[..., None], path: object, *args: Any, **kwargs: Any
) -> None:
    folder, slash, _ = str(path).rpartition("/")
    part = f"{folder}{slash}.{os.getpid()}.part"
    try:
        persist(part, *args, **kwargs)
        store._get_filesystem_path(part).replace(store._get_filesystem_path(path))
    except OSError as error:
        if is_disk_full(error):
            # Scrapy would pass the item on without its file.
            give_up(f"Cannot store files: {error}")
        raise

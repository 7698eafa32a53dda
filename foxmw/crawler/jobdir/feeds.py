"""Lets each run of a job go on with the feed files of the earlier ones."""

import csv
import logging
import os
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import IO, Any

from scrapy import Spider
from scrapy.exporters import CsvItemExporter, JsonLinesItemExporter
from scrapy.extensions.feedexport import FeedExporter, FileFeedStorage

from foxmw.crawler.jobdir.database import JobDatabase
from foxmw.crawler.seams import wrap
from foxmw.state.files import failing_as_state_error

logger = logging.getLogger(__name__)

_PREFIX = "feed "
_CHUNK = 2**20


def has_rows(exporter: FeedExporter, options: dict[str, Any]) -> bool:
    """Whether a feed's file is whole after each item."""
    return (
        issubclass(exporter.exporters[options["format"]], JsonLinesItemExporter | CsvItemExporter)
        and "postprocessing" not in options
        and "\n".encode(options["encoding"] or "utf-8").endswith(b"\n")
    )


class JobFeeds:
    """The constructor blocks, since it cuts off the half row that a kill or a full disk may have left in a file."""

    def __init__(self, database: JobDatabase, exporter: FeedExporter) -> None:
        self._database, self._exporter = database, exporter
        self._files: dict[str, dict[str, Any]] = database.values(_PREFIX)
        """By path: its size when the last run opened it, whether it has rows, their quote, and whether it is stored."""
        self._opened: list[str] = []
        for name, file in self._files.items():
            if file["rows"] and not file["stored"] and (path := Path(name)).is_file():
                with failing_as_state_error("repair", path):
                    os.truncate(path, _end_of_rows(path, file["size"], file["quote"].encode()))
        wrap(exporter, "_get_storage", self._get_storage)

    def stored(self) -> None:
        """Notes that this run has closed its files."""
        for name in self._opened:
            self._database.set_value(_PREFIX + name, {**self._files[name], "stored": True})

    def _get_storage(self, get_storage: Callable[..., Any], uri: str, feed_options: dict[str, Any]) -> Any:
        storage = get_storage(uri, feed_options)
        if type(storage) is FileFeedStorage:
            wrap(storage, "open", partial(self._open, storage, feed_options))
        return storage

    def _open(self, storage: Any, options: dict[str, Any], open_file: Callable[..., IO[bytes]], spider: Spider) -> Any:
        rows, path = has_rows(self._exporter, options), Path(storage.path).absolute()
        if not rows and storage.write_mode == "xb":
            path = self._unused(path)
        earlier = self._files.get(str(path)) if path.is_file() else None
        if earlier and not (earlier["stored"] and storage.write_mode == "wb"):
            if not (rows or earlier["stored"]):
                # The pages of the items that it held are still in the job.
                os.truncate(path, earlier["size"])
            logger.info("The job goes on with its feed %s", path)
            storage.write_mode = "ab"
        elif earlier:
            logger.warning("The feed %s is overwritten, and with it the items of the job's earlier runs.", path)
        elif path.exists() and (storage.write_mode == "xb" or not path.is_file()):
            return open_file(spider)  # It is not the job's, or is a device.
        size = path.stat().st_size if path.exists() and storage.write_mode == "ab" else 0
        is_csv = rows and issubclass(self._exporter.exporters[options["format"]], CsvItemExporter)
        if is_csv:
            _set_header(options, path if earlier and size else None)
        quote = (options["item_export_kwargs"].get("quotechar") or '"') if is_csv else ""
        self._files[str(path)] = file = {"size": size, "rows": rows, "quote": quote, "stored": False}
        self._opened.append(str(path))
        self._database.set_value(_PREFIX + str(path), file)
        self._database.commit()
        storage.path = str(path)
        return open_file(spider)

    def _unused(self, path: Path) -> Path:
        """A file such as a JSON array cannot be continued, so after items.json the job writes items-2.json."""
        stem, dot, suffixes = path.name.partition(".")
        names = (path.with_name(f"{stem}-{n}{dot}{suffixes}") if n > 1 else path for n in count(1))
        found = next(name for name in names if not (name.exists() and self._files.get(str(name), {}).get("stored")))
        if found != path:
            logger.warning("An earlier run of the job wrote %s, so this run's items go to %s", path, found.name)
        return found


def _set_header(options: dict[str, Any], continued: Path | None) -> None:
    """A CSV file that is continued keeps its columns, and gets no second header. Batches share their `options`."""
    fields, arguments = options.setdefault("_foxmw_given", (options["fields"], options["item_export_kwargs"]))
    if continued and arguments.get("include_headers_line", True):
        dialect = {name: arguments[name] for name in ("dialect", "delimiter", "quotechar") if name in arguments}
        with continued.open(encoding=options["encoding"] or "utf-8", newline="") as file:
            fields = fields or next(csv.reader(file, **dialect))
        arguments = {**arguments, "include_headers_line": False}
    options.update(fields=fields, item_export_kwargs=arguments)


def _end_of_rows(path: Path, start: int, quote: bytes) -> int:
    """Where the last whole row ends. One ends at `start`, and a line break within quotes ends none."""
    with path.open("rb") as file:
        end, quotes = file.seek(0, os.SEEK_END), 0
        if quote:
            file.seek(start)
            quotes = sum(chunk.count(quote) for chunk in iter(partial(file.read, _CHUNK), b""))
        while end > start:
            begin = file.seek(max(start, end - _CHUNK))
            for line in reversed(file.read(end - begin).splitlines(keepends=True)):
                if line.endswith(b"\n") and quotes % 2 == 0:
                    return end
                end, quotes = end - len(line), quotes - (line.count(quote) if quote else 0)
        return end

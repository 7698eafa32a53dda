"""The cookie file: a line with its version, and then a line of JSON for each change. The last line for a cookie counts.

`_Record` has a line's fields. `jar` is the repr of the jar's key, text is Latin-1, port 0 means any, and times are Unix
seconds. A session cookie's `expires` is null. The file is compacted at the start and whenever it doubles.

Everything here blocks, and raises StateError with the file's name.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from math import inf
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from foxmw.errors import StateError
from foxmw.middleware.cookies.cookie import Cookie
from foxmw.state.files import failing_as_state_error, file_name, read_if_present, write_atomically

VERSION = 2
LOCK_TIMEOUT = 30
SLACK = 64 * 1024
"""The file is compacted once it is this many bytes over twice its size after the last compaction."""

_HEAD = b'{"version": %d}\n' % VERSION
_HeaderText = Annotated[str, Field(pattern=r"^[\t -:<-~\x80-\xff]*$")]


class SavedCookie(NamedTuple):
    jar: str
    cookie: Cookie

    @property
    def key(self) -> tuple[object, ...]:
        return self.jar, self.cookie.domain, self.cookie.key


class _Record(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    jar: str
    name: _HeaderText
    value: _HeaderText
    domain: str
    path: Annotated[str, Field(min_length=1)]
    host_only: bool
    secure: bool
    from_user: bool = Field(validation_alias=AliasChoices("from_user", "given"))  # The second is version 1's.
    port: int
    expires: float | None
    created: float


class _Version1(BaseModel, defer_build=True):
    version: Literal[1]
    cookies: list[_Record]


def default_path(state_dir: Path, spider: str) -> Path:
    return state_dir / "cookies" / file_name(spider, ".json")


class CookieFile:
    """Processes can share one, since each adds only its own changes, under a lock."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._largest = 0

    def read(self, now: float) -> list[SavedCookie]:
        """The cookies that have not expired. A missing file has none."""
        data = read_if_present(self.path)
        latest = {} if data is None else {entry.key: entry for entry in map(_entry, self._records(data))}
        return [entry for entry in latest.values() if entry.cookie.expires > now]

    def open(self, now: float) -> list[SavedCookie]:
        """Reads the file and compacts it, which also proves that it can be written."""
        with self._locked():
            return self._compact(now)

    def append(self, entries: Iterable[SavedCookie], now: float) -> None:
        """An entry that has expired deletes its cookie."""
        with self._locked():
            if not self._can_append():
                self._compact(now)
            with self.path.open("ab") as file:
                file.write(b"".join(map(_line, entries)))
                file.flush()
                os.fsync(file.fileno())

    def forget(self, entries: Iterable[SavedCookie], now: float) -> None:
        """Deletes cookies, and leaves no trace of their values."""
        self.append([SavedCookie(jar, replace(cookie, expires=0.0)) for jar, cookie in entries], now)
        self.open(now)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        from filelock import FileLock  # Slow to import, and most runs keep no cookies.

        with failing_as_state_error("write", self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self.path.with_name(f".{self.path.name}.lock"), LOCK_TIMEOUT):
                yield

    def _can_append(self) -> bool:
        """Not if the file is missing, too large, in another format, or ends in half a line."""
        if not self.path.exists():
            return False
        with self.path.open("rb") as file:
            return (
                file.read(len(_HEAD)) == _HEAD and file.seek(-1, os.SEEK_END) < self._largest and file.read() == b"\n"
            )

    def _compact(self, now: float) -> list[SavedCookie]:
        entries = self.read(now)
        data = _HEAD + b"".join(map(_line, entries))
        write_atomically(self.path, data)
        self._largest = 2 * len(data) + SLACK
        return entries

    def _records(self, data: bytes) -> list[_Record]:
        try:
            if data.startswith(_HEAD):
                # What follows the last line break is a write that was cut short.
                return [_Record.model_validate_json(line) for line in data.split(b"\n")[1:-1]]
            return _Version1.model_validate_json(data).cookies
        except ValidationError as error:
            raise StateError(f"The cookie file {self.path} {_problem(data, error)}") from None


def _entry(record: _Record) -> SavedCookie:
    values = record.model_dump(exclude={"jar", "expires"})
    return SavedCookie(record.jar, Cookie(**values, expires=inf if record.expires is None else record.expires))


def _line(entry: SavedCookie) -> bytes:
    jar, cookie = entry
    record: dict[str, object] = {"jar": jar} | {field.name: getattr(cookie, field.name) for field in fields(Cookie)}
    if cookie.expires == inf:
        record["expires"] = None
    return json.dumps(record).encode() + b"\n"


def _problem(data: bytes, error: ValidationError) -> str:
    """Says what is wrong without quoting the file, which holds secrets."""
    if (found := re.match(rb'{"version": (\d{1,9})', data)) and (version := int(found[1])) > VERSION:
        return f"has version {version}, and this foxmw reads version {VERSION}. Upgrade foxmw."
    first = error.errors()[0]
    place = ".".join(map(str, first["loc"])) or "the file"
    return f"is damaged ({place!a}: {first['msg']}). Repair it, or delete it to start without cookies."

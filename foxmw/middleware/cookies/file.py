"""The cookie file. Everything here blocks, and raises StateError with the file's name."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from math import inf
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from foxmw.errors import StateError
from foxmw.files import Stamp, failing_as_state_error, file_name, read_if_present, stamp_of, write_atomically
from foxmw.middleware.cookies.cookie import Cookie

VERSION = 1
LOCK_TIMEOUT = 30

Key = tuple[str, str, str, str, bool]
"""The jar's name, the domain, and the cookie's key there."""
_HeaderText = Annotated[str, Field(pattern=r"^[\t -:<-~\x80-\xff]*$")]


class Entry(NamedTuple):
    jar: str
    cookie: Cookie

    @property
    def key(self) -> Key:
        return self.jar, self.cookie.domain, *self.cookie.key


class _Record(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)

    jar: str
    name: _HeaderText
    value: _HeaderText
    domain: str
    path: Annotated[str, Field(min_length=1)]
    host_only: bool
    secure: bool
    given: bool
    port: int
    expires: float | None
    created: float


class _Content(BaseModel):
    version: Literal[1]
    cookies: list[_Record]


def default_path(state_dir: Path, spider: str) -> Path:
    return state_dir / "cookies" / file_name(spider, ".json")


class CookieFile:
    """Writes only changes into what the file holds then, under a lock, so that processes can share it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # Each cookie's expiry and JSON, so that a save encodes only what changed.
        self._lines: dict[Key, tuple[float, bytes]] = {}
        self._stamp: Stamp | None = None

    def read(self, now: float) -> list[Entry]:
        """The cookies that have not expired. A missing file has none."""
        if (data := read_if_present(self.path)) is None:
            return []
        try:
            records = _Content.model_validate_json(data).cookies
        except ValidationError as error:
            raise StateError(f"The cookie file {self.path} {_fault(error)}") from None
        return [entry for entry in map(_entry, records) if entry.cookie.expires > now]

    def open(self, now: float) -> list[Entry]:
        """Reads the file, and proves that it can be written."""
        with self._locked():
            entries = self._load(now)
            self._write(now)
        return entries

    def save(self, changes: dict[Key, Entry | None], now: float) -> None:
        """None deletes a cookie."""
        with self._locked():
            if self._stamp is None or self._stamp != stamp_of(self.path):
                self._load(now)
            for key, entry in changes.items():
                if entry:
                    self._lines[key] = _line(entry)
                else:
                    self._lines.pop(key, None)
            self._write(now)

    def forget(self, entries: Iterable[Entry], now: float) -> None:
        self.save({entry.key: None for entry in entries}, now)

    def saved_expiry(self, key: Key) -> float:
        """When the file's copy of a cookie expires. This one does not block."""
        return self._lines.get(key, (0.0,))[0]

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with failing_as_state_error("write", self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self.path.with_name(f".{self.path.name}.lock"), LOCK_TIMEOUT):
                yield

    def _load(self, now: float) -> list[Entry]:
        entries = self.read(now)
        self._lines = {entry.key: _line(entry) for entry in entries}
        return entries

    def _write(self, now: float) -> None:
        lines = b",\n".join([line for expires, line in self._lines.values() if expires > now])
        write_atomically(self.path, b'{"version": %d, "cookies": [\n%b\n]}\n' % (VERSION, lines))
        self._stamp = stamp_of(self.path)


def _entry(record: _Record) -> Entry:
    values = record.model_dump(exclude={"jar", "expires"})
    return Entry(record.jar, Cookie(**values, expires=inf if record.expires is None else record.expires))


def _line(entry: Entry) -> tuple[float, bytes]:
    jar, cookie = entry
    record: dict[str, object] = {"jar": jar} | {field.name: getattr(cookie, field.name) for field in fields(Cookie)}
    if cookie.expires == inf:
        record["expires"] = None
    return cookie.expires, json.dumps(record).encode()


def _fault(error: ValidationError) -> str:
    """Says what is wrong without quoting the file, which holds secrets."""
    first = error.errors()[0]
    if first["loc"] == ("version",) and isinstance(first["input"], int) and first["input"] > VERSION:
        return f"has version {first['input']}, and this foxmw reads version {VERSION}. Upgrade foxmw."
    place = ".".join(map(str, first["loc"])) or "the file"
    return f"is damaged ({place!a}: {first['msg']}). Repair it, or delete it to start without cookies."

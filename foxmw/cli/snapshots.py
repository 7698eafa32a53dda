"""The text that `watch` last saw on each page."""

import json
from pathlib import Path

from xxhash import xxh3_128_hexdigest

from foxmw.errors import StateError
from foxmw.state.files import read_if_present, write_atomically
from foxmw.urls import canonical, redact

VERSION = 1


class Snapshot:
    """A file for each page, so that any number of watchers can share a `state_dir`."""

    def __init__(self, state_dir: Path, url: str) -> None:
        self._url = redact(url)
        name = xxh3_128_hexdigest(canonical(url).encode(errors="backslashreplace"))
        self.path = state_dir / "watch" / f"{name}.json"

    def read(self) -> str | None:
        """None for a page that has not been seen."""
        if (data := read_if_present(self.path)) is None:
            return None
        try:
            content = json.loads(data)
        except (ValueError, RecursionError):
            content = None
        match content:
            case {"version": int(version)} if version > VERSION:
                raise StateError(f"{self.path} has version {version}, and this foxmw reads version {VERSION}")
            case {"version": 1, "text": str(text)}:
                return text
        raise StateError(f"{self.path} is damaged. Delete it to start again with {self._url}")

    def write(self, text: str) -> None:
        write_atomically(self.path, json.dumps({"version": VERSION, "url": self._url, "text": text}).encode())

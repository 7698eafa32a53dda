"""The text that `watch` last saw on each page."""

from dataclasses import dataclass
from pathlib import Path

from xxhash import xxh3_128_hexdigest

from foxmw.state.json_file import read_json, write_json
from foxmw.urls import canonical, redact

VERSION = 1


@dataclass
class _Saved:
    text: str
    url: str = ""


class Snapshot:
    """A file for each page, so that any number of watchers can share a `state_dir`."""

    def __init__(self, state_dir: Path, url: str) -> None:
        self._url = redact(url)
        name = xxh3_128_hexdigest(canonical(url).encode(errors="backslashreplace"))
        self.path = state_dir / "watch" / f"{name}.json"

    def read(self) -> str | None:
        """None for a page that has not been seen."""
        saved = read_json(self.path, VERSION, _Saved, f"Delete it to start again with {self._url}")
        return saved.text if saved else None

    def write(self, text: str) -> None:
        write_json(self.path, VERSION, _Saved(text, self._url))

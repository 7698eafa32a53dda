"""Files that hold state."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote, unquote

from xxhash import xxh3_64_hexdigest

from foxmw.errors import StateError

_LONGEST_NAME = 150

Stamp = tuple[int, int, int]


def read_if_present(path: Path) -> bytes | None:
    with failing_as_state_error("read", path):
        return path.read_bytes() if path.exists() else None


def stamp_of(path: Path) -> Stamp | None:
    """Changes when the file is written or replaced. None if it is not there."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def write_atomically(path: Path, data: bytes) -> None:
    """Replaces a file with one that only its owner can read. A crash leaves the old content or the new."""
    with failing_as_state_error("write", path):
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        descriptor, name = tempfile.mkstemp(prefix=f".{target.name}.", suffix=".tmp", dir=target.parent)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(descriptor)
            Path(name).replace(target)
        finally:
            Path(name).unlink(missing_ok=True)


@contextmanager
def failing_as_state_error(verb: str, path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StateError(f"Cannot {verb} {path}: {error.strerror or error}") from error


def file_name(text: str, suffix: str) -> str:
    """A file name of its own for any text, such as a spider's name."""
    name = quote(text, safe="")
    if len(name) > _LONGEST_NAME:
        name = f"{name[:_LONGEST_NAME]}-{xxh3_64_hexdigest(name.encode())}"
    return name + suffix


def names_beside(path: Path) -> set[str]:
    """The texts that `file_name` was given for the files of this kind in this folder."""
    return {unquote(file.stem) for file in path.parent.glob(f"*{path.suffix}")}

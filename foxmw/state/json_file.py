"""A small JSON file with a `version`, whose other fields are those of a dataclass."""

import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from foxmw.errors import StateError
from foxmw.state.files import read_if_present, write_atomically

T = TypeVar("T")


def read_json(path: Path, version: int, shape: type[T], if_damaged: str) -> T | None:
    """None if there is no file. Raises StateError, which never quotes the file."""
    if (data := read_if_present(path)) is None:
        return None
    try:
        content = json.loads(data)
        if (found := content["version"]) > version:
            raise StateError(f"{path} has version {found}, from a newer foxmw. Upgrade foxmw.")
        return TypeAdapter(shape).validate_python(content)
    except (ValueError, LookupError, TypeError, RecursionError):
        raise StateError(f"{path} is damaged. {if_damaged}") from None


def write_json(path: Path, version: int, content: Any) -> None:
    write_atomically(path, json.dumps({"version": version, **vars(content)}).encode())

"""Keeps keys and passwords out of names, caches, queues and callbacks."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from pydantic import SecretStr

from foxmw.job import Job


def revealed(value: Any) -> Any:
    """A copy with each SecretStr as its text."""
    if isinstance(value, dict):
        return {name: revealed(item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return [*map(revealed, value)]
    return value.get_secret_value() if isinstance(value, SecretStr) else value


def name_for(*secrets: object) -> str:
    """A name for secrets that does not show them. Limits and tokens are stored under it."""
    return sha256(repr(secrets).encode()).hexdigest()[:12]


def set_for_download(job: Job, values: dict[Any, Any], changes: Mapping[Any, Any]) -> None:
    """Changes a request's headers or meta for the download alone."""
    before = {key: dict.get(values, key) for key in changes if key in values}

    def undo() -> None:
        for key in changes:
            values.pop(key, None)
        values.update(before)

    job.after_send += (undo,)
    values.update(changes)


def put_headers(headers: Mapping[Any, Any], job: Job) -> None:
    """Adds headers for the download alone. Those that the request already has win."""
    own = job.request.headers
    set_for_download(job, own, {name: values for name, values in headers.items() if not own.get(name)})

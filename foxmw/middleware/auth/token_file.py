"""Keeps the newest refresh token, since a server that rotates them accepts each only once."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from foxmw.errors import StateError
from foxmw.state.files import failing_as_state_error
from foxmw.state.json_file import read_json, write_json

logger = logging.getLogger(__name__)

VERSION = 1
_IF_DAMAGED = "Delete it, and put a new refresh_token in the config."


@dataclass
class _Saved:
    refresh_token: str


class TokenFile:
    def __init__(self, path: Path, first: str) -> None:
        """`first` is the token of the config, which holds until the file has another."""
        self._path, self._token = path, first
        self._unsaved = False

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[str]:
        """Gives the token, and keeps other processes from spending it too. Raises StateError before it is spent."""
        from filelock import AsyncFileLock  # Slow to import.

        lock = AsyncFileLock(self._path.with_suffix(".lock"), mode=0o600)
        with failing_as_state_error("write", self._path):
            await asyncio.to_thread(partial(self._path.parent.mkdir, 0o700, parents=True, exist_ok=True))
            await lock.acquire()
        try:
            saved = (
                None if self._unsaved else await asyncio.to_thread(read_json, self._path, VERSION, _Saved, _IF_DAMAGED)
            )
            self._token = saved.refresh_token if saved else self._token
            yield self._token
        finally:
            await lock.release()

    async def save(self, token: str) -> None:
        self._token, self._unsaved = token, True
        try:
            await asyncio.to_thread(write_json, self._path, VERSION, _Saved(token))
            self._unsaved = False
        except StateError as error:
            logger.error("%s. This run goes on, but the next will need a new refresh_token.", error)

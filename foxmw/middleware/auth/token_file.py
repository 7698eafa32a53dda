"""Keeps the newest refresh token, since a server that rotates them accepts each only once."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from foxmw.errors import StateError
from foxmw.state.files import failing_as_state_error, read_if_present, write_atomically

logger = logging.getLogger(__name__)

VERSION = 1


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
            if not self._unsaved:
                self._token = await asyncio.to_thread(self._read)
            yield self._token
        finally:
            await lock.release()

    async def save(self, token: str) -> None:
        self._token, self._unsaved = token, True
        content = json.dumps({"version": VERSION, "refresh_token": token}).encode()
        try:
            await asyncio.to_thread(write_atomically, self._path, content)
            self._unsaved = False
        except StateError as error:
            logger.error("%s. This run goes on, but the next will need a new refresh_token.", error)

    def _read(self) -> str:
        if (content := read_if_present(self._path)) is None:
            return self._token
        try:
            stored = json.loads(content)
            if stored["version"] != VERSION:
                raise StateError(f"{self._path} is from a newer foxmw. Upgrade foxmw.")
            if isinstance(token := stored["refresh_token"], str):
                return token
        except (ValueError, LookupError, TypeError):
            pass
        raise StateError(f"{self._path} is damaged. Delete it, and put a new refresh_token in the config.")

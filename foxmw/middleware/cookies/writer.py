"""Gathers changed cookies, and writes them to a file off the event loop."""

import asyncio
import logging

from foxmw.clock import Clock
from foxmw.errors import StateError
from foxmw.middleware.cookies.cookie import Cookie
from foxmw.middleware.cookies.file import CookieFile, SavedCookie
from foxmw.state.autosave import Autosave

logger = logging.getLogger(__name__)

PAUSE = 0.5
"""Seconds between two writes."""


class CookieWriter:
    def __init__(self, file: CookieFile, clock: Clock) -> None:
        self._file, self._clock, self._autosave = file, clock, Autosave(self._write, PAUSE)
        self._pending: dict[object, SavedCookie] = {}
        self._error: StateError | None = None

    def add(self, jar: str, cookie: Cookie) -> None:
        entry = SavedCookie(jar, cookie)
        self._pending[entry.key] = entry
        self._autosave.changed()

    async def close(self) -> None:
        """Writes what is left, and raises if it cannot."""
        await self._autosave.close()
        if self._error:
            raise self._error

    async def _write(self) -> None:
        changes, self._pending = self._pending, {}
        try:
            await asyncio.to_thread(self._file.append, changes.values(), self._clock.wall())
            self._error = None
        except StateError as error:
            if not self._error:
                logger.error("%s. The cookies stay in memory, and saving is tried again.", error)
            self._pending, self._error = changes | self._pending, error
            self._autosave.changed()

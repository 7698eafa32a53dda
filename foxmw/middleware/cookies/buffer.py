"""Gathers changed cookies, and writes them to a file off the event loop."""

import asyncio
import logging
from contextlib import suppress

from foxmw.clock import Clock
from foxmw.errors import StateError
from foxmw.middleware.cookies.cookie import Cookie
from foxmw.middleware.cookies.file import CookieFile, Entry

logger = logging.getLogger(__name__)

DELAY = 0.5
"""Seconds for which changes are gathered."""


class WriteBuffer:
    def __init__(self, file: CookieFile, clock: Clock) -> None:
        self._file, self._clock = file, clock
        self._pending: dict[object, Entry] = {}
        self._failing = False
        self._task: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()

    def add(self, jar: str, cookie: Cookie) -> None:
        entry = Entry(jar, cookie)
        self._pending[entry.key] = entry
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._write_until_empty())

    async def close(self) -> None:
        """Writes what is left, and raises if it cannot."""
        self._closing.set()
        if self._task:
            await self._task
        if self._pending:
            await self._write()

    async def _write_until_empty(self) -> None:
        while self._pending and not self._closing.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), DELAY)
            try:
                await self._write()
            except StateError as error:
                if not self._failing:
                    logger.error("%s. The cookies stay in memory, and saving is tried again.", error)
                self._failing = True

    async def _write(self) -> None:
        changes, self._pending = self._pending, {}
        try:
            await asyncio.to_thread(self._file.append, changes.values(), self._clock.wall())
        except StateError:
            self._pending = changes | self._pending
            raise
        self._failing = False

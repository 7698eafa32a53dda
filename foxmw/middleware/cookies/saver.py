"""Carries a jar's changes to a file, off the event loop."""

import asyncio
import logging
from contextlib import suppress

from foxmw.clock import Clock
from foxmw.errors import StateError
from foxmw.middleware.cookies.file import CookieFile, Entry, Key
from foxmw.middleware.cookies.jar import Change

logger = logging.getLogger(__name__)

DELAY = 0.5
"""Seconds for which changes are gathered."""
FRESH_ENOUGH = 0.9
"""A renewal can wait while the file's copy has this share of the cookie's life left."""


class Saver:
    def __init__(self, file: CookieFile, clock: Clock) -> None:
        self._file, self._clock = file, clock
        self._pending: dict[Key, Entry | None] = {}
        self._due = self._failing = False
        self._task: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()

    def note(self, jar: str, changes: list[Change], now: float) -> None:
        for cookie, kept, renewal in changes:
            entry = Entry(jar, cookie)
            key = entry.key
            self._pending[key] = entry if kept else None
            if not renewal or self._file.saved_expiry(key) - now < FRESH_ENOUGH * (cookie.expires - now):
                self._due = True
        if self._due and (self._task is None or self._task.done()):
            self._task = asyncio.create_task(self._save_while_due())

    async def close(self) -> None:
        """Saves what is left, and raises if it cannot."""
        self._closing.set()
        if self._task:
            await self._task
        if self._pending:
            await self._save()

    async def _save_while_due(self) -> None:
        while self._due and not self._closing.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), DELAY)
            try:
                await self._save()
            except StateError as error:
                if not self._failing:
                    logger.error("%s. The cookies stay in memory, and saving is tried again.", error)
                self._failing = True

    async def _save(self) -> None:
        changes, self._pending, self._due = self._pending, {}, False
        try:
            await asyncio.to_thread(self._file.save, changes, self._clock.wall())
        except StateError:
            self._pending, self._due = changes | self._pending, True
            raise
        self._failing = False

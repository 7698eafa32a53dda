"""Saves state in the background as it changes."""

import asyncio
from collections.abc import Awaitable, Callable

from foxmw.tasks import is_set_within


class Autosave:
    """Calls `save` right after a change. Changes in the next `pause` seconds are then saved together."""

    def __init__(self, save: Callable[[], Awaitable[object]], pause: float) -> None:
        self._save, self._pause = save, pause
        self._has_changed, self._closing = False, asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def changed(self) -> None:
        self._has_changed = True
        if not self._closing.is_set() and (self._task is None or self._task.done()):
            self._task = asyncio.get_event_loop().create_task(self._run())

    async def close(self) -> None:
        """Saves what is left."""
        self._closing.set()
        if self._task:
            await self._task
        if self._has_changed:
            await self._save()

    async def _run(self) -> None:
        while self._has_changed and not self._closing.is_set():
            self._has_changed = False
            await self._save()
            await is_set_within(self._closing, self._pause)

"""Work that runs beside its caller."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


class Tasks(set[asyncio.Task[Any]]):
    """Holds each task until it ends, since the event loop holds it only weakly."""

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self.add(task)
        task.add_done_callback(self.discard)
        return task

    async def cancel(self) -> None:
        """Cancels the tasks, and waits for them to end."""
        for task in self:
            task.cancel()
        await asyncio.gather(*self, return_exceptions=True)


async def is_set_within(event: asyncio.Event, seconds: float) -> bool:
    """A sleep that the event cuts short."""
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    return event.is_set()

"""Notices edits of the config file."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path

from foxmw.config.schema import Config
from foxmw.errors import ConfigError
from foxmw.files import Stamp, stamp_of

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.4
Load = Callable[[], Config]
Apply = Callable[[Config], Awaitable[None]]


def watch(file: Path, load: Load, apply: Apply) -> Coroutine[None, None, None]:
    """Applies each good edit made after this call, however late it starts to run, until it is cancelled."""
    return _follow(file, stamp_of(file), load, apply)


async def _follow(file: Path, applied: Stamp | None, load: Load, apply: Apply) -> None:
    previous = applied
    while True:
        await asyncio.sleep(POLL_SECONDS)
        stamp = await asyncio.to_thread(stamp_of, file)
        # Waiting for two equal polls keeps a half-written file from lifting the limits.
        if stamp == previous != applied:
            applied = stamp
            try:
                config = await asyncio.to_thread(load)
            except ConfigError as error:
                logger.warning("The edit was not applied, and the old config stays. %s", error)
            else:
                await apply(config)
                logger.info("Applied the edit of %s", file)
        previous = stamp

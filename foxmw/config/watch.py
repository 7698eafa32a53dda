"""Notices edits of the config file."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path

from foxmw.config.schema import Config
from foxmw.errors import ConfigError

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.4


async def watch(file: Path, load: Callable[[], Config], apply: Callable[[Config], Awaitable[None]]) -> None:
    """Applies each good edit, until it is cancelled."""
    applied = previous = await asyncio.to_thread(_stamp, file)
    while True:
        await asyncio.sleep(POLL_SECONDS)
        stamp = await asyncio.to_thread(_stamp, file)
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


def _stamp(file: Path) -> tuple[int, ...] | None:
    try:
        stat = file.stat()
    except OSError:
        return None
    return stat.st_mtime_ns, stat.st_size, stat.st_ino

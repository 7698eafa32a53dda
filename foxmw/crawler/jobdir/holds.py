"""Keeps hosts' holds in JOBDIR, so that a resumed job does not go before a Retry-After has ended."""

import asyncio
import json
import logging
from pathlib import Path

from foxmw.driver import Driver
from foxmw.errors import StateError
from foxmw.events import Event
from foxmw.limits import Lane
from foxmw.pacing.identities import hostname_of
from foxmw.pacing.long_waits import HOLD_CAP
from foxmw.state.files import write_atomically

logger = logging.getLogger(__name__)

VERSION = 1
PAUSE = 0.1
"""Seconds between two writes of the file."""


class SavedHolds:
    """Building one blocks, and restores the holds. A new one is saved at once, since a kill may come at any time."""

    def __init__(self, path: Path, driver: Driver) -> None:
        self._path, self._driver = path, driver
        self._is_saved = True
        self._writer: asyncio.Task[None] | None = None
        _restore(path, driver)
        driver.events.on("retry-after", self._held)

    async def close(self) -> None:
        if self._writer:
            await self._writer

    def _held(self, event: Event) -> None:
        self._is_saved = False
        if self._writer is None or self._writer.done():
            self._writer = asyncio.get_event_loop().create_task(self._write())

    async def _write(self) -> None:
        while not self._is_saved:
            self._is_saved = True
            try:
                await asyncio.to_thread(write_atomically, self._path, _dump(self._driver))
            except StateError as error:
                logger.error("%s", error)
            await asyncio.sleep(PAUSE)


def _restore(path: Path, driver: Driver) -> None:
    if not path.exists():
        return
    try:
        saved = json.loads(path.read_bytes())
        if saved["version"] != VERSION:
            raise ValueError(f"version {saved['version']}")
        # The clock may have stepped back, and a hold must not grow by that.
        wall = max(driver.context.clock.wall(), saved.get("saved_at", 0))
        causes = saved.get("set_by", {})
        holds = {name: (until - wall, causes.get(name, HOLD_CAP)) for name, until in saved["holds"].items()}
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise StateError(f"{path} is damaged, or was written by a newer foxmw ({error})") from error
    for name, (seconds, set_by) in holds.items():
        host = driver.hosts[name]
        longest = driver.gate.limits(Lane(hostname_of(host)), host, ()).max_hold if set_by == HOLD_CAP else seconds
        host.held_until, host.held_by = driver.context.clock.now() + min(seconds, longest), set_by


def _dump(driver: Driver) -> bytes:
    now, wall = driver.context.clock.now(), driver.context.clock.wall()
    held = [host for host in driver.hosts.entries.values() if host.held_until > now]
    holds = {host.name: wall + host.held_until - now for host in held}
    saved = {"version": VERSION, "saved_at": wall, "holds": holds, "set_by": {host.name: host.held_by for host in held}}
    return json.dumps(saved).encode()

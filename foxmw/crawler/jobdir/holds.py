"""Keeps hosts' holds in JOBDIR, so that a resumed job does not go before a Retry-After has ended."""

import asyncio
import logging
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from foxmw.driver import Driver
from foxmw.errors import StateError
from foxmw.limits import Lane
from foxmw.pacing.identities import hostname_of
from foxmw.pacing.long_waits import HOLD_CAP
from foxmw.state.autosave import Autosave
from foxmw.state.json_file import read_json, write_json

logger = logging.getLogger(__name__)

VERSION = 1
PAUSE = 0.1
"""Seconds between two writes of the file."""


@dataclass
class _Saved:
    """Times are seconds since 1970."""

    holds: dict[str, float]
    """When each host's hold ends."""
    set_by: dict[str, str] = field(default_factory=dict)
    saved_at: float = 0.0


def keep_holds(path: Path, driver: Driver) -> Autosave:
    """Restores the holds, which blocks. A new one is saved at once, since a kill may come at any time."""
    if saved := read_json(path, VERSION, _Saved, "Delete it to resume without its holds."):
        _restore(saved, driver)
    autosave = Autosave(partial(_save, path, driver), PAUSE)
    driver.events.on("retry-after", lambda event: autosave.changed())
    return autosave


def _restore(saved: _Saved, driver: Driver) -> None:
    # The clock may have stepped back, and a hold must not grow by that.
    wall = max(driver.context.clock.wall(), saved.saved_at)
    for name, until in saved.holds.items():
        host, seconds, set_by = driver.hosts[name], until - wall, saved.set_by.get(name, HOLD_CAP)
        longest = driver.gate.limits(Lane(hostname_of(host)), host, ()).max_hold if set_by == HOLD_CAP else seconds
        host.held_until, host.held_by = driver.context.clock.now() + min(seconds, longest), set_by


async def _save(path: Path, driver: Driver) -> None:
    now, wall = driver.context.clock.now(), driver.context.clock.wall()
    held = [host for host in driver.hosts.entries.values() if host.held_until > now]
    ends = {host.name: wall + host.held_until - now for host in held}
    saved = _Saved(ends, {host.name: host.held_by for host in held}, wall)
    try:
        await asyncio.to_thread(write_json, path, VERSION, saved)
    except StateError as error:
        logger.error("%s", error)

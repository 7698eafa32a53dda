"""Applies edits of the config file to a running crawl or client."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from foxmw.config.entries import Entry, leaves
from foxmw.config.problems import Key, abridged, dotted
from foxmw.config.schema import Config
from foxmw.errors import ConfigError
from foxmw.state.files import stamp_of

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.4
# A file that is caught half written looks like one whose limits were removed, so such an edit waits this long.
STILL_SECONDS = 10.0
_NAMED_CHANGES = 20


async def watch(config: Config, load: Callable[[], Config], apply: Callable[[Config], Awaitable[None]]) -> None:
    """Applies each good edit made since `config` was loaded, until it is cancelled."""
    file, seen = config.file, config.loaded.stamp
    assert file

    async def stays_still(seconds: float) -> bool:
        for _ in range(round(seconds / POLL_SECONDS)):
            await asyncio.sleep(POLL_SECONDS)
            if await asyncio.to_thread(stamp_of, file) != seen:
                return False
        return True

    while True:
        if await stays_still(POLL_SECONDS):
            continue
        seen = await asyncio.to_thread(stamp_of, file)
        if not await stays_still(POLL_SECONDS):
            continue
        try:
            edited = await asyncio.to_thread(load)
            changes, removes = await asyncio.to_thread(_compare, config, edited)
            if removes:
                logger.info("The edit of %s removes something. It applies if it stands for %g s.", file, STILL_SECONDS)
                if not await stays_still(STILL_SECONDS):
                    continue
            await apply(edited)
        except Exception as error:  # A user's layer can raise anything, and later edits must still apply.
            unexpected = not isinstance(error, ConfigError)
            logger.warning("The edit was not applied, and the old config stays. %s", error, exc_info=unexpected)
        else:
            config = edited
            logger.info("Applied the edit of %s: %s", file, abridged(changes, _NAMED_CHANGES) or "no change")


def _compare(old: Config, new: Config) -> tuple[list[str], bool]:
    """Each change in words, and whether any takes away a key, a value or an item of a list."""
    before, after = dict(leaves(old.loaded.file_tree)), dict(leaves(new.loaded.file_tree))
    changes, removes = [], False
    for key in before | after:
        was, now = before.get(key), after.get(key)
        if now is None:
            assert was
            changes.append(f"{dotted(key)} is removed")
            removes |= not any((*key[:-1], other) in after for other in was.exclusive)
        elif was is None or was.value != now.value:
            changes.append(_change(key, now))
            removes |= now.value is False and key[-1] == "enabled"
            removes |= was is not None and _size(now.value) < _size(was.value)
    return changes, removes


def _change(key: Key, now: Entry) -> str:
    """Text is left out, since it may be a secret."""
    return f"{dotted(key)} is {now.value if isinstance(now.value, int | float | None) else 'changed'}"


def _size(value: object) -> int:
    return len(value) if isinstance(value, tuple | frozenset) else bool(value)

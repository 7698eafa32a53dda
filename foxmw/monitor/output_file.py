"""A file that a run writes as it closes."""

import asyncio
import logging
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from foxmw.context import Context
from foxmw.errors import ConfigError, StateError
from foxmw.state.files import failing_as_state_error, file_name, write_atomically

logger = logging.getLogger(__name__)


class OutputFile:
    """The constructor checks that the file can be written, since the end of a crawl is too late to say so."""

    def __init__(self, option: str, template: Path, context: Context) -> None:
        # As in the URI of a feed.
        time = datetime.fromtimestamp(context.clock.wall(), UTC).isoformat(timespec="seconds").replace(":", "-")
        path = Path(str(template).replace("%(time)s", time).replace("%(name)s", file_name(context.name, "")))
        self._option, self._path = option, path
        if "%(" in str(path):
            raise ConfigError(f"monitor.{option}: only %(name)s and %(time)s can be filled in, not {template.name}")
        with failing_as_state_error(f"write monitor.{option} to", path):
            if path.is_dir():
                raise ConfigError(f"monitor.{option}: {path} is a folder; name a file")
            path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path.parent).close()

    async def write(self, text: str) -> None:
        try:
            await asyncio.to_thread(write_atomically, self._path, text.encode())
        except StateError as error:
            # Not raised, so that the crawl still saves its state.
            logger.error("monitor.%s: %s", self._option, error)
        else:
            logger.info("The %s is in %s", self._option, self._path)

"""Scrapy writes `spider.state` in place, so a kill or a full disk at the close can leave a part of it."""

import logging
import pickle
from pathlib import Path

from foxmw.state.files import read_if_present, write_atomically

logger = logging.getLogger(__name__)


def protect_spider_state(folder: Path) -> None:
    """Keeps a copy in foxmw's folder of the job, and goes back to it if the file is not whole."""
    path, copy = folder.with_name("spider.state"), folder / "spider.state"
    if (state := read_if_present(path)) is None:
        return
    if state.endswith(pickle.STOP):
        write_atomically(copy, state)
    else:
        logger.warning("%s was cut short, so spider.state is as it was before the last run.", path)
        write_atomically(path, read_if_present(copy) or pickle.dumps({}))

"""Feed settings that would lose items of an incremental crawl."""

import logging
import re

from scrapy.settings import BaseSettings

from foxmw.urls import redact

logger = logging.getLogger(__name__)

_CANNOT_APPEND = ("s3:", "gs:", "ftp:", "ftps:")
_NEW_EACH_RUN = re.compile(r"%\((batch_)?time\)|^stdout:")
_LOSSES = {
    "overwrite": "is overwritten by each run, so it will hold only the new items",
    "create": 'has the mode "create", so a later crawl that finds it stores no items and marks no page',
}


def check_feeds(settings: BaseSettings, checkpoint: float | None) -> float | None:
    """Warns of such settings. Returns the checkpoint, or None if it could mark pages whose items a feed refuses."""
    feeds = {str(uri): options for uri, options in settings.getdict("FEEDS").items()}
    if settings["FEED_URI"]:
        feeds.setdefault(str(settings["FEED_URI"]), {})
    for uri, options in feeds.items():
        default = settings["FEED_MODE"] or ("overwrite" if uri.startswith(_CANNOT_APPEND) else "append")
        mode = options.get("mode") or {True: "overwrite", False: "append"}.get(options.get("overwrite"), default)
        if mode in _LOSSES and not _NEW_EACH_RUN.search(uri):
            advice = "Put %(time)s in its name, or append to it with -o and -s FEED_MODE=append."
            logger.warning("deltafetch: the feed %s %s. %s", redact(uri), _LOSSES[mode], advice)
            checkpoint = None if mode == "create" else checkpoint
    if feeds and checkpoint:
        logger.warning(
            "deltafetch.checkpoint makes marks final before the feeds are stored, so a crash can leave items "
            "out of the feeds for good."
        )
    return checkpoint

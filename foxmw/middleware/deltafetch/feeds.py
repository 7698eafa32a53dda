"""Feed settings that would lose the items of skipped pages."""

import logging

from scrapy.settings import BaseSettings

from foxmw.urls import redact

logger = logging.getLogger(__name__)

_CANNOT_APPEND = ("s3:", "gs:", "ftp:", "ftps:")


def warn_of_feeds(settings: BaseSettings, checkpoint: float | None) -> None:
    feeds = {str(uri): options for uri, options in settings.getdict("FEEDS").items()}
    if settings["FEED_URI"]:
        feeds.setdefault(str(settings["FEED_URI"]), {})
    for uri, options in feeds.items():
        mode = options.get("mode", settings["FEED_MODE"])
        by_default = mode is None and uri.startswith(_CANNOT_APPEND)
        is_new_each_run = "%(time)" in uri or "%(batch_time)" in uri
        if options.get("overwrite", mode == "overwrite" or by_default) and not is_new_each_run:
            logger.warning(
                "The feed %s is overwritten by each run, but deltafetch skips what earlier runs scraped, so "
                "it will hold only the new items. Append to it (-o, not -O), or put %%(time)s in its name.",
                redact(uri),
            )
    if feeds and checkpoint:
        logger.warning(
            "deltafetch.checkpoint makes marks final before the feeds are stored, so a crash can leave items "
            "out of the feeds for good."
        )

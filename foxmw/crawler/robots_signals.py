"""What Scrapy's robots.txt middleware does for the rest of a crawl, done in its place."""

import logging

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider
from scrapy.http import Response
from scrapy.robotstxt import RobotParser

from foxmw.context import Context
from foxmw.crawler.seams import has_receivers
from foxmw.errors import RobotsDisallowed

logger = logging.getLogger(__name__)


class RobotsSignals:
    def __init__(self, crawler: Crawler, context: Context) -> None:
        self._crawler = crawler
        context.on_robots = self._announce
        crawler.signals.connect(self._close_if_all_was_forbidden, signals.spider_idle)

    async def _announce(self, rules: RobotParser, request: Request, response: Response) -> None:
        if has_receivers(self._crawler, signals.robots_parsed):
            await self._crawler.signals.send_catch_log_async(
                signals.robots_parsed, robotparser=rules, request=request, response=response
            )

    def _close_if_all_was_forbidden(self) -> None:
        stats = self._crawler.stats
        if stats.get_value(f"foxmw/failed/{RobotsDisallowed.kind}") and not stats.get_value("foxmw/done"):
            logger.warning("No start request could be crawled, and robots.txt forbade at least one.")
            raise CloseSpider("robotstxt_denied")

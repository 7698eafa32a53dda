"""The options of RobotsTxt."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field
from scrapy.settings import BaseSettings

from foxmw.config.options import OptInOptions, Stock
from foxmw.config.values import Duration, written_duration
from foxmw.context import Context

CRAWL_MAX_DELAY, CLIENT_MAX_DELAY = 300.0, 60.0


class RobotsOptions(OptInOptions):
    user_agent: str | None = Field(None, description="The name to match, if not the request's User-Agent.")
    crawl_delay: Literal["obey", "clamp", "ignore"] = Field(
        "obey", description="Whether to `obey`, `clamp` or `ignore` Crawl-delay."
    )
    max_crawl_delay: Duration | None = Field(
        None, description="`obey` refuses a longer delay, and `clamp` shortens it. By default 5m, or 1m in a Client."
    )
    timeout: Annotated[Duration, Field(gt=0)] = Field(30.0, description="The longest time for one robots.txt download.")
    unreachable_wait: Duration = Field(60.0, description="How long a failing robots.txt is asked for again.")
    on_unreachable: Literal["refuse", "allow"] = Field(
        "refuse", description="After that, `refuse` or `allow` the pages."
    )
    ttl: Duration = Field(86400.0, description="How long the rules are used before they are fetched again.")

    settings = {"ROBOTSTXT_OBEY": "enabled", "ROBOTSTXT_USER_AGENT": "user_agent"}
    replaces = Stock("scrapy.downloadermiddlewares.robotstxt.RobotsTxtMiddleware", overridden_by=("ROBOTSTXT_PARSER",))

    def differences(self, settings: BaseSettings) -> Iterator[str]:
        if self.crawl_delay != "ignore":
            yield "Crawl-delay is kept"
        if self.unreachable_wait or self.on_unreachable == "refuse":
            end = "are refused" if self.on_unreachable == "refuse" else "go"
            yield f"while the file is failing, pages wait for {written_duration(self.unreachable_wait)}, and then {end}"

    def delay_to_keep(self, asked: float, context: Context) -> float | None:
        """None if the site asks for too much."""
        if self.crawl_delay == "ignore":
            return 0.0
        longest = self.max_crawl_delay
        if longest is None:
            longest = CRAWL_MAX_DELAY if context.in_crawl else CLIENT_MAX_DELAY
        return None if asked > longest and self.crawl_delay == "obey" else min(asked, longest)

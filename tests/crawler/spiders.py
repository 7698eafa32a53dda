"""A spider that talks to foxmw, for test_crawl.py."""

import asyncio

import scrapy

import foxmw
from tests.support import spider


class TalkingSpider(spider.PlanSpider):
    async def start(self):
        async for request in super().start():
            yield request
            if self.plan.get("lazy"):
                await self.crawler.signals.wait_for(scrapy.signals.scheduler_empty)
                self.crawler.stats.max_value("most_queued", len(self.crawler.engine._slot.scheduler))

    def parse(self, response):
        if b"sold out" in response.body:
            yield foxmw.retry(response, "sold out", after="300ms")
            return
        if b"come back later" in response.body:
            foxmw.hold(self.crawler, response.url, "700ms")
        if b"many items" in response.body:
            yield from ({"url": f"{response.url}#{n}"} for n in range(30))
        yield from super().parse(response)


class Gathering:
    """A pipeline that records how many items were in it at once."""

    inside = 0

    def __init__(self, stats):
        self.stats = stats

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler.stats)

    async def process_item(self, item):
        self.inside += 1
        self.stats.max_value("most_items", self.inside)
        await asyncio.sleep(0.05)
        self.inside -= 1
        return item

"""A CrawlSpider whose listings give items too."""

import scrapy
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

import foxmw
from tests.support.spider import PlanSpider


class Shop(PlanSpider, CrawlSpider):
    name = "shop"
    rules = (
        Rule(LinkExtractor("/list"), "item", follow=True),
        Rule(LinkExtractor("/item"), "item"),
    )

    async def start(self):
        for url in self.plan["start"]:
            yield scrapy.Request(url)

    def item(self, response):
        self.pages.append({"url": response.url})
        if b"Not yet" in response.body:
            yield foxmw.retry(response, "incomplete")
        else:
            yield {"url": response.url}

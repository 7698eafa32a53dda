"""The spiders that are measured. None of them knows of foxmw."""

import atexit
import json
import re
import sys
import time
from pathlib import Path

import scrapy
from itemloaders.processors import MapCompose, TakeFirst
from scrapy.exceptions import CloseSpider
from scrapy.linkextractors import LinkExtractor
from scrapy.loader import ItemLoader
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider

from tests.support.spider import PlanSpider

FEED = {"FEEDS": {"items.jsonl": {"format": "jsonlines"}}}


class Measured(PlanSpider):
    """Measured until its process ends, so that work done at the close counts too."""

    name = "bare"

    def parse(self, response):
        if len(self.pages) == self.plan.get("stop_after"):
            raise CloseSpider
        yield from super().parse(response)

    def closed(self, reason):
        started = time.process_time()
        # Not ru_maxrss, which starts at the size of the parent process.
        peak_kb = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
        self.pages += self.further_pages()
        super().closed(reason)
        atexit.register(self._finish_report, peak_kb / 1024, reporting=time.process_time() - started)

    def further_pages(self):
        return []

    def _finish_report(self, peak_mb, reporting):
        cpu = time.process_time() - self.began[0] - reporting
        self.report.write_text(json.dumps({**json.loads(self.report.read_text()), "cpu": cpu, "peak_mb": peak_mb}))


class Page(scrapy.Item):
    url = scrapy.Field(output_processor=TakeFirst())
    title = scrapy.Field(input_processor=MapCompose(str.strip), output_processor=TakeFirst())
    source = scrapy.Field()


class Stamp:
    """A spider middleware of the usual kind: it changes items and passes requests on."""

    async def process_spider_output(self, response, result):
        async for output in result:
            if isinstance(output, Page):
                output["source"] = response.url
            yield output


class Require:
    def process_item(self, item):
        assert item["url"]
        return item


class Loading(Measured):
    """Sends an item for each page through a loader and a pipeline into a feed."""

    name = None
    custom_settings = {**FEED, "ITEM_PIPELINES": {Require: 300}}

    async def start(self):
        self.began = time.process_time(), time.monotonic()
        for url in self.plan["start"]:
            yield self.first_request(url)

    def first_request(self, url):
        return scrapy.Request(url)

    def read(self, response):
        self.pages.append({"url": response.url})
        loader = ItemLoader(Page(), response=response)
        loader.add_value("url", response.url)
        loader.add_css("title", "title::text")
        return loader.load_item()


class Rules(Loading, CrawlSpider):
    name = "rules"
    rules = (Rule(LinkExtractor(allow=r"^https?://127\."), "read", follow=True),)


class Project(Rules):
    name = "project"
    custom_settings = {**Loading.custom_settings, "SPIDER_MIDDLEWARES": {Stamp: 543}}


class ByHand(Loading):
    name = "by_hand"

    def parse(self, response):
        yield self.read(response)
        yield from response.follow_all(LinkExtractor(allow=r"^https?://127\.").extract_links(response))


class Sitemap(Loading, SitemapSpider):
    name = "sitemap"
    sitemap_rules = (("/p/", "read"),)

    def first_request(self, url):
        return scrapy.Request(url, self._parse_sitemap)


class Api(Loading):
    name = "api"

    def parse(self, response):
        self.pages.append({"url": response.url})
        data = response.json()
        yield from data["results"]
        if data["next"]:
            yield response.follow(data["next"])


class Files(Loading):
    name = "files"
    custom_settings = {**FEED, "ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1}, "FILES_STORE": "files"}

    def parse(self, response):
        self.pages.append({"url": response.url})
        yield {"url": response.url, "file_urls": [*map(response.urljoin, response.css("img::attr(src)").getall())]}
        yield from response.follow_all(css="a")

    def further_pages(self):
        return [{"url": file.name} for file in Path("files").rglob("*.*")]


class Traced(Measured):
    """Notes the source files that run between the last two pages of a crawl that gets one page at a time."""

    name = "traced"

    def parse(self, response):
        sys.setprofile(None)
        if len(self.pages) == self.plan["trace_after"]:
            files = self.crawler.stats.get_stats()["files"] = {}
            sys.setprofile(lambda frame, event, argument: files.setdefault(frame.f_code.co_filename))
        yield from super().parse(response)

"""The crawl that wrote the jobs in tests/fixtures. It needs no server, so their URLs stay true.

Each was paused by: scrapy runspider offline.py -s JOBDIR=job -s CLOSESPIDER_PAGECOUNT=4
"""

import scrapy
from scrapy.http import HtmlResponse

HOSTS = ["http://127.1.0.1:9", "http://127.1.0.2:9"]
URLS = [f"{host}/{path}" for host in HOSTS for path in ["", *range(6)]]


class Answers:
    def process_request(self, request):
        return HtmlResponse(request.url, body=b"<p>" + b"A page with some words on it. " * 20)


class Offline(scrapy.Spider):
    name = "offline"
    custom_settings = {"CONCURRENT_REQUESTS": 1, "DOWNLOADER_MIDDLEWARES": {Answers: 900}}

    async def start(self):
        for host in HOSTS:
            yield scrapy.Request(host + "/")

    def parse(self, response):
        yield {"url": response.url, "number": None}
        for n in range(6):
            meta = {"download_slot": "odd"} if n % 2 else {}
            yield response.follow(f"/{n}", self.leaf, priority=n // 4, meta=meta, cb_kwargs={"number": n})

    def leaf(self, response, number):
        yield {"url": response.url, "number": number}
        yield response.follow("/")

"""Ordinary spiders, which know nothing of foxmw. What sets them apart is in foxmw.yaml."""

import scrapy


class CatalogSpider(scrapy.Spider):
    name = "catalog"
    url = "http://127.0.0.1:8642/"

    async def start(self):
        yield scrapy.Request(self.url)

    def parse(self, response):
        yield from response.follow_all(css="nav a")
        yield from response.follow_all(css="a.product", callback=self.parse_product)

    def parse_product(self, response):
        yield {"name": response.css("h1::text").get(), "price": response.css(".price::text").get()}


class NewProductsSpider(CatalogSpider):
    name = "new_products"

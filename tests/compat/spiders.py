"""An ordinary spider, which knows nothing of foxmw."""

import scrapy


def path_of(url):
    return "/" + url.split("/", 3)[-1]


class Walker(scrapy.Spider):
    """Starts at `urls` (text, or a Request's arguments) and follows every link. Pages and failures become items."""

    name = "walker"
    urls = ()
    keep_meta = ()

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.notes = []

    async def start(self):
        for each in self.urls:
            yield scrapy.Request(**({"url": each} if isinstance(each, str) else each), errback=self.failed)

    def parse(self, response):
        yield self.describe(response)
        if isinstance(response, scrapy.http.HtmlResponse):
            yield from response.follow_all(css="a", errback=self.failed)

    def describe(self, response):
        meta = {key: response.meta[key] for key in self.keep_meta if key in response.meta}
        page = {"path": path_of(response.url), "status": response.status}
        return {**page, "body": response.body.decode("latin-1"), "flags": list(response.flags), **meta}

    def failed(self, failure):
        yield {"path": path_of(failure.request.url), "error": failure.type.__name__}

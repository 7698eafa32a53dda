"""A plan spider with a middleware of its own, which turns down pages that are not ready."""

import foxmw
from tests.support import spider


class Printable(foxmw.Skipped):
    kind = "printable"


class NoPrintViews(foxmw.Middleware):
    def screen(self, request):
        return Printable if request.url.endswith("?print") else None

    def wrap(self, fetch):
        return fetch


class RetrySpider(spider.PlanSpider):
    handle_httpstatus_list = (403,)

    def parse(self, response):
        if b"Not ready" in response.body:
            yield foxmw.retry(response, "not ready", after="300ms")
        else:
            yield from super().parse(response)

"""A plan spider whose process knows only the plan's names, and that can await URLs in its first callback."""

import socket
from ipaddress import ip_address

import aiohttp
from scrapy import Request

from tests.support import spider

# With aiodns installed, aiohttp would ask a real name server.
aiohttp.connector.DefaultResolver = aiohttp.ThreadedResolver


class GuardSpider(spider.PlanSpider):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self._system_lookup, socket.getaddrinfo = socket.getaddrinfo, self._lookup
        socket.gethostbyname = lambda host: self._lookup(host, 0)[0][4][0]

    def _lookup(self, host, *args, **kwargs):
        """A name gives its answers in turn, and repeats the last."""
        host = host.decode() if isinstance(host, bytes) else host
        answers = self.plan.get("names", {}).get(host, [host])
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        try:
            assert ip_address(answer).is_loopback
        except ValueError:
            raise socket.gaierror(f"{host} is not in the plan") from None
        return self._system_lookup(answer, *args, **kwargs)

    async def parse(self, response):
        for url in self.plan.pop("awaited", ()):
            try:
                await self.crawler.engine.download_async(Request(url))
            except Exception as error:
                self.errors.append({"url": url, "types": [type(error).__name__]})
        if added := self.plan.pop("add_allowed_domain", None):
            self.allowed_domains.append(added)
        for output in super().parse(response):
            yield output

"""Reports all that a download handler gives a spider."""

from pathlib import Path

from scrapy import signals
from scrapy.exceptions import StopDownload
from scrapy.resolver import dnscache

from tests.support import spider


class DetailSpider(spider.PlanSpider):
    @classmethod
    def from_crawler(cls, crawler, *args, **kwargs):
        self = super().from_crawler(crawler, *args, **kwargs)
        crawler.signals.connect(self.on_headers, signals.headers_received)
        crawler.signals.connect(self.on_bytes, signals.bytes_received)
        dnscache.update(crawler.settings.getdict("PINNED"))
        return self

    def on_headers(self, headers, body_length, request):
        request.meta["announced"] = [body_length, sorted(map(repr, headers.items()))]
        self.stop_at("headers", request)

    def on_bytes(self, data, request):
        request.meta["received"] = request.meta.get("received", 0) + len(data)
        self.stop_at("bytes", request)

    def stop_at(self, step, request):
        if request.meta.get("stop_at") == step:
            raise StopDownload(fail=request.meta["fail"])

    def parse(self, response):
        meta = response.meta
        self.pages.append(
            {
                "url": response.url,
                "case": meta["case"],
                "class": type(response).__name__,
                "status": response.status,
                "protocol": response.protocol,
                "headers": sorted(map(repr, response.headers.items())),
                "body": repr(Path(meta["body_file"]).read_bytes() if "body_file" in meta else response.body),
                "flags": response.flags,
                "address": str(response.ip_address),
                "certificate": response.certificate and response.certificate.digest("sha256"),
                "signals": [meta["announced"], meta.get("received")],
                "timed": meta["download_latency"] > 0,
            }
        )

    def failed(self, failure):
        names = [cls.__name__ for cls in type(failure.value).__mro__ if cls.__module__.startswith("scrapy")]
        response = getattr(failure.value, "response", None)
        partial = response and [repr(response.body), response.flags]
        self.errors.append({"case": failure.request.meta["case"], "types": names, "response": partial})

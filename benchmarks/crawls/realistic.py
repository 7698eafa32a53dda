"""The CPU that a page costs with spiders as projects write them: compressed pages, item loaders and a feed."""

import gzip
import json
import random
from functools import cache, partial

from benchmarks.crawls.bench import Web, contest, manual, tls
from tests.support.origin import Reply, page

realistic = partial(contest, "Realistic spiders", ("stock", "line", "all"))


def compressed(serve, **options):
    """A server that compresses what `serve` gives for a target, once, so that it leaves the CPU to the crawler."""

    @cache
    def reply(target):
        plain = serve(target)
        if target.endswith(".jpg"):
            return plain
        body = plain.body.encode() if isinstance(plain.body, str) else plain.body
        return Reply(plain.status, gzip.compress(body, 5), [*plain.headers, ("Content-Encoding", "gzip")])

    return Web(lambda hit: reply(hit.target), **options)


def on_shop(bench, spider):
    word, size = f"item{bench.random.randrange(10**6)}", bench.scaled(600)
    menu = [f"/category/{word}-{each}?sort=new" for each in range(120)]

    def serve(target):
        related = random.Random(word + target).choices(range(size), k=12)
        return page(*menu, *(f"/p/{word}-{each}.html" for each in related), kb=60)

    web = compressed(serve)
    return realistic(bench, web, [web.url()], spider=spider)


def on_docs(bench, spider):
    web = compressed(manual(bench))
    return realistic(bench, web, [web.url("/index.html")], spider=spider)


def project_shop(bench):
    """CrawlSpider with a spider middleware, on 60 KB pages that each have a menu of 120 links and 12 products."""
    return on_shop(bench, "project")


def project_docs(bench):
    """The same spider on the Python manual."""
    return on_docs(bench, "project")


def rules_shop(bench):
    """As project_shop, with no spider middleware."""
    return on_shop(bench, "rules")


def rules_docs(bench):
    """As project_docs, with no spider middleware."""
    return on_docs(bench, "rules")


def by_hand(bench):
    """A plain spider on the shop, which builds and calls a LinkExtractor for each page."""
    return on_shop(bench, "by_hand")


def sitemap(bench):
    """SitemapSpider over HTTPS: an index of ten sitemaps, which list 20 KB pages."""
    size = bench.scaled(100)

    def listing(root, entry, paths):
        entries = "".join(f"<{entry}><loc>{web.url(path)}</loc></{entry}>" for path in paths)
        xml = f'<?xml version="1.0"?><{root} xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{entries}</{root}>'
        return Reply(200, xml, [("Content-Type", "application/xml")])

    def serve(target):
        if target == "/sitemap.xml":
            return listing("sitemapindex", "sitemap", (f"/{part}.xml" for part in range(10)))
        if target.endswith(".xml"):
            return listing("urlset", "url", (f"/p{target[:-4]}-{each}" for each in range(size)))
        return page(kb=20)

    web = compressed(serve, tls=tls())
    return realistic(bench, web, [web.url("/sitemap.xml")], rounds=2, spider="sitemap")


def api(bench):
    """A JSON API over HTTPS: eight listings, each page with 20 items and a link to the next."""
    size = bench.scaled(75)

    def serve(target):
        listing, _, number = target.partition("?page=")
        results = [
            {"url": f"{listing}/{number}-{each}", "name": f"Product {each}", "price": each * 1.5, "tags": ["a", "b"]}
            for each in range(20)
        ]
        following = f"{listing}?page={int(number) + 1}" if int(number) < size else None
        return Reply(200, json.dumps({"results": results, "next": following}), [("Content-Type", "application/json")])

    web = compressed(serve, tls=tls())
    return realistic(bench, web, [web.url(f"/api/{each}?page=1") for each in range(8)], rounds=2, spider="api")


def files(bench):
    """FilesPipeline over HTTPS: 20 KB pages, each with two files of 30 KB. A file counts as a page."""
    size, content = bench.scaled(300), bench.random.randbytes(30_000)

    def serve(target):
        if target.endswith(".jpg"):
            return Reply(200, content, [("Content-Type", "image/jpeg")])
        number = int(target[1:])
        children = (f"/{each}" for each in range(number * 8 + 1, min(size, number * 8 + 9)))
        return page(*children, text=f'<img src="/{number}-a.jpg"><img src="/{number}-b.jpg">', kb=20)

    web = compressed(serve, tls=tls())
    return realistic(bench, web, [web.url("/0")], rounds=2, spider="files")


SCENARIOS = (project_shop, project_docs, rules_shop, rules_docs, by_hand, sitemap, api, files)

"""What every crawl would do as it starts, done once in the process that they all fork from."""

from contextlib import suppress
from importlib import import_module

from scrapy.settings import Settings
from scrapy.utils.misc import load_object

from foxmw.builder import build_chain, load_config
from foxmw.crawler import speedups

MODULES = ["pytest", "foxmw.crawler.addon", "foxmw.crawler.dupefilter", "foxmw.crawler.handler", "foxmw.crawler.queue"]
MODULES += ["scrapy.cmdline", "scrapy.crawler", "scrapy.spiders", "scrapy.squeues"]

for name in MODULES:
    import_module(name)
for kind in "DOWNLOADER_MIDDLEWARES", "SPIDER_MIDDLEWARES", "EXTENSIONS":
    for path in Settings()[f"{kind}_BASE"]:
        load_object(path)
for name in speedups.NAMES:
    with suppress(ImportError):  # Not every Scrapy has what it replaces.
        for path in import_module(f"{speedups.__name__}.{name}").TESTED:
            speedups.source_hash(path)
# Pydantic builds each model on its first use.
build_chain(load_config({}))

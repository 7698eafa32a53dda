"""Real crawls, each in its own process. They fork from one that has Scrapy loaded, which saves most of the time."""

import multiprocessing
import os
import pickle
import sys
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path

from scrapy import signals
from scrapy.crawler import AsyncCrawlerProcess

from tests.support.crawl import settings_on

ALL_ROUTES = ["stock", "addon", "middleware"]
QUICK_RETRIES = {"middleware": {"retry": {"base_delay": "10ms"}}}


@cache
def _context():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.compat.preload"])
    return context


def settings_for(route, settings=None):
    return settings_on(route, {"FOXMW": QUICK_RETRIES, **(settings or {})})


class Child:
    """Calls a function in a new process. `wait()` gives its exit code, its result and what it printed."""

    def __init__(self, cwd, function, *args, env=None):
        self._files = Path(tempfile.mkdtemp(dir=cwd))
        self.process = _context().Process(target=_main, args=(cwd, self._files, env or {}, function, args))
        self.process.start()

    def wait(self, timeout=60):
        self.process.join(timeout)
        self.code = self.process.exitcode
        self.stop()
        assert self.code is not None, f"no end in {timeout} s:\n{self.log[-3000:]}"
        result = self._files / "result"
        self.result = pickle.loads(result.read_bytes()) if result.exists() else None
        return self

    def stop(self):
        self.process.kill()
        self.process.join()

    @property
    def out(self):
        return (self._files / "1").read_text(errors="replace")

    @property
    def log(self):
        path = self._files / "2"
        return path.read_text(errors="replace") if path.exists() else ""


def _main(cwd, files, env, function, args):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    os.environ.update(env)
    os.chdir(cwd)
    for descriptor in (1, 2):
        os.dup2(os.open(files / str(descriptor), os.O_WRONLY | os.O_CREAT), descriptor)
    try:
        (files / "result").write_bytes(pickle.dumps(function(*args)))
    finally:
        sys.stdout.flush()


class Report:
    """What one crawler did. `notes` is the spider's attribute of that name."""

    def __init__(self, crawler, counted=()):
        self.items, self.signals, self.stats, self.notes = [], Counter(), {}, []
        crawler.signals.connect(self._scraped, signals.item_scraped)
        for name in counted:
            crawler.signals.connect(self._counter(name), getattr(signals, name), weak=False)

    def _scraped(self, item):
        self.items.append(item)

    def _counter(self, name):
        return lambda: self.signals.update([name])

    @property
    def paths(self):
        return sorted(item["path"] for item in self.items if "status" in item)

    @property
    def errors(self):
        return {item["path"]: item["error"] for item in self.items if "error" in item}

    def page(self, path):
        (item,) = [item for item in self.items if item.get("path") == path]
        return item


def crawl_all(settings, spiders, counted=()):
    """Runs each (spider class, arguments) at once, as a user's script would."""
    process = AsyncCrawlerProcess(settings)
    crawlers = [process.create_crawler(spider) for spider, _ in spiders]
    reports = [Report(crawler, counted) for crawler in crawlers]
    for crawler, (_, arguments) in zip(crawlers, spiders, strict=True):
        process.crawl(crawler, **arguments)
    process.start()
    for crawler, report in zip(crawlers, reports, strict=True):
        report.stats, report.notes = crawler.stats.get_stats(), getattr(crawler.spider, "notes", [])
    return reports

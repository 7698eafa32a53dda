"""What a big job costs: it is queued, killed, resumed, lost whole, listed and sent again. It needs Linux.

Each step is a process of its own, and a middleware stands in for the site.
"""

import argparse
import asyncio
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import scrapy
from scrapy.crawler import AsyncCrawlerProcess
from scrapy.http import TextResponse

STEPS = {
    "queue": ("Queue them, then a kill", {"JOBDIR": "job"}),
    "resume": ("Resume, up to the first page", {"JOBDIR": "job", "CLOSESPIDER_PAGECOUNT": 1}),
    "lose": ("Lose them all", {"JOBDIR": "job"}),
    "list": ("`foxmw failed`", {}),
    "retry": ("`FOXMW_RETRY_FAILED`, 20,000 pages", {"FOXMW_RETRY_FAILED": True, "CLOSESPIDER_PAGECOUNT": 20_000}),
}


class Site:
    is_down = False

    def process_request(self, request):
        if self.is_down:
            raise ValueError("The site is down")
        return TextResponse(request.url, body=b"A page")


class Big(scrapy.Spider):
    name = "big"
    to_queue = 0

    async def start(self):
        if self.to_queue:
            self.crawler.engine.pause()
            for n in range(self.to_queue):
                self.crawler.engine.crawl(
                    scrapy.Request(f"http://127.1.0.{n % 100 + 1}/{n}", self.parse, errback=self.failed)
                )
                if n % 100 == 0:
                    await asyncio.sleep(0)
            await asyncio.sleep(3)
            os.kill(os.getpid(), signal.SIGKILL)
        return
        yield

    def parse(self, response):
        pass

    def failed(self, failure):
        pass


def crawl(step, requests):
    Site.is_down = step == "lose"
    settings = {"ADDONS": {"foxmw.Addon": 100}, "DOWNLOADER_MIDDLEWARES": {Site: 100}, "LOG_LEVEL": "ERROR"}
    process = AsyncCrawlerProcess(
        {**settings, "TELNETCONSOLE_ENABLED": False, "REMOTE_CONTROL_ENABLED": False, **STEPS[step][1]}
    )
    process.crawl(Big, to_queue=requests if step == "queue" else 0)
    process.start()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument("--step", choices=STEPS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.step:
        return crawl(arguments.step, arguments.requests)
    print(f"| {arguments.requests:,} requests | Seconds, with start-up | CPU seconds | Peak MB |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for step, (title, _) in STEPS.items():
            own = [Path(__file__).resolve(), "--step", step, "--requests", str(arguments.requests)]
            command, started = ["-m", "foxmw", "failed"] if step == "list" else own, time.monotonic()
            child = subprocess.Popen([sys.executable, *command], cwd=folder, stdout=subprocess.DEVNULL)
            usage = os.wait4(child.pid, 0)[2]
            seconds, cpu = time.monotonic() - started, usage.ru_utime + usage.ru_stime
            print(f"| {title} | {seconds:.1f} | {cpu:.1f} | {usage.ru_maxrss / 1024:.0f} |", flush=True)
    return None


if __name__ == "__main__":
    main()

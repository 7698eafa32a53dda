"""DeltaFetch with few and with many marks in SQLite: start time, cost of a skip, and memory.

python -m benchmarks.marks [--marks 10000 10000000] [--skips 100000] [--together 16]
"""

import argparse
import asyncio
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from random import Random

from scrapy import Request
from scrapy.settings import Settings

from foxmw import Chain
from foxmw.config.schema import Config
from foxmw.context import Shared
from foxmw.driver import Driver
from foxmw.errors import AlreadyScraped
from foxmw.events import Events
from foxmw.job import Job
from foxmw.middleware import DeltaFetch
from foxmw.middleware.deltafetch.keys import MarkKeys
from foxmw.middleware.deltafetch.mark import Mark
from foxmw.middleware.deltafetch.stores.sqlite import FILE_NAME, SqliteStore
from foxmw.testing import ScriptedFetcher
from foxmw.urls import origin_of

SPIDER, BATCH, REAL_PAGES = "shop", 10_000, 100_000


def link(number):
    return Request(f"https://shop.test/product/{number}", parent_id=1)


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


async def fill(folder, marks):
    """All in one run. Past `REAL_PAGES` the keys are random, which spreads them over the file as hashes do."""
    store, keys, random = SqliteStore(folder), MarkKeys(Shared()), Random(1)
    origin, mark = origin_of(link(0).url), Mark(time.time(), True).pack()
    for first in range(0, marks, BATCH):
        batch = [
            keys.of(Job(link(number), origin, None), "parse") if number < REAL_PAGES else random.randbytes(24)
            for number in range(first, min(first + BATCH, marks))
        ]
        await store.stage(SPIDER, dict.fromkeys(batch, mark))
    began = time.perf_counter()
    await store.commit(SPIDER)
    await store.close()
    return time.perf_counter() - began, peak_mb()


async def skip(folder, marks, skips, together):
    async def skip_some(numbers):
        for number in numbers:
            try:
                await fetch(driver.job(link(number), scheduled=True))
            except AlreadyScraped:
                continue
            raise SystemExit(f"page {number} was not skipped")

    began, config = time.perf_counter(), Config(state_dir=folder)
    driver = Driver(config, settings=Settings(), name=SPIDER, send=None, events=Events(), in_crawl=True)
    driver.add(Chain(DeltaFetch()))
    fetch = driver.chain.wrap(ScriptedFetcher())
    await skip_some([0])
    start = time.perf_counter() - began

    pages = min(marks, REAL_PAGES)
    began = time.perf_counter()
    await asyncio.gather(*(skip_some(n % pages for n in range(k, skips, together)) for k in range(together)))
    each = (time.perf_counter() - began) / skips
    await driver.close(commit=True)
    return start, each, peak_mb()


def run(step, *arguments):
    return asyncio.run(step(*arguments))


def in_a_new_process(step, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(run, step, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--marks", type=int, nargs="+", default=[10_000, 10_000_000])
    parser.add_argument("--skips", type=int, default=100_000)
    parser.add_argument("--together", type=int, default=16, help="requests in the chain at once")
    options = parser.parse_args()
    print(
        "| Marks | File | To the first skip | A skip | Peak memory, skipping | Commit of all | Peak memory, marking |"
    )
    print("|---|---|---|---|---|---|---|")
    for marks in options.marks:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            commit, marking = in_a_new_process(fill, folder, marks)
            start, each, skipping = in_a_new_process(skip, folder, marks, options.skips, options.together)
            size = (folder / FILE_NAME).stat().st_size / 1e6
        print(
            f"| {marks:,} | {size:.1f} MB | {start * 1e3:.0f} ms | {each * 1e6:.0f} µs | {skipping:.0f} MB "
            f"| {commit:.1f} s | {marking:.0f} MB |"
        )


if __name__ == "__main__":
    main()

"""What foxmw's parts cost outside a crawl."""

import asyncio
import contextlib
import multiprocessing
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from scrapy import Request
from scrapy.http import HtmlResponse

import foxmw
from benchmarks.crawls.bench import ALL_ON, ROBOTS, Table, Web
from foxmw.builder import ORDER, build_chain, load_config
from foxmw.state.keyset import KEY_SIZE, KeySet
from tests.support.origin import page

LAYERS = Table("CPU microseconds that a layer adds to a Client's fetch of a 20 KB page.", ("layer", "microseconds"))
STARTS = Table("Start-up.", ("command", "milliseconds"))
KEYS = Table("Dedup's memory.", ("URLs", "bytes a URL", "CPU microseconds a URL"))
FILES = Table("The source files that a plain GET passes through.", ("Count", "Files"))
PAGE = page(kb=20).body.encode()
HEADERS = {"Content-Type": "text/html; charset=utf-8", "Set-Cookie": "sid=abc123; Path=/"}
WARM_UP = 20


async def scripted(job):
    """Lighter than ScriptedFetcher, whose own cost would drown a layer's."""
    url = job.request.url
    return HtmlResponse(url, body=ROBOTS.encode() if url.endswith("/robots.txt") else PAGE, headers=HEADERS)


async def seconds_a_fetch(names, label, count):
    with tempfile.TemporaryDirectory() as folder:
        middleware = {**ALL_ON["middleware"], "circuit_breaker": {"enabled": True}}
        config = load_config({**ALL_ON, "middleware": middleware, "state_dir": folder})
        chain = foxmw.Chain(*(layer for layer in build_chain(config) if layer.name in names))
        requests = [Request(f"https://shop.example/{label}/{each}?b=2&a=1") for each in range(WARM_UP + count)]
        async with foxmw.Client(chain, scripted, config=config) as client:
            for batch in (requests[:WARM_UP], requests[WARM_UP:]):
                started = time.process_time()
                for request in batch:
                    await client.fetch(request)
            return (time.process_time() - started) / count


def layers(bench):
    """Each layer alone in a Client whose fetcher answers at once, less the cost of an empty chain."""
    every = [layer.section for layer in ORDER]
    chains = {"none": [], **{name: [name] for name in every}, "all together": every}
    costs = {title: [] for title in chains}
    for number in bench.rounds(3):
        for place, (title, names) in enumerate(chains.items()):
            # URLs never repeat, so that no cache is warm.
            costs[title].append(asyncio.run(seconds_a_fetch(names, f"{number}-{place}", bench.scaled(1000))))
    empty = min(costs.pop("none"))
    for title, seconds in costs.items():
        yield LAYERS, title, f"{(min(seconds) - empty) * 1e6:.1f}"
    yield LAYERS, "the empty chain itself, with the fetcher", f"{empty * 1e6:.1f}"


def startup(bench):
    """Wall time of imports and commands, each in a new process."""
    crawl = ["-m", "scrapy", "runspider", "empty.py", "-s", "TELNETCONSOLE_ENABLED=0", "-s", "REMOTE_CONTROL_ENABLED=0"]
    commands = {
        "`import scrapy`": ["-c", "import scrapy"],
        "`import foxmw`": ["-c", "import foxmw"],
        "`foxmw --help`": ["-m", "foxmw", "--help"],
        "`foxmw check`": ["-m", "foxmw", "check"],
        "an empty crawl, stock": crawl,
        "an empty crawl, add-on": [*crawl, "-s", 'ADDONS={"foxmw.Addon": 100}'],
    }
    times = {title: [] for title in commands}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("empty.py").write_text("import scrapy\n\nclass Empty(scrapy.Spider):\n    name = 'empty'\n")
        Path("foxmw.yaml").write_text("middleware: {ratelimit: {requests_per_sec: 2}}\n")
        for _ in bench.rounds(3):
            for title, arguments in commands.items():
                started = time.perf_counter()
                subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
                times[title].append(time.perf_counter() - started)
    for title, seconds in times.items():
        yield STARTS, title, f"{statistics.median(seconds) * 1000:,.0f}"


def dedup_memory(bench):
    """How much a new process grows while Dedup's set takes the keys of 2 million URLs."""
    count = bench.scaled(2_000_000)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        grown, seconds = pool.submit(fill_keys, bench.random, count).result()
    yield KEYS, f"{count:,}", f"{grown / count:.1f}", f"{seconds / count * 1e6:.1f}"


def fill_keys(random, count):
    keys, before, started = KeySet(), resident_bytes(), time.process_time()
    for _ in range(count):
        keys.add(random.randbytes(KEY_SIZE))
    return resident_bytes() - before, time.process_time() - started


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def source_files(bench):
    """Which of foxmw's files run for one plain GET under the add-on."""
    package, last = Path(foxmw.__file__).parent, 20
    with Web(lambda hit: page(f"/{min(int(hit.path[1:]) + 1, last)}")) as web:
        crawl = bench.crawl("addon", [web.url("/0")], spider="traced", trace_after=last - 1, item_per_page=True)
    ours = sorted(file.relative_to(package) for file in map(Path, crawl.stats["files"]) if package in file.parents)
    yield FILES, len(ours), " ".join(str(file.with_suffix("")) for file in ours)


SCENARIOS = (layers, startup, dedup_memory, source_files)

"""JOBDIR over kills, stops and a full disk."""

import asyncio
import csv
import json
import os
import resource
import shutil
import signal
import sqlite3
import threading
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from random import Random

import pytest
import scrapy
from scrapy.exceptions import CloseSpider

from foxmw.crawler import start
from foxmw.crawler.jobdir import checkpoints
from foxmw.crawler.jobdir.database import JobDatabase
from foxmw.crawler.jobdir.feeds import _end_of_rows
from tests.accounts.offline import URLS, Offline
from tests.compat.hostile_project import ErrorsBecomeResponses
from tests.compat.spiders import Walker, path_of
from tests.compat.test_stopping import Counting
from tests.support.crawl import needs_2_20
from tests.support.origin import Reply, page, site, text, wait_until
from tests.support.paths import FIXTURES

JOB = {"JOBDIR": "job", "FEED_MODE": "create"}
LINES = {"FEEDS": {"items.jsonl": {"format": "jsonlines"}}}
FILES = {"ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1}, "FILES_STORE": "files"}
PATHS = [f"/{n}" for n in range(40)]


def tree(pages, delay=0.0):
    def answer(hit):
        if hit.path.startswith("/files/"):
            return text(hit.path)
        n = int(hit.path[1:])
        return page(*(f"/{child}" for child in range(3 * n + 1, min(pages, 3 * n + 4))), "/0", delay=delay)

    return answer


class Dying(Walker):
    """Is killed after `pages`, of which the first half are behind a checkpoint."""

    pages = None
    custom_settings = {"CONCURRENT_REQUESTS": 1}

    def __init__(self, **arguments):
        super().__init__(**arguments)
        checkpoints.INTERVAL, self.count = 0.02, 0

    async def parse(self, response):
        self.count += 1
        if self.pages and self.count == self.pages // 2:
            await self.checkpoint()
        if self.count == self.pages:
            os.kill(os.getpid(), signal.SIGKILL)
        yield {"path": path_of(response.url), "text": 'two\n"lines"'}
        for request in self.links(response):
            yield request

    def links(self, response):
        return response.follow_all(css="a")

    async def checkpoint(self):
        synced, job = asyncio.Event(), self.crawler.foxmw.accounting.job
        self.crawler.engine.pause()  # Or the kill could come first.
        await job.idle.wait()  # One that has begun would leave out the latest pages.
        sync = job.database.sync
        job.database.sync = lambda: synced.set() or sync()
        await synced.wait()
        self.crawler.engine.unpause()


@pytest.fixture
def kill_and_resume(serve, begin, run):
    """Gives the paths that were fetched twice."""

    def crawl(settings, spider=Dying, between=lambda: None):
        origin = serve(tree(len(PATHS)))
        killed = begin("addon", [origin.url("/0")], JOB | settings, spider=spider, pages=20).wait()
        assert killed.code == -signal.SIGKILL, killed.log
        between()
        report = run("addon", [origin.url("/0")], JOB | settings, spider=spider)
        assert not report.stats.get("finish_reason_error")
        return [path for path, count in Counter(hit.path for hit in origin.seen()).items() if count > 1]

    return crawl


@pytest.mark.parametrize("overwrite", [{}, {"overwrite": True}], ids=["-o", "-O"])
def test_feeds_of_rows_go_on_after_half_a_row(kill_and_resume, feed, tmp_path, overwrite):
    def cut_short():
        for name, half in ("items.jsonl", '{"path": "/'), ("items.csv", '/99,"two\n'):
            with (tmp_path / name).open("a") as file:
                file.write(half)

    feeds = {"items.jsonl": {"format": "jsonlines", **overwrite}, "items.csv": {"format": "csv", **overwrite}}
    mode = {"FEED_MODE": None} if overwrite else {}
    assert len(kill_and_resume({"FEEDS": feeds, **mode}, between=cut_short)) <= 12
    with (tmp_path / "items.csv").open(newline="") as file:
        for items in feed(), list(csv.DictReader(file)):
            assert {(item["path"], item["text"]) for item in items} == {(path, 'two\n"lines"') for path in PATHS}


def test_the_pages_of_a_feed_that_is_stored_at_the_close_are_fetched_again(kill_and_resume, tmp_path):
    assert len(kill_and_resume({"FEEDS": {"items.json": {"format": "json"}}})) >= 20
    assert sorted(item["path"] for item in json.loads((tmp_path / "items.json").read_text())) == sorted(PATHS)


@needs_2_20
def test_a_paused_job_writes_its_next_json_feed_beside_the_first(serve, run, tmp_path):
    origin = serve(tree(len(PATHS)))
    for pause in 5, 0:
        run(
            "addon",
            [origin.url("/0")],
            JOB | {"FEEDS": {"items.json": {"format": "json"}}, "CLOSESPIDER_PAGECOUNT": pause},
        )
    items = [item for name in ("items.json", "items-2.json") for item in json.loads((tmp_path / name).read_text())]
    assert sorted(item["path"] for item in items) == sorted(PATHS)


class Batches:
    def __init__(self):
        self.items = []

    def process_item(self, item):
        self.items.append(item)
        return item

    def close_spider(self):
        with open("items.jsonl", "a") as file:  # noqa: PTH123
            file.writelines(json.dumps(item) + "\n" for item in self.items)
        self.items = []


class FlushedBatches(Batches):
    async def foxmw_flush(self):
        self.close_spider()


@pytest.mark.parametrize("pipeline", [Batches, FlushedBatches])
def test_items_that_a_pipeline_holds_are_not_taken_for_stored(kill_and_resume, feed, pipeline):
    config = {"middleware": {"deltafetch": {"enabled": True, "pages": "all"}}}
    repeated = kill_and_resume({"ITEM_PIPELINES": {pipeline: 1}, "FOXMW": config})
    assert {item["path"] for item in feed()} == set(PATHS) and (len(repeated) <= 12) == (pipeline is FlushedBatches)


class HalfInMemory(Dying):
    def links(self, response):
        for n, request in enumerate(super().links(response)):
            yield request.replace(meta={"lock": threading.Lock()}, priority=-1) if n % 2 else request


@pytest.mark.parametrize(
    ("settings", "spider"),
    [
        ({}, HalfInMemory),
        ({"SCHEDULER_PRIORITY_QUEUE": "scrapy.pqueues.ScrapyPriorityQueue"}, Dying),
        ({"FOXMW": {"use_scrapy": ["dedup"]}}, Dying),
    ],
    ids=["unpicklable", "own queue", "own dupefilter"],
)
def test_a_kill_loses_nothing_where_the_job_holds_only_a_part(kill_and_resume, feed, settings, spider):
    kill_and_resume(LINES | settings, spider)
    assert {item["path"] for item in feed()} == set(PATHS)


def test_a_hold_outlasts_a_kill(serve, begin, run, tmp_path):
    origin = serve(site({"/": [Reply(503, headers=[("Retry-After", "2")]), page()]}))
    child = begin("addon", [origin.url()], JOB)
    wait_until((tmp_path / "job/foxmw/holds.json").exists, 60)
    child.stop()
    assert child.process.exitcode == -signal.SIGKILL and run("addon", [origin.url()], JOB).paths == ["/"]
    refused, served = origin.seen("/")
    assert served.time - refused.time > 1.99


def test_the_log_of_commits_starts_over_while_the_crawl_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr("foxmw.crawler.jobdir.database.LOG_PAGES", 50)
    database = JobDatabase(tmp_path)

    async def crawl():
        for n in range(30):
            database.set_value(str(n), "x" * 100_000)
            database.commit()
            await database.sync()
        size = (tmp_path / "job.sqlite3-wal").stat().st_size
        await database.close()
        return size

    assert asyncio.run(crawl()) < 1_000_000 and len(JobDatabase(tmp_path).values("2")) == 11


def test_a_resumed_job_does_not_repeat_its_start_urls(serve, begin, run):
    origin = serve(site({}))
    urls = [{"url": origin.url(path), "dont_filter": True} for path in PATHS]
    first = run("addon", urls, JOB | {"CLOSESPIDER_PAGECOUNT": 10, "CONCURRENT_REQUESTS": 1})
    assert sorted(first.paths + run("addon", urls, JOB).paths) == sorted(PATHS + PATHS[:5])
    assert run("addon", urls, JOB).paths == sorted(PATHS), "a finished job starts as in Scrapy"


@needs_2_20
def test_start_requests_that_waited_in_memory_are_made_again(serve, run):
    origin = serve(site({}), hosts=8)
    urls = [{"url": origin.url("/", host), "dont_filter": True} for host in range(8)]
    assert run("addon", urls, JOB, spider=InMemory, stops=True).stats["foxmw/unfetched"] == 8
    assert (
        len(run("addon", [{"url": origin.url("/x"), "dont_filter": True}, *urls[1:]], JOB, spider=InMemory).paths) == 9
    )


class InMemory(Walker):
    stops = False

    async def start(self):
        self.crawler.engine.paused = self.stops
        async for request in super().start():
            yield (
                request.replace(callback=lambda response: self.parse(response))
                if "0.1:" not in request.url
                else request
            )
        if self.stops:
            raise CloseSpider


class WithFiles(Walker):
    def parse(self, response):
        yield {"path": path_of(response.url), "file_urls": [response.urljoin("/files" + path_of(response.url))]}
        yield from response.follow_all(css="a")


class DyingInAFile(WithFiles):
    def __init__(self, **arguments):
        super().__init__(**arguments)
        Path.write_bytes = lambda path, data: (path.touch(), os.kill(os.getpid(), signal.SIGKILL))


def test_a_file_that_a_kill_cuts_short_is_fetched_again(serve, begin, run, tmp_path):
    origin = serve(tree(1))
    assert begin("addon", [origin.url("/0")], JOB | FILES, spider=DyingInAFile).wait().code == -signal.SIGKILL
    (item,) = run("addon", [], JOB | FILES, spider=WithFiles).items
    assert (tmp_path / "files" / item["files"][0]["path"]).read_text() == "/files/0"


def test_kills_at_random_moments_lose_no_item_or_file(serve, begin, feed, tmp_path):
    """KILLS=100 makes a longer run."""
    kills, random = int(os.environ.get("KILLS", "3")), Random(1)
    origin = serve(tree(pages := 60 * kills, delay=0.2))
    settings = JOB | LINES | FILES
    settings["CONCURRENT_REQUESTS_PER_DOMAIN"], times = 8, []
    for _ in range(kills):
        sent, child = len(origin.hits), begin("addon", [origin.url("/0")], settings, spider=WithFiles)
        wait_until(lambda: len(origin.hits) > sent, 60)  # noqa: B023
        time.sleep(random.uniform(0, 2.2))
        times.append(time.monotonic())
        child.stop()
        assert child.process.exitcode == -signal.SIGKILL and "Traceback" not in child.log
    assert begin("addon", [], settings, spider=WithFiles).wait(600).code == 0
    stored = {
        (item["path"], (tmp_path / "files" / file["path"]).read_text()) for item in feed() for file in item["files"]
    }
    assert stored == {(f"/{n}", f"/files/{n}") for n in range(pages)}
    last, ages = {hit.path: hit for hit in origin.hits}, [0.0]
    for hit in origin.hits:
        if hit is not last[hit.path]:
            ages.append(min(each for each in [*times, float("inf")] if each > hit.time - 0.5) - hit.time)
    assert len(feed()) - pages < 30 * kills
    print(f"{len(feed()) - pages} items twice; the oldest work that was repeated: {max(ages):.1f} s")


class SmallDisk(Walker):
    limit = resource.RLIM_INFINITY

    def __init__(self, **arguments):
        super().__init__(**arguments)
        checkpoints.INTERVAL = 0.02
        resource.setrlimit(resource.RLIMIT_FSIZE, (self.limit, resource.RLIM_INFINITY))

    def parse(self, response):
        yield {"path": path_of(response.url), "text": "x" * self.item_size}
        yield from response.follow_all(css="a", meta={"text": "x" * self.meta_size})

    def closed(self, reason):
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))


@pytest.mark.parametrize(("item_size", "meta_size"), [(10, 30_000), (300_000, 10)], ids=["job", "feed"])
def test_a_full_disk_ends_the_crawl_and_what_was_stored_resumes(serve, run, feed, item_size, meta_size):
    origin, sizes = serve(tree(60, delay=0.01)), {"item_size": item_size, "meta_size": meta_size}
    settings = JOB | LINES | {"CONCURRENT_REQUESTS": 1}
    full = run("addon", [origin.url("/0")], settings, spider=SmallDisk, limit=1_000_000, noisy=True, **sizes)
    assert (full.stats["finish_reason"], full.stats["finish_reason_error"]) == ("storage_failed", True)
    assert full.log.count("The crawl stops") == 1 and len(origin.hits) < 40
    run("addon", [origin.url("/0")], JOB | LINES, spider=SmallDisk, item_size=1, meta_size=1)
    assert {item["path"] for item in feed()} == {f"/{n}" for n in range(60)}


@pytest.mark.parametrize("name", [pytest.param("job-scrapy", marks=needs_2_20), "job-v0", "job-v1"])
def test_jobs_of_scrapy_and_of_each_release_resume_whole(run, tmp_path, name):
    shutil.copytree(FIXTURES / name, tmp_path / "job")
    earlier = [json.loads(line) for line in (tmp_path / "job" / "items.jsonl").read_text().splitlines()]
    items = earlier + [item for pause in (2, 0) for item in resume(run, CLOSESPIDER_PAGECOUNT=pause).items]
    assert 0 < len(earlier) < 8 and sorted(item["url"] for item in items) == sorted(URLS)
    assert all(item["url"].endswith(f"/{'' if item['number'] is None else item['number']}") for item in items)
    assert [path.name for path in (tmp_path / "job" / "requests.queue").iterdir()] == ["active.json"]


def resume(run, **settings):
    return run("addon", [], {"JOBDIR": "job", **settings}, spider=Offline)


class SlowStart(Offline):
    """Names its second host only after `wait` seconds."""

    def __init__(self, **arguments):
        super().__init__(**arguments)
        start.START_WAIT = 0.2

    async def start(self):
        async for request in super().start():
            yield request
            await asyncio.sleep(self.wait)


@needs_2_20
def test_pages_of_scrapys_job_whose_private_host_is_named_too_late_are_lost_not_refused(run, tmp_path):
    shutil.copytree(FIXTURES / "job-scrapy", tmp_path / "job")
    first = run("addon", [], {"JOBDIR": "job"}, spider=SlowStart, wait=0.4)
    assert first.stats["foxmw/lost/private_address"] > 0 == first.stats["foxmw/refused"]
    assert len(resume(run).items) == first.stats["foxmw/lost"]


class Renamed(scrapy.Spider):
    name = "offline"


@pytest.mark.parametrize("name", ["job-v0", "job-v1"])
def test_requests_whose_callback_is_gone_stay_in_the_job(begin, run, tmp_path, name):
    shutil.copytree(FIXTURES / name, tmp_path / "job")
    assert "Method 'leaf' not found" in begin("addon", [], {"JOBDIR": "job"}, spider=Renamed).wait().log
    assert len(resume(run).items) + len((tmp_path / "job" / "items.jsonl").read_text().splitlines()) == len(URLS)


def test_a_spider_state_that_was_cut_short_falls_back_to_the_one_before(serve, run, tmp_path):
    origin, state = serve(site({})), tmp_path / "job" / "spider.state"
    counts = [run("addon", [origin.url(f"/{n}")], JOB, spider=Counting).notes for n in range(2)]
    state.write_bytes(state.read_bytes()[:9])
    assert [*counts, run("addon", [origin.url("/2")], JOB, spider=Counting).notes] == [[1], [2], [2]]


def test_scrapy_does_not_take_a_converted_job_for_finished(begin, tmp_path):
    shutil.copytree(FIXTURES / "job-v1", tmp_path / "job")
    assert "incompatible priority queue" in begin("stock", [], {"JOBDIR": "job"}, spider=Offline).wait().log


@pytest.mark.parametrize(
    ("statement", "message"), [("PRAGMA user_version = 2", "newer foxmw"), ("BEGIN IMMEDIATE", "another crawl")]
)
def test_a_job_that_cannot_be_used_is_named(begin, tmp_path, statement, message):
    shutil.copytree(FIXTURES / "job-v1", tmp_path / "job")
    with closing(sqlite3.connect(tmp_path / "job/foxmw/job.sqlite3", isolation_level=None)) as other:
        other.execute(statement)
        log = begin("addon", [], {"JOBDIR": "job"}, spider=Offline).wait().log
    assert message in log and "job.sqlite3" in log and "Spider opened" not in log


@pytest.mark.parametrize("seed", range(20))
def test_a_csv_file_is_cut_after_its_last_whole_row(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("foxmw.crawler.jobdir.feeds._CHUNK", 7)
    random, path, ends = Random(seed), tmp_path / "items.csv", [3]
    with path.open("w", newline="") as file:
        file.write('"a\n')
        for _ in range(5):
            csv.writer(file).writerow(["".join(random.choices('a"\n\r,', k=5)) for _ in range(2)])
            ends.append(file.tell())
    os.truncate(path, size := random.randint(3, ends[-1]))
    assert _end_of_rows(path, 3, b'"') == max(end for end in ends if end <= size)


def test_a_middleware_that_answers_errors_does_not_lose_a_page_that_a_stop_cut_off(serve, run):
    quick = serve(site({}))
    slow = serve(site({}), hosts=2, robots=lambda hit: Reply(200, "User-agent: *\nCrawl-delay: 1", delay=0.5))
    urls = [quick.url("/quick"), slow.url("/slow", host=1)]
    settings = JOB | {"ROBOTSTXT_OBEY": True, "DOWNLOADER_MIDDLEWARES": {ErrorsBecomeResponses: 120}}
    run("addon", urls, settings | {"CLOSESPIDER_ITEMCOUNT": 1}, spider=Walker)
    run("addon", urls, settings, spider=Walker)
    assert len(slow.seen("/slow")) == 1

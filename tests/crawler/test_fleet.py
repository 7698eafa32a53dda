"""Real crawls that share one Redis."""

import re
import signal
import subprocess
import sys

from redis import Redis

from tests.support.fleet import script_calls
from tests.support.origin import busiest, page, site, wait_until
from tests.support.paths import ROOT

EXAMPLE = ROOT / "examples" / "fleet" / "run.py"


def config(redis, middleware, limiter=""):
    limiter = f"backend: redis, timeout_ms: 2000, {limiter}"
    return f"middleware: {{{middleware}}}\nlimiter: {{{limiter}}}\nredis: {{url: '{redis.url}'}}"


def urls(origin, worker, pages):
    return [origin.url(f"/{worker}/{n}") for n in range(pages)]


def test_a_lone_worker_asks_redis_only_when_it_may_go(serve, crawl, redis):
    origin = serve(lambda hit: page(delay=0.02))
    yaml = config(redis, "concurrency: {per_domain: 2}, ratelimit: {requests_per_sec: 40}")
    result = crawl(urls(origin, 0, 50), yaml)
    with Redis.from_url(redis.url) as control:
        # Besides the pages: loading the scripts, and a heartbeat every 2 s.
        assert len(result.pages) == 50 and script_calls(control) <= 2 * 50 + 12 + result.report["wall"]


def test_two_crawls_keep_one_limit_through_a_restart_of_redis(serve, launch, redis):
    origin = serve(site({}))
    yaml = config(redis, "ratelimit: {requests_per_sec: 10}", "failure_mode: local, cooldown: 1s")
    fleet = [launch(urls(origin, worker, 30), yaml) for worker in range(2)]
    wait_until(lambda: {hit.path[1] for hit in origin.hits[:-2]} == {"0", "1"}, 60)
    redis.stop()
    seen = len(origin.hits)
    wait_until(lambda: len(origin.hits) > seen + 5)
    redis.start()
    assert [len(worker.wait().pages) for worker in fleet] == [30, 30] and busiest(origin.hits, 2) <= 23
    assert any("keeps to its share" in worker.log and "is back after" in worker.log for worker in fleet)


def test_a_killed_workers_leases_are_freed(serve, launch, redis):
    origin = serve(lambda hit: page(delay=60 if hit.path.startswith("/killed") else 0))
    yaml = config(redis, "concurrency: {per_domain: 2}")
    killed = launch(urls(origin, "killed", 5), yaml)
    wait_until(lambda: len(origin.hits) == 2, 60)
    killed.process.kill()
    assert len(launch(urls(origin, "heir", 5), yaml).wait().pages) == 5
    assert origin.hits[2].time - origin.hits[0].time > 5, "the places stay taken until the leases end"


def test_giving_up_closes_the_spider_and_jobdir_keeps_every_page(serve, launch, redis):
    origin = serve(site({}))
    yaml = config(redis, "ratelimit: {requests_per_sec: 10}", "give_up_after: 500ms")
    job = urls(origin, 0, 20), yaml, {"JOBDIR": "job"}
    first = launch(*job)
    wait_until(lambda: len(origin.hits) > 3, 60)
    redis.stop()
    assert first.wait().report["reason"] == "limiter_unavailable" and first.errors == []
    redis.start()
    assert sorted(first.paths + launch([], *job[1:]).wait().paths) == sorted(f"/0/{n}" for n in range(20))


def test_giving_up_without_jobdir_runs_the_errback_of_every_queued_request(serve, launch, redis):
    origin = serve(site({}))
    result = launch(urls(origin, 0, 40), config(redis, "ratelimit: {requests_per_sec: 10}", "give_up_after: 500ms"))
    wait_until(lambda: len(origin.hits) > 3, 60)
    redis.stop()
    assert len(result.wait().pages) + len(result.errors) == 40 and "LimiterUnavailable" in result.error_types
    assert result.stats["foxmw/failed/limiter_unavailable"] == len(result.errors)


def test_a_stopped_worker_puts_its_waiting_requests_back_in_the_shared_queue(serve, launch, redis):
    origin = serve(site({}))
    settings = {
        "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
        "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
        "SCHEDULER_PERSIST": True,
        "REDIS_URL": redis.url,
    }
    first = launch(urls(origin, 0, 12), config(redis, "ratelimit: {requests_per_sec: 1}"), settings)
    wait_until(lambda: len(origin.hits) > 1, 60)
    first.process.send_signal(signal.SIGINT)
    assert len(first.wait().pages) < 12
    second = launch([], config(redis, "ratelimit: {requests_per_sec: 50}"), settings).wait()
    assert sorted(first.paths + second.paths) == sorted(f"/0/{n}" for n in range(12))


def test_the_example_shares_a_queue_and_a_limit():
    output = subprocess.run([sys.executable, EXAMPLE], capture_output=True, text=True, timeout=120)
    assert (output.returncode, output.stderr) == (0, "")
    *shares, pages, requests, most = map(int, re.findall(r"\d+", output.stdout))
    assert (pages, requests) == (100, 100) and max(shares) < 100 and most <= 13

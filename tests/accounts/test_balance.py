"""The books balance over random faults, stops and kills."""

import json
import os
import re
import signal
from random import Random

import pytest

from foxmw.monitor.verdict import OUTCOMES
from tests.accounts.test_lost import SIGN_IN
from tests.compat.spiders import Walker, path_of
from tests.support.origin import Reply, page, redirect

PAGES = 60
FAULTS = ["down", "dropped", "flaky", "expired", "moved", "moved and down", "raises", "bad item"]
SEEDS = range(int(os.environ.get("BALANCE_SEEDS", "3")))


class Site:
    """A tree with repeated, missing, forbidden and offsite links. Its faults last until it is `healed`."""

    def __init__(self, random):
        self.faults = {n: random.choice(FAULTS) for n in range(1, PAGES) if random.random() < 0.3}
        extra = ["/gone/{}", "/private/{}", "http://127.1.0.2:9/{}", "/{}", "/0"]
        self.links = {n: random.choice(extra).format(random.randrange(n + 1)) for n in range(PAGES)}
        self.healed, self._tried = False, set()

    def __call__(self, hit):
        *folder, name = hit.path[1:].split("/")
        if folder == ["gone"] or name == "login":
            return SIGN_IN if name == "login" else Reply(404)
        fault = self.faults.get(n := int(name), "")
        if "moved" in fault and not folder:
            return redirect(f"/new/{n}")
        if self.healed:
            fault = ""
        if "down" in fault or (fault == "flaky" and n not in self._tried):
            self._tried.add(n)
            return Reply(500)
        if fault in ("dropped", "expired"):
            return Reply(drop=True) if fault == "dropped" else redirect("/login" + f"?next=/{n}" * (n % 2))
        return page(*(f"/{child}" for child in range(3 * n + 1, min(PAGES, 3 * n + 4))), self.links[n], text=fault)


class Pipeline:
    def process_item(self, item):
        if item["is_bad"]:
            raise ValueError("no price")
        return item


class Counting(Walker):
    """Its notes are the requests that it made."""

    allowed_domains = ["127.1.0.1"]
    kill_after = None

    async def start(self):
        async for request in super().start():
            self.notes.append(request.url)
            yield request

    def parse(self, response):
        if self.crawler.stats.get_value("response_received_count") == self.kill_after:
            os.kill(os.getpid(), signal.SIGKILL)
        if "raises" in response.text:
            raise ValueError("no title")
        yield {"page": path_of(response.url).rpartition("/")[2], "is_bad": "bad item" in response.text}
        for request in response.follow_all(css="a"):
            self.notes.append(request.url)
            yield request

    def failed(self, failure):
        pass


def number(pattern, text):
    found = re.search(pattern, text)
    return int(found[1]) if found else 0


def check_books(report, log, folder):
    counts = {name: report.stats[f"foxmw/{name}"] for name in OUTCOMES}
    carried = number(r"Resuming crawl \((\d+)", log) + number(r"Queued (\d+) lost", log)
    assert sum(counts.values()) == len(report.notes) + carried, (counts, log)
    summary, html = json.loads((folder / "summary.json").read_text()), (folder / "report.html").read_text()
    totals = ", ".join(f"{count} {name}" for name, count in counts.items() if count)
    assert summary["requests"] == counts and f"Requests: {totals}\n" in log and f"Requests: {totals}." in html
    total = summary["total"]
    assert (total["pages"], sum(total["lost"].values())) == (counts["scraped"], counts["lost"])
    assert sum(total["skipped"].values()) == counts["skipped"]
    assert number(r"<dt>lost</dt><dd>(\d+)", html) == counts["lost"]
    assert all(report.stats[f"foxmw/lost/{reason}"] == count for reason, count in total["lost"].items())
    if table := re.search(r"(host .* lost) .*\n.*\n(.*)", log):
        assert int(table[2][: len(table[1])].split()[-1]) == counts["lost"]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_request_ends_once_and_every_page_comes_in_the_end(serve, begin, listed, feed, tmp_path, seed):
    random = Random(seed)
    origin = serve(site := Site(random), robots="User-agent: *\nDisallow: /private")
    middleware = {"retry": {"max_retries": 1, "base_delay": "10ms"}, "circuit_breaker": {"enabled": False}}
    monitor = {"summary": "summary.json", "report": "report.html"}
    settings = {
        "FOXMW": {"speedups": seed % 3 != 1, "middleware": middleware, "monitor": monitor},
        "FEEDS": {"items.jsonl": {"format": "jsonlines"}},
        "ITEM_PIPELINES": {Pipeline: 1},
        "ROBOTSTXT_OBEY": True,
        "JOBDIR": "job" if seed % 3 < 2 else None,
    }

    def crawl(more=(), **arguments):
        route = random.choice(["addon", "middleware"])
        child = begin(route, [origin.url("/0")], settings | dict(more), spider=Counting, **arguments).wait()
        if child.result:
            check_books(child.result[0], child.log, tmp_path)
        else:
            assert child.code == -signal.SIGKILL, child.log
        return child.result

    crawl({"CLOSESPIDER_PAGECOUNT": random.randint(3, 20)})
    crawl(kill_after=random.randint(3, 25))
    (last,) = crawl()
    assert last.stats["foxmw/lost"] == len(listed()) > 0 and last.stats["foxmw/unfetched"] == 0
    site.healed = True
    crawl({"FOXMW_RETRY_FAILED": not settings["JOBDIR"]})
    assert {item["page"] for item in feed()} - {"login"} == set(map(str, range(PAGES))) and listed() == {}

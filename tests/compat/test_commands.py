"""Scrapy's commands, in a project fresh from `scrapy startproject`."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from scrapy.cmdline import execute

from tests.support.crawl import QUIET, ROUTES, needs_2_20
from tests.support.origin import Reply, gaps, page, redirect, site

SPIDER = '''
import scrapy


class Books(scrapy.Spider):
    name = "books"
    start_urls = ["{url}"]

    def parse(self, response):
        """
        @url {url}old
        @returns items 1 1
        @returns requests 0 0
        @scrapes url
        """
        yield {{"url": response.url}}
        yield from response.follow_all(css="a")
'''
PAGES = {"/": page("/old", "/no"), "/old": redirect("/new"), "/new": Reply(body="the new page")}
QUICK = ("-s", "DOWNLOAD_DELAY=0")


def scrapy(*arguments):
    sys.path.insert(0, str(Path.cwd()))
    execute(["scrapy", *arguments])


@pytest.fixture
def origin(serve):
    return serve(site(PAGES), robots="User-agent: *\nDisallow: /no")


@pytest.fixture
def project(spawn, tmp_path, origin):
    """Makes the project, and gives a function that runs a command in it."""

    def create(route):
        assert spawn(scrapy, "startproject", "shop").wait().code == 0
        with (tmp_path / "shop/shop/settings.py").open("a") as settings:
            settings.writelines(f"{name} = {value!r}\n" for name, value in (QUIET | ROUTES[route]).items())
        (tmp_path / "shop/shop/spiders/books.py").write_text(SPIDER.format(url=origin.url()))
        return command

    def command(*arguments):
        child = spawn(scrapy, *arguments, cwd=tmp_path / "shop").wait()
        assert child.code == 0 and "Traceback" not in child.log, child.log
        return child

    (tmp_path / "scrapy.cfg").unlink()
    return create


def test_a_fresh_project_crawls_politely_and_without_warnings(project, origin, tmp_path, route):
    log = project(route)("crawl", "books", "-o", "books.json").log
    items = json.loads((tmp_path / "shop/books.json").read_text())
    assert items == [{"url": origin.url()}, {"url": origin.url("/new")}]
    assert [hit.path for hit in origin.hits] == ["/robots.txt", "/", "/old", "/new"]
    assert sum(gaps(origin.hits)) > 1
    assert ("Chain: guard" in log) == (route != "stock")
    assert set(re.findall(r"\[(\S+)\] WARNING", log)) <= {"scrapy.extensions.event_loop_lag"}


@pytest.mark.parametrize("reactor", [True, pytest.param(False, marks=needs_2_20)])
def test_the_shell_fetches(project, origin, tmp_path, route, reactor):
    (tmp_path / "local.html").write_text("a local page")
    code = f"response.text, fetch({origin.url('/')!r}), fetch({(tmp_path / 'local.html').as_uri()!r})"
    child = project(route)(
        "shell", origin.url("/old"), "-c", code, *QUICK, "-s", f"TWISTED_REACTOR_ENABLED={reactor}", "-L", "DEBUG"
    )
    assert child.out.strip() == "('the new page', None, None)"
    assert [hit.path for hit in origin.seen()] == ["/old", "/new", "/"]
    assert "Crawled (200) <GET file:" in child.log


def test_fetch_parse_and_check_work(project, origin, tmp_path, side):
    command = project(side)
    assert command("fetch", origin.url("/old"), *QUICK).out == "the new page\n"
    assert "< Location: /new" in command("fetch", origin.url("/old"), "--no-redirect", "--headers", *QUICK).out
    command("parse", origin.url(), "--spider", "books", "-d", "2", "-o", "parsed.jsonl", *QUICK)
    assert len((tmp_path / "shop/parsed.jsonl").read_text().splitlines()) == 2
    assert "Ran 3 contracts" in command("check", *QUICK).log


def test_another_reactor_stops_the_start(project, origin, tmp_path):
    project("addon")
    reactor = "TWISTED_REACTOR=twisted.internet.selectreactor.SelectReactor"
    # Twisted prints the error as the interpreter exits, which a forked child never does.
    command = [sys.executable, "-m", "scrapy", "crawl", "books", "-s", reactor]
    child = subprocess.run(command, cwd=tmp_path / "shop", capture_output=True, text=True, timeout=60)
    assert "needs Scrapy's default asyncio reactor" in child.stderr
    assert (child.returncode, origin.hits) == (1, [])

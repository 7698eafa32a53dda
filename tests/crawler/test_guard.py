"""Guard in real crawls. Every name leads to a loopback server of the test's own."""

from pathlib import Path

import pytest

from tests.support.crawl import needs_2_20
from tests.support.origin import Reply, address, page, redirect, site

SPIDER = Path(__file__).with_name("guard_spider.py")
OUTSIDE, INSIDE = address(0), address(1)
CLOSE = [("Connection", "close")]


def refusals(result):
    return {error["url"]: error["types"][0] for error in result.errors}


@pytest.mark.parametrize(
    ("route", "settings"),
    [
        ("middleware", {}),
        ("addon", {}),
        pytest.param("middleware", {"TWISTED_REACTOR_ENABLED": False}, marks=needs_2_20),
    ],
    ids=["scrapys-handler", "foxmws-handler", "reactorless"],
)
def test_a_name_that_changes_its_answer_gains_nothing(serve, crawl, route, settings):
    origin = serve(lambda hit: page(*links.get(hit.path, ()), headers=CLOSE), hosts=2)
    flip, inside = (f"http://{name}.test:{origin.port}" for name in ("flip", "inside"))
    links = {"/": [f"{flip}/first", f"{inside}/"], "/first": [f"{flip}/second"]}
    result = crawl(
        [origin.url()],
        f"middleware: {{guard: {{private: deny, allow_private: [{OUTSIDE}]}}}}",
        {"DNSCACHE_ENABLED": False, **settings},
        route=route,
        spider=SPIDER,
        names={"flip.test": [OUTSIDE, INSIDE], "inside.test": [INSIDE]},
    )
    assert origin.seen(host=1) == [] and len(origin.seen("/first")) == 1
    assert refusals(result)[f"{inside}/"] == "PrivateAddress" and "retry/count" not in result.stats
    # A handler may still remember the first answer.
    assert origin.seen("/second") or refusals(result)[f"{flip}/second"] == "PrivateAddress"


def test_what_a_page_leads_to_names_nothing(serve, crawl, route, tmp_path):
    inside = serve(site({}))
    (tmp_path / "notes.html").write_text("mine")
    notes = (tmp_path / "notes.html").as_uri()
    refresh = Reply(200, f'<html><head><meta http-equiv="refresh" content="0;url={inside.url("/refreshed")}"></head>')
    pages = {"/": page(inside.url("/link"), notes), "/hop": redirect(inside.url("/hopped")), "/refresh": refresh}
    origin = serve(site(pages))
    result = crawl(
        [origin.url(path) for path in ("/", "/hop", "/refresh", "/item")],
        settings={"ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1}, "FILES_STORE": "files"},
        route=route,
        spider=SPIDER,
        awaited=[inside.url("/awaited"), notes],
        item_fields={"file_urls": [inside.url("/media"), notes, origin.url("/media")]},
    )
    private = {inside.url(path): "PrivateAddress" for path in ("/link", "/hopped", "/refreshed", "/awaited")}
    assert inside.hits == [] and refusals(result) == {**private, notes: "HostRefused"}
    assert len(origin.seen("/media")) == len(list((tmp_path / "files" / "full").iterdir())) == 1


def test_a_local_start_page_may_link_to_local_files(crawl, tmp_path):
    (tmp_path / "a.html").write_text('<a href="b.html">b</a>')
    (tmp_path / "b.html").write_text("b")
    result = crawl([(tmp_path / "a.html").as_uri()])
    assert [Path(path).name for path in result.paths] == ["a.html", "b.html"]


def test_naming_survives_jobdir(serve, crawl):
    named, unnamed = serve(site({})), serve(site({}))
    origin = serve(site({"/": page(named.url("/link"), unnamed.url())}))
    crawl([named.url()], settings={"JOBDIR": "job"})
    result = crawl([origin.url()], settings={"JOBDIR": "job"})
    assert named.seen("/link") and refusals(result) == {unnamed.url(): "PrivateAddress"}


def test_allowed_domains_names_its_subdomains_and_may_grow(serve, crawl):
    origin = serve(lambda hit: page(*links) if hit.path == "/" else page(), hosts=2)
    hosts = ["wiki.corp.test", "late.test", "other.test"]
    links = [f"http://{host}:{origin.port}/{host}" for host in hosts]
    result = crawl(
        [origin.url()],
        spider=SPIDER,
        names={host: [INSIDE] for host in hosts},
        allowed_domains=[OUTSIDE, "corp.test"],
        add_allowed_domain="late.test",
        link_meta={"allow_offsite": True},
    )
    assert result.paths == ["/", "/late.test", "/wiki.corp.test"] and refusals(result) == {links[2]: "PrivateAddress"}


def test_a_proxy_is_trusted_with_names_but_gets_no_private_address(serve, crawl, route):
    links = ["http://inside.test/", f"http://{INSIDE}/"]
    proxy = serve(lambda hit: page(*links))
    meta = {"proxy": proxy.url()}
    start = [{"url": "http://shop.test/start", "meta": meta}]
    result = crawl(start, route=route, spider=SPIDER, names={"inside.test": [INSIDE]}, link_meta=meta)
    assert [hit.target for hit in proxy.hits] == ["http://shop.test/start", links[0]]
    assert refusals(result) == {links[1]: "PrivateAddress"}

import os
import re
import shutil
import subprocess

import pytest
from parsel import Selector
from PIL import Image

from foxmw import ConfigError, StateError
from foxmw.events import Event
from foxmw.monitor.report_html import PLOTTED_HOSTS
from foxmw.monitor.reporter import Reporter
from tests.monitor.support import context_for, narrate, page_events

MARKUP = "</td></title><script>document.title='ran'</script><img src=x>&amp;$name"
BAR, LIMIT, REFUSED = (0x79, 0xA9, 0xD8), (0xC2, 0x41, 0x0C), (0x9F, 0x12, 0x39)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "reports" / "report.html"


@pytest.fixture
def report(path):
    def write(script, **options):
        narrate(context_for(report=path, LOGSTATS_INTERVAL=0, **options), script)
        return Selector(path.read_text("utf-8"))

    return write


def paced(host, rate, count, *, limit=None, status=200):
    return [1 / rate / 2, *page_events(host, status, limit or rate), 1 / rate / 2] * count


def heights(page):
    """The bars' and the limit line's heights above the axis."""
    bars = re.findall(r"v-([\d.]+)", page.css("path.rate::attr(d)").get())
    floor = float(re.search(r" (\d+)v", page.css("path.rate::attr(d)").get())[1])
    steps = re.findall(r" ([\d.]+)h", page.css("path.limit::attr(d)").get())
    return [float(bar) for bar in bars], [floor - float(y) for y in steps]


def in_a_browser(path, *flags):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert chromium, "This test needs Chromium on PATH, such as from `apt-get install chromium`"
    command = [
        chromium, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
        "--disable-background-networking", "--disable-component-update", "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={path.parent / 'profile'}",
        *(["--no-sandbox"] if os.geteuid() == 0 else []), *flags, path.as_uri(),
    ]  # fmt: skip
    return subprocess.run(command, capture_output=True, text=True, timeout=180, check=True).stdout


def test_a_browser_draws_the_plots_and_shows_text_from_sites_as_text(report, path):
    failed = Event("failed", MARKUP, f"http://a.test/{MARKUP}", reason=MARKUP, detail=MARKUP)
    script = [*paced("a.test", 5, 100), *paced("a.test", 5, 20, status=429), *page_events(MARKUP), failed]
    report(script, name=MARKUP)
    picture = path.with_suffix(".png")
    page = Selector(in_a_browser(path, "--dump-dom", f"--screenshot={picture}", "--window-size=1200,1200"))
    assert not page.css("script, img, [src], [href]")
    assert page.css("title::text").get() == f"{MARKUP}: foxmw report"
    assert {MARKUP, f"http://a.test/{MARKUP}"} <= set(page.css("details td::text").getall())
    pixels = {color: count for count, color in Image.open(picture).convert("RGB").getcolors(1 << 20)}
    assert all(pixels.get(color, 0) > 300 for color in (BAR, LIMIT, REFUSED))


def test_bars_and_the_limit_share_one_scale(report):
    bars, limits = heights(report(paced("a.test", 5, 100, limit=10)))
    assert len(bars) == 20 and limits == pytest.approx([2 * bar for bar in bars], abs=0.2)


def test_the_line_follows_a_limit_that_changes(report):
    _, limits = heights(report([*paced("a.test", 20, 200), *paced("a.test", 5, 50)]))
    assert limits[0] == pytest.approx(4 * limits[-1], abs=0.3)


def test_a_slow_limit_that_is_kept_does_not_look_broken(report):
    bars, limits = heights(report(paced("a.test", 0.3, 100)))
    assert max(bars) <= 1.25 * max(limits)


def test_failed_urls_are_listed_by_reason_without_secrets(report, path):
    url = "http://bob:hunter2@a.test/x?token=hunter2"
    page = report(
        [
            *page_events("a.test", 200, path="/fine"),
            *page_events("a.test", 404, path="/gone"),
            Event("failed", "a.test", url, reason="timeout", detail=f"Getting {url} took too long"),
        ]
    )
    listed = {each.css("b::text").get(): each.css(".url::text").getall() for each in page.css("details")}
    assert listed == {"http_404": ["http://a.test/gone"], "timeout": ["http://***@a.test/x?token=***"]}
    assert "took too long" in path.read_text() and "hunter2" not in path.read_text()


def test_the_size_is_bounded_and_a_flood_hides_no_rare_failure(report, path):
    def flood():
        for n in range(10_000):
            yield from page_events(f"{n % 3000}.test", 400 + n % 10, 1, f"/{n}/" + "x" * 1000)
            yield n % 2 * 60
        yield Event("failed", "rare.test", "http://rare.test/", reason="circuit_open")

    page = report(flood())
    assert path.stat().st_size < 1_000_000 and len(page.css("svg")) == PLOTTED_HOSTS
    assert "http://rare.test/" in page.css(".url::text").getall()
    assert page.css("summary span::text").get().startswith("1,000 requests, the first")


def test_a_client_that_sent_nothing_gets_a_report_too(report):
    assert set(report([], in_crawl=False).css("dd::text").getall()) == {"0", "0/s"}


def test_a_report_that_cannot_be_written_stops_the_start(tmp_path):
    with pytest.raises(ConfigError, match="is a folder"):
        Reporter(context_for(report=tmp_path))
    (tmp_path / "file").touch()
    with pytest.raises(StateError, match=r"monitor\.report.*file/report\.html"):
        Reporter(context_for(report=tmp_path / "file" / "report.html"))


def test_a_report_that_fails_at_the_end_does_not_fail_the_close(path, caplog):
    def script():
        path.mkdir()
        yield from page_events("a.test")

    narrate(context_for(report=path), script())
    assert f"Cannot write {path}" in caplog.text

import json
import shutil
import signal

import pytest

from foxmw.cli.snapshots import Snapshot
from foxmw.cli.watch import MAX_LINES_TO_MATCH, diff
from tests.support.origin import Reply, page, site, text
from tests.support.paths import FIXTURES

FIXTURE = FIXTURES / "watch-v1.json"


def price(amount, noise=""):
    return page(text=f"<p>Price {amount}</p><!-- {noise} -->", kb=0)


def test_only_a_change_of_text_is_printed_and_a_failure_is_none(foxmw, serve):
    origin = serve(site({"/": [price(10), price(10, "x"), text("gone", 404), price(10), price(12), price(12)]}))
    results = [foxmw("watch", origin.url(), "--once") for _ in range(6)]
    assert [result.code for result in results] == [0, 0, 1, 0, 0, 0]
    assert [bool(result.out) for result in results] == [False, False, False, False, True, False]
    assert "-Price 10\n+Price 12\n" in results[4].out


def test_one_failing_page_does_not_hide_anothers_change(foxmw, serve):
    files = [Reply(200, bytes([0, n]), [("Content-Type", "image/png")]) for n in (1, 2)]
    origin = serve(site({"/bad": Reply(404), "/file": files}))
    for _ in range(2):
        result = foxmw("watch", origin.url("/bad"), origin.url("/file"), "--once", "--json")
    assert result.code == 1 and json.loads(result.out)["url"] == origin.url("/file")


def test_watch_goes_on_until_ctrl_c(spawn, serve):
    origin = serve(site({"/": [price(10), price(12)]}))
    process = spawn("watch", origin.url(), "--every", "50ms", "--json")
    assert "+Price 12" in json.loads(process.stdout.readline())["diff"]
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60) == (b"", b"") and process.returncode == 130


def test_a_watched_host_does_not_narrow_get(foxmw, serve):
    origin = serve(site({}), hosts=2)
    foxmw("watch", origin.url(), "--once")
    assert foxmw("get", origin.url(host=1)).code == 0


def test_version_1_is_read(foxmw, serve, folder):
    origin = serve(site({"/": price(12)}))
    path = Snapshot(folder / ".foxmw", origin.url()).path
    path.parent.mkdir(parents=True)
    shutil.copy(FIXTURE, path)
    assert " A page\n-Price 10\n+Price 12\n" in foxmw("watch", origin.url(), "--once").out


@pytest.mark.parametrize(("content", "words"), [("{", "damaged"), ("[]", "damaged"), ('{"version": 2}', "version 2")])
def test_a_file_that_cannot_be_read_is_named_and_kept(foxmw, serve, folder, content, words):
    url = serve(site({})).url("/?token=hunter2")
    foxmw("watch", url, "--once")
    (path,) = (folder / ".foxmw" / "watch").iterdir()
    assert "hunter2" not in path.read_text()
    path.write_text(content)
    result = foxmw("watch", url, "--once")
    assert result.code == 1 and words in result.err and path.name in result.err and path.read_text() == content


def test_a_long_page_gives_its_changed_lines():
    lines = [str(n) for n in range(MAX_LINES_TO_MATCH + 1)]
    assert diff("\n".join(lines), "\n".join(["new", *lines[1:]])) == ["-0", "+new"]

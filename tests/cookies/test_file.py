import asyncio
import shutil
import stat
import subprocess
import sys

import pytest
from scrapy import Request

from foxmw import Client
from foxmw.errors import StateError
from foxmw.middleware import Cookies
from foxmw.middleware.cookies.cookie import Cookie
from foxmw.middleware.cookies.file import SLACK, CookieFile, SavedCookie, default_path
from foxmw.testing import FakeClock, ScriptedFetcher, reply
from tests.support.paths import FIXTURES
from tests.support.virtual import fetch_all

SHOP = "https://shop.test/"
FIXTURE = FIXTURES / "cookies-v1.json"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "jar.json"


def setting(*lines):
    return ScriptedFetcher(default=reply(headers={"Set-Cookie": lines}))


def sent(path, *requests):
    fetcher = ScriptedFetcher()
    fetch_all(Cookies(True, path), fetcher, requests)
    return [request.headers.get("Cookie") for request in fetcher.requests]


def saved(path):
    return {cookie.name: cookie.value for _, cookie in CookieFile(path).read(0)}


def run(path, fetcher, steps):
    clock = FakeClock()

    async def main():
        async with Client(Cookies(True, path), fetcher, clock=clock) as client:
            await steps(client)

    clock.run(main())


@pytest.mark.parametrize("version", [1, 2])
def test_each_version_opens_whole_and_becomes_the_newest(path, version):
    shutil.copy(FIXTURES / f"cookies-v{version}.json", path)
    other_jar = Request(SHOP, meta={"cookiejar": ("ann", 2)})
    expected = [b"sid=7; wide=caf\xe9", b"wide=caf\xe9", b"token=t"]
    for _ in range(2):
        assert sent(path, SHOP, "http://www.shop.test/", other_jar) == expected
    assert path.read_text().startswith('{"version": 2}\n') and stat.S_IMODE(path.stat().st_mode) == 0o600
    now = FakeClock().wall()
    assert repr(CookieFile(path).read(now)) == repr(CookieFile(FIXTURE).read(now))


def test_every_jar_outlives_the_process_byte_for_byte(path):
    keys = [None, 1, "1", ("a", 2), frozenset("xy")]
    requests = [Request(f"{SHOP}{number}", meta={"cookiejar": key}) for number, key in enumerate(keys)]
    fetcher = ScriptedFetcher(
        default=lambda request: reply(headers={"Set-Cookie": b'a="\\\xff' + request.url[-1].encode()})
    )
    fetch_all(Cookies(True, path), fetcher, requests)
    sent(path, SHOP)  # A run that leaves a jar unused keeps it.
    assert sent(path, *requests) == [b'a="\\\xff%d' % number for number in range(len(keys))]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_jar_that_cannot_be_named_works_and_is_reported_once(path, caplog):
    fetcher, request = setting("a=1", "b=2"), Request(SHOP, meta={"cookiejar": object()})
    fetch_all(Cookies(True, path), fetcher, [request, request])
    assert fetcher.requests[1].headers["Cookie"] == b"a=1; b=2"
    assert saved(path) == {} and caplog.text.count("is not saved") == 1


def test_a_change_is_on_disk_within_a_second(path):
    lines = ["a=1", "a=2", "a=; Max-Age=0"]
    fetcher, values = ScriptedFetcher({"/": [reply(headers={"Set-Cookie": line}) for line in lines]}), []

    async def steps(client):
        for _ in lines:
            await client.fetch(SHOP)
            await asyncio.sleep(0.9)
            values.append(list(saved(path).values()))

    run(path, fetcher, steps)
    assert values == [["1"], ["2"], []]


def entry(name, value="1", host="shop.test"):
    return SavedCookie("None", Cookie(name, value, host, "/", True, False))


def test_the_same_cookie_on_every_page_is_written_once(path):
    async def steps(client):
        for _ in range(5):
            await client.fetch(SHOP)
            await asyncio.sleep(1)

    run(path, setting("session=1"), steps)
    assert path.read_text().count("session") == 1


def test_what_is_written_is_proportional_to_what_changed(path):
    file, rewritten = CookieFile(path), 0
    file.open(0)
    for batch in range(100):
        before = path.stat()
        file.append([entry("sid", host=f"h{batch}-{number}.test") for number in range(50)], 0)
        rewritten += before.st_size * (path.stat().st_ino != before.st_ino)
    assert len(file.read(0)) == 5000 and rewritten < 2 * path.stat().st_size


def test_a_cookie_that_keeps_changing_does_not_grow_the_file(path):
    file = CookieFile(path)
    for number in range(100):
        file.append([entry("sid", f"{number:4000}")], 0)
    assert path.stat().st_size < 2 * SLACK and saved(path)["sid"].strip() == "99"


@pytest.mark.parametrize("missing", [1, 60])
def test_a_write_that_a_kill_cut_short_costs_only_itself(path, missing):
    file = CookieFile(path)
    file.append([entry("a"), entry("b")], 0)
    path.write_bytes(path.read_bytes()[:-missing])
    assert list(saved(path)) == ["a"]
    file.append([entry("c")], 0)
    assert list(saved(path)) == ["a", "c"]


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (b'{"cookies": [{"na', "damaged"),
        (b"", "damaged"),
        (b"\xff\xfe", "damaged"),
        (b"[]", "damaged"),
        (b"[" * 100_000, "damaged"),
        (b'{"version": 1, "cookies": [{"value": "hunter2"}]}', "damaged"),
        (FIXTURE.read_bytes().replace(b'"7"', rb'"hunter2\r\nX: 1"'), "damaged"),
        (b'{"version": 2}\n{"value": "hunter2"}\n', "damaged"),
        (b'{"version": 3}\n{}\n', "has version 3"),
    ],
    ids=range(9),
)
def test_a_bad_file_stops_the_start_and_is_kept(path, content, fault):
    path.write_bytes(content)
    with pytest.raises(StateError, match=fault) as caught:
        sent(path, SHOP)
    assert str(path) in str(caught.value) and "hunter2" not in str(caught.value)
    assert path.read_bytes() == content


def test_a_place_that_cannot_be_written_stops_the_start(path):
    path.touch()
    fetcher = ScriptedFetcher()
    with pytest.raises(StateError, match=r"below\.json"):
        fetch_all(Cookies(True, path / "below.json"), fetcher, [SHOP])
    assert not fetcher.requests


def test_a_file_damaged_during_a_run_is_kept_and_saving_resumes_once_it_is_gone(path, caplog):
    async def steps(client):
        path.write_text("garbage")
        await client.fetch(SHOP)
        await asyncio.sleep(3)
        assert path.read_text() == "garbage"
        path.unlink()
        await asyncio.sleep(1)
        assert list(saved(path)) == ["a"]

    run(path, setting("a=1"), steps)
    assert caplog.text.count(str(path)) == 1


def test_cookies_that_are_still_unsaved_at_the_end_are_an_error(path):
    async def steps(client):
        path.write_text("garbage")
        await client.fetch(SHOP)

    with pytest.raises(StateError, match=r"jar\.json"):
        run(path, setting("a=1"), steps)


WRITER = """
import sys
from pathlib import Path
from foxmw.middleware.cookies.cookie import Cookie
from foxmw.middleware.cookies.file import CookieFile, SavedCookie

file = CookieFile(Path(sys.argv[1]))
file.open(0)
print(flush=True)
input()
for number in range(40):
    entry = SavedCookie("None", Cookie(f"{sys.argv[2]}{number}", "1" * 2000, "shop.test", "/", True, False))
    file.append([entry], 0)
"""


def test_processes_that_share_a_file_keep_each_others_cookies(path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, path, name], **pipes) for name in "abc"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.flush()
    for writer in writers:
        writer.communicate(timeout=60)
    assert len(saved(path)) == 120


def test_forgetting_some_cookies_keeps_the_rest(path):
    fetch_all(Cookies(True, path), setting("a=hunter2", "b=2"), [SHOP])
    file = CookieFile(path)
    file.forget([entry for entry in file.read(0) if entry.cookie.name == "a"], 0)
    assert "hunter2" not in path.read_text() and sent(path, SHOP) == [b"b=2"]


def test_a_spiders_name_is_no_path(tmp_path):
    assert default_path(tmp_path, "../../x").resolve().parent == tmp_path / "cookies"

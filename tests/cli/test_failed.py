import json
import shutil
import time

import pytest

from foxmw.crawler.lost.store import KEPT_FOR, LostEntry, LostFile, list_path
from foxmw.crawler.serialization import load_request
from tests.accounts.offline import Offline
from tests.support.paths import FIXTURES


@pytest.fixture
def lose(folder):
    def write(spider, *urls, age=0, data=b"request"):
        now = time.time() - age
        entries = [LostEntry(now, url.encode(), "GET", url, "timeout", "No token=hunter2", None, data) for url in urls]
        LostFile(list_path(folder / ".foxmw", spider), now).write(entries, [], "run")

    return write


def test_each_spiders_requests_are_listed_without_their_secrets(foxmw, lose):
    lose("shop", "https://ann:hunter2@shop.test/?token=hunter2&q=\x1b[2J")
    lose("news/uk", "https://news.test/", data=None)
    lose("shop", "https://shop.test/old", age=KEPT_FOR + 60)
    news, shop = foxmw("failed").out.splitlines()
    assert news.startswith("news/uk") and "cannot be sent again" in news
    assert "timeout" in shop and "shop.test" in shop and "hunter2" not in shop and "\x1b" not in shop
    (row,) = json.loads(foxmw("failed", "--spider", "shop", "--json").out)
    assert (row["reason"], row["stored"]) == ("timeout", True) and "hunter2" not in str(row)


def test_a_long_list_is_read_to_its_end(foxmw, lose):
    lose("shop", *(f"https://shop.test/{n}" for n in range(2500)))
    assert len({row["url"] for row in json.loads(foxmw("failed", "--json").out)}) == 2500


def test_looking_at_no_list_creates_nothing(foxmw, folder):
    assert "No lost" in foxmw("failed", "--spider", "shop").out and json.loads(foxmw("failed", "--json").out) == []
    assert list(folder.iterdir()) == []


def test_a_mistyped_spider_and_a_damaged_list_are_named(foxmw, project, lose, folder):
    project()
    assert "shop" in foxmw("failed", "--spider", "shpo").err
    lose("shop", "https://shop.test/")
    list_path(folder / ".foxmw", "shop").write_text("notes" * 200)
    assert (result := foxmw("failed")).code == 1 and "shop.sqlite3" in result.err


def test_version_1_is_read(folder):
    shutil.copy(FIXTURES / "lost-v1.sqlite3", folder)
    spider, (entry,) = Offline(), LostFile(folder / "lost-v1.sqlite3", 0)
    request = load_request(entry.request, spider)
    assert (entry.reason, request.url, request.callback) == ("callback_error", entry.url, spider.leaf)
    assert request.cb_kwargs == {"number": 3}

import json
import time

import pytest

from foxmw.crawler.lost.store import LostFile, list_path
from tests.compat.conftest import begin, run, spawn

__all__ = ["begin", "run", "spawn"]


@pytest.fixture
def listed(tmp_path):
    """{path: reason} of the lost requests."""

    def read():
        file = LostFile(list_path(tmp_path / ".foxmw", "walker"), time.time())
        return {"/" + entry.url.split("/", 3)[-1]: entry.reason for entry in file}

    return read


@pytest.fixture
def feed(tmp_path):
    return lambda name="items.jsonl": [json.loads(line) for line in (tmp_path / name).read_text().splitlines()]

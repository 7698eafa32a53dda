"""What users install is whole."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.origin import page
from tests.support.paths import ROOT

SPIDER = """
import foxmw
import scrapy

class Spider(scrapy.Spider):
    name = "installed"
    custom_settings = {"ADDONS": {"foxmw.Addon": 100}, "TELNETCONSOLE_ENABLED": False, "REMOTE_CONTROL_ENABLED": False}

    async def start(self):
        yield scrapy.Request(self.url)

    def parse(self, response):
        print(foxmw.__file__)
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a copy, since a checkout's egg-info can list files that setup.cfg forgets."""
    source = tmp_path_factory.mktemp("source")
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    shutil.copytree(ROOT / "foxmw", source / "foxmw", ignore=shutil.ignore_patterns("__pycache__"))
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, timeout=240)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as archive:
        yield archive


def test_the_wheel_holds_every_module_and_data_file_and_nothing_else(wheel):
    files = {
        file.relative_to(ROOT).as_posix()
        for file in (ROOT / "foxmw").rglob("[!.]*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    assert {Path(file).suffix for file in files} >= {".py", ".lua", ".yaml", ".html", ".typed"}
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == files


def test_a_crawl_runs_from_the_wheel_outside_the_checkout(wheel, serve, redis, tmp_path):
    wheel.extractall(tmp_path / "packages")
    (tmp_path / "spider.py").write_text(SPIDER)
    (tmp_path / "foxmw.yaml").write_text(
        f"limiter: {{backend: redis, timeout_ms: 5000}}\nredis: {{url: '{redis.url}'}}\nmonitor: {{report: out.html}}\n"
    )
    done = subprocess.run(
        [sys.executable, "-m", "scrapy", "runspider", "spider.py", "-a", f"url={serve(lambda hit: page()).url()}"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(tmp_path / "packages")},
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.stdout.strip() == str(tmp_path / "packages" / "foxmw" / "__init__.py"), done.stderr
    assert "<svg" in (tmp_path / "out.html").read_text()

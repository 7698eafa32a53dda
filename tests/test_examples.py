"""The example project, run from a copy, and the script that sets a clone up."""

import json
import re
import runpy
import shutil
import subprocess
import sys

import pytest

from tests.support.paths import ROOT

SERVER = runpy.run_path(str(ROOT / "examples" / "shop" / "server.py"))


@pytest.fixture
def project(tmp_path):
    leftovers = shutil.ignore_patterns("output", ".foxmw")
    return shutil.copytree(ROOT / "examples" / "shop", tmp_path / "shop", ignore=leftovers)


def python(cwd, *arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return done


def test_the_demo_gets_every_product_and_sets_stock_beside_it(project):
    done = python(project.parent, project / "demo.py", "--products", "30")
    rows = {title: cells for title, *cells in (re.split(r"\s{2,}", line) for line in done.stdout.splitlines())}
    assert rows["products scraped, of 30"][:2] == ["30", "30"] and rows["products scraped, of 30"][3] == "29"
    assert rows["challenge pages parsed as items"][::3] == ["0", "1"]
    assert "Resuming crawl" in (project / "output" / "foxmw-killed.log").read_text()
    items = map(json.loads, (project / "output" / "foxmw.jsonl").read_text().splitlines())
    assert {item["price"].split()[1] for item in items} == {"EUR"}
    assert "/product/7 took" in done.stderr
    assert "/cart" in (project / "output" / "report.html").read_text()
    assert "[foxmw" not in (project / "output" / "stock.log").read_text()


def test_the_second_spider_scrapes_only_what_is_new(project):
    def names_scraped(shop):
        python(project, "-m", "scrapy", "crawl", "new_products", "-a", f"url={shop.url}", "-O", "new.json")
        return sorted(item["name"] for item in json.loads((project / "new.json").read_text()))

    with SERVER["open_shop"](products=3) as shop:
        assert names_scraped(shop) == ["Teapot 0", "Teapot 1", "Teapot 2"]
        shop.products = 5
        assert names_scraped(shop) == ["Teapot 3", "Teapot 4"]


@pytest.fixture
def dev(tmp_path):
    """dev.py's functions, in a clone with a .venv, and the list that takes its commands in place of a shell."""
    for name in ("dev.py", "setup.cfg", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / ".venv" / "bin").mkdir(parents=True)
    (tmp_path / ".venv" / "bin" / "pip").touch(0o755)
    names, commands = runpy.run_path(str(tmp_path / "dev.py"))["main"].__globals__, []
    names["succeeds"] = lambda *command: commands.append(command) or True
    return names, commands


def test_the_set_up_is_repeated_only_after_setup_cfg_changes(dev, tmp_path):
    names, commands = dev
    names["install_package"]()
    names["install_package"]()
    assert sum("install" in command for command in commands) == 1
    (tmp_path / "setup.cfg").write_text("[metadata]\n")
    names["install_package"]()
    assert sum("install" in command for command in commands) == 2


def test_programs_that_cannot_be_installed_are_named(dev, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SystemExit, match="need redis-server and chromium"):
        dev[0]["install_programs"]()

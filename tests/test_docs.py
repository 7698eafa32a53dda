"""The README and docs/ hold only code that runs, configs that load and links that lead somewhere."""

import ipaddress
import multiprocessing
import os
import re
import runpy
import sys
from collections import Counter
from functools import cache
from unittest.mock import Mock
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from foxmw.builder import load_config
from tests.support.paths import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# Each script is a fork of one clean process, which has paid for the imports.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["foxmw.client", "foxmw.testing", __name__])


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(language):
    return [
        pytest.param(token.content, id=f"{page.name}:{token.map[0] + 1}")
        for page in PAGES
        for token in tokens(page)
        if token.type == "fence" and token.info == language
    ]


def links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    return [target for child in inline if (target := child.attrGet("href") or child.attrGet("src"))]


def anchors(page):
    """The names that GitHub gives to a page's headings."""
    seen = Counter()
    for opening, heading in zip(tokens(page), tokens(page)[1:], strict=False):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            name = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            yield f"{name}-{seen[name]}" if seen[name] else name
            seen[name] += 1


def resolves(page, link):
    url = urlsplit(link)
    if url.scheme:
        return True
    target = page.parent / unquote(url.path) if url.path else page
    return target.exists() and (not url.fragment or unquote(url.fragment) in anchors(target))


def stay_offline(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host != "localhost" and not (re.fullmatch(r"[\d.:]+", host) and ipaddress.ip_address(host).is_loopback):
        raise RuntimeError(f"A block in the docs may not reach {host}")


def run_as_main(script, output):
    with output.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.chdir(script.parent)
    sys.argv[1:] = []
    sys.addaudithook(stay_offline)
    runpy.run_path(str(script), run_name="__main__")


def run_script(code, folder):
    script, output = folder / "example.py", folder / "output.txt"
    script.write_text(code, encoding="utf-8")
    process = FORKS.Process(target=run_as_main, args=(script, output))
    process.start()
    process.join(120)
    process.kill()
    return process.exitcode, output.read_text()


@pytest.mark.parametrize("code", blocks("python"))
def test_a_python_block_runs_by_itself(code, tmp_path):
    status, output = run_script(code, tmp_path)
    assert status == 0, output


def test_a_failing_block_is_noticed(tmp_path):
    status, output = run_script("import foxmw\nfoxmw.no_such_name", tmp_path)
    assert status == 1
    assert "no_such_name" in output


@pytest.mark.parametrize("text", blocks("yaml"))
def test_a_yaml_block_is_a_valid_config(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # `myproject` stands for the reader's own code.
    for module in re.findall(r"\b(myproject(?:\.\w+)*)\.\w+", text):
        monkeypatch.setitem(sys.modules, module, Mock())
    for secret in re.findall(r"\$\{(\w+)\}", text):
        monkeypatch.setenv(secret, secret)
    (tmp_path / "proxies.txt").write_text("proxy.test:8080")
    file = tmp_path / "foxmw.yaml"
    file.write_text(text, encoding="utf-8")
    assert load_config(file).file == file


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    assert [link for link in links(page) if not resolves(page, link)] == []

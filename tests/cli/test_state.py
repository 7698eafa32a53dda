import asyncio
import json

import pytest

from foxmw import Client
from tests.support.origin import page

CONFIG = "middleware: {deltafetch: {enabled: true}, cookies: {persist: true}, guard: {private: allow}}"


@pytest.fixture
def origin(serve, configure):
    """The clients news and shop have each fetched a page from two hosts."""
    origin = serve(lambda hit: page(headers=[("Set-Cookie", "sid=hunter2")]), hosts=2)
    configure(CONFIG)

    async def visit(name):
        async with Client.from_config("foxmw.yaml", name=name) as client:
            for host in (0, 1):
                await client.fetch(origin.url(host=host))

    for name in ("news", "shop"):
        asyncio.run(visit(name))
    return origin


def counts(foxmw):
    state = json.loads(foxmw("state", "--json").out)
    return {name: (kept["marks"], sum(kept["cookies"].values())) for name, kept in state.items()}


def test_state_counts_and_shows_no_cookie_value(foxmw, origin):
    text = foxmw("state", "--spider", "news").out
    assert text.startswith("news: 2 marks, 2 cookies\n") and "127.1.0.2" in text
    assert "hunter2" not in text and "shop" not in text


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ("", None),
        ("--marks", (0, 2)),
        ("--cookies", (2, 0)),
        ("--page {url}", (1, 2)),
        ("--host 127.1.0.2", (2, 1)),
    ],
)
def test_forget_removes_only_what_is_named(foxmw, origin, options, left):
    assert foxmw("state", "forget", "--spider", "news", *options.format(url=origin.url()).split()).code == 0
    after = counts(foxmw)
    assert (after.get("news"), after["shop"]) == (left, (2, 2))


def test_a_mistyped_spider_is_an_error(foxmw, origin):
    result = foxmw("state", "forget", "--spider", "new")
    assert result.code == 1 and "Did you mean 'news'" in result.err


def test_looking_creates_nothing(foxmw, folder):
    assert "No marks or cookies" in foxmw("state").out and not list(folder.iterdir())

"""`foxmw watch`."""

import asyncio
import sys
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections import Counter
from datetime import datetime
from difflib import unified_diff

from scrapy.http import Response, TextResponse
from xxhash import xxh3_64_hexdigest

from foxmw.cli.fetching import FetchFailed, client_for, fetch, web_url
from foxmw.cli.output import say, say_json, warn
from foxmw.cli.snapshots import Snapshot
from foxmw.client import Client
from foxmw.config.values import parse_duration
from foxmw.errors import StateError
from foxmw.middleware.text import visible_text
from foxmw.urls import redact

SUMMARY = "Fetch pages again and again, and print a diff only when a page's text has changed."

# Matching lines takes quadratic time or worse.
MAX_LINES_TO_MATCH = 2000


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("urls", metavar="URL", nargs="+", type=web_url)
    parser.add_argument(
        "--every", metavar="TIME", type=_interval, default="10m", help="such as 30s or 1h (default: 10m)"
    )
    parser.add_argument("--once", action="store_true", help="look once and exit, for cron")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each change")
    parser.epilog = "The first look at a page prints nothing. Its text is kept under state_dir."


def _interval(text: str) -> float:
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None
    if not seconds:
        raise ArgumentTypeError("expected more than 0")
    return seconds


def run(arguments: Namespace) -> int:
    return asyncio.run(_watch(client_for(arguments.config), arguments))


async def _watch(client: Client, arguments: Namespace) -> int:
    async def follow(url: str) -> bool:
        """Each page has its own timer, so a slow host delays no other."""
        while True:
            due = time.monotonic() + arguments.every
            succeeded = await _look(client, url, arguments.json)
            if arguments.once:
                return succeeded
            await asyncio.sleep(due - time.monotonic())

    async with client:
        return 0 if all(await asyncio.gather(*map(follow, dict.fromkeys(arguments.urls)))) else 1


async def _look(client: Client, url: str, as_json: bool) -> bool:
    """A failure is reported and is no change: the next look compares with the last good text."""
    snapshot = Snapshot(client.config.state_dir, url)
    try:
        new = await asyncio.to_thread(_text, await fetch(client, url))
        old = await asyncio.to_thread(snapshot.read)
        if new != old:
            # Printed before it is saved, so that a closed pipe loses no change.
            if old is not None:
                _report(url, await asyncio.to_thread(diff, old, new), as_json)
            await asyncio.to_thread(snapshot.write, new)
    except (FetchFailed, StateError) as error:
        warn(str(error))
        return False
    return True


def _text(response: Response) -> str:
    if isinstance(response, TextResponse):
        return visible_text(response)
    return f"({len(response.body):,} bytes that are not text, hash {xxh3_64_hexdigest(response.body)})"


def diff(old: str, new: str) -> list[str]:
    before, after = old.split("\n"), new.split("\n")
    if max(len(before), len(after)) <= MAX_LINES_TO_MATCH:
        return list(unified_diff(before, after, n=1, lineterm=""))[2:]
    removed, added = Counter(before) - Counter(after), Counter(after) - Counter(before)
    lines = [f"-{line}" for line in removed.elements()] + [f"+{line}" for line in added.elements()]
    return lines or ["(the same lines, in another order)"]


def _report(url: str, lines: list[str], as_json: bool) -> None:
    now = datetime.now().astimezone().isoformat(timespec="seconds")
    if as_json:
        say_json({"url": redact(url), "time": now, "diff": lines}, indent=None)
    else:
        say(f"=== {url} changed, {now}")
        print("\n".join(lines))
    sys.stdout.flush()

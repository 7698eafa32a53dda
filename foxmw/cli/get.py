"""`foxmw get`."""

import asyncio
import sys
from argparse import ArgumentParser, Namespace

from scrapy.http import Response, TextResponse

from foxmw.cli.fetching import FetchFailed, client_for, fetch, web_url
from foxmw.cli.output import say_json
from foxmw.client import Client
from foxmw.middleware.text import visible_text
from foxmw.urls import redact

SUMMARY = "Fetch one page through the chain, and print it."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("url", metavar="URL", type=web_url)
    parser.add_argument("--text", action="store_true", help="print only the text that a reader sees")
    parser.add_argument("--json", action="store_true", help="print the final URL, status, flags and text")
    parser.epilog = "A file or a pipe gets the body byte for byte. An answer other than 2xx is a failure."


def run(arguments: Namespace) -> int:
    response = asyncio.run(_get(client_for(arguments.config), arguments.url))
    if not (arguments.text or arguments.json or sys.stdout.isatty()):
        sys.stdout.buffer.write(response.body)
        return 0
    if response.body and not isinstance(response, TextResponse):
        raise FetchFailed(f"{redact(response.url)} is not text. To save it: foxmw get URL > FILE")
    if arguments.json:
        text = visible_text(response) if arguments.text or not response.body else response.text
        say_json({"url": redact(response.url), "status": response.status, "flags": response.flags, "text": text})
    else:
        # As plain text, HTML keeps its markup and loses only its control characters.
        print(visible_text(response if arguments.text else response.replace(cls=TextResponse)))
    return 0


async def _get(client: Client, url: str) -> Response:
    async with client:
        return await fetch(client, url)

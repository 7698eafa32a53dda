"""What `get` and `watch` share."""

from argparse import ArgumentTypeError

import ada_url
from scrapy.http import Response

from foxmw.builder import build_chain, load_config
from foxmw.cli.project import Project
from foxmw.client import Client
from foxmw.config.sources import find_file
from foxmw.errors import FoxmwError, StatusError
from foxmw.monitor.text import safe_error
from foxmw.urls import WEB_SCHEMES, origin_of, redact

# A page that is asked for by name is never skipped or marked, and the metrics port belongs to the crawl.
_LEFT_OUT = ("deltafetch", "dedup", "metrics")
# The user typed the URL, so it may name a private host, which a Client refuses by default.
_DEFAULTS = {"middleware": {"guard": {"private": "named"}}}


class FetchFailed(FoxmwError):
    pass


def web_url(text: str) -> str:
    origin = origin_of(text)
    if (
        origin.scheme not in WEB_SCHEMES
        or not origin.host
        or not ada_url.check_url(text.encode(errors="replace").decode())
    ):
        raise ArgumentTypeError("expected a URL such as https://example.com/")
    return text


def client_for(file: str | None) -> Client:
    project = Project(file)
    # Outside a project there are no Scrapy settings to keep, not even Scrapy's default concurrency.
    settings = project.settings if project.exists else None
    config = load_config(file or find_file(project.settings), settings=settings, defaults=_DEFAULTS)
    # The report and the summary belong to the crawl.
    config = config.model_copy(update={"monitor": config.monitor.model_copy(update={"report": None, "summary": None})})
    return Client(build_chain(config, without=_LEFT_OUT), config=config)


async def fetch(client: Client, url: str) -> Response:
    """Raises FetchFailed, with a message for the user, unless the answer is a 2xx."""
    try:
        response = await client.fetch(url)
    except StatusError as error:
        raise FetchFailed(str(error)) from error
    except Exception as error:  # The network, or the user's own middleware.
        raise FetchFailed(f"{redact(url)} failed: {type(error).__name__}: {safe_error(str(error))}") from error
    if not 200 <= response.status < 300:
        raise FetchFailed(str(StatusError(response)))
    return response

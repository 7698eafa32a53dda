"""Runs the project's own `async def log_in(fetch)`."""

from collections.abc import Mapping
from traceback import extract_tb
from typing import Any

from scrapy import Request
from scrapy.http import Headers, Response
from scrapy.utils.misc import load_object

from foxmw.middleware.auth.session import Rejected, Send, Session, Unavailable


async def log_in(target: Any, send: Send) -> Session:
    function, failures, statuses = load_object(target), list[Exception](), [0]

    async def fetch(request: Request | str) -> Response:
        try:
            response = await send(Request(request) if isinstance(request, str) else request)
        except Exception as error:
            failures.append(error)
            raise
        statuses.append(response.status)
        return response

    problem = ""
    try:
        headers = await function(fetch)
    except Exception as error:
        if error in failures:
            raise
        # The project's own message may quote a password.
        frames = extract_tb(error.__traceback__)
        frame = frames[min(1, len(frames) - 1)]
        headers, problem = None, f"raised {type(error).__name__} at {frame.filename}:{frame.lineno}"
    if statuses[-1] >= 500 or statuses[-1] == 429:
        raise Unavailable(f"the last request of {function.__name__} was answered {statuses[-1]}")
    if problem:
        raise Rejected(f"{function.__name__} {problem}")
    # A function that ends in `return await fetch(...)` means no headers.
    return Session(Headers(headers if isinstance(headers, Mapping) else {}))

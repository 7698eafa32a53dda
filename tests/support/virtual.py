"""Runs a chain in virtual time."""

import asyncio
from itertools import pairwise
from random import Random

from foxmw import Chain, Client
from foxmw.testing import FakeClock, reply


def fetch_all(chain, fetcher, requests, *, together=False, clock=None, events=None):
    """Each request's response or error, in order. `chain` is a middleware, a list of them or a config dict.

    `events` maps a kind of event to a listener.
    """
    clock = clock or FakeClock()
    options = {"clock": clock, "random": Random(1)}
    if isinstance(chain, dict):
        client = Client.from_config(chain, fetcher, **options)
    else:
        client = Client(Chain(*chain) if isinstance(chain, list) else chain, fetcher, **options)
    for kind, listener in (events or {}).items():
        client.on(kind, listener)

    async def outcome(request):
        try:
            return await client.fetch(request)
        except Exception as error:
            return error

    async def main():
        async with client:
            if together:
                return await asyncio.gather(*map(outcome, requests))
            return [await outcome(request) for request in requests]

    return clock.run(main())


def ending(result):
    """A response's status, or an error's type."""
    return type(result) if isinstance(result, Exception) else result.status


def intervals(times):
    return [later - earlier for earlier, later in pairwise(times)]


def to(location, status=302, body="", **headers):
    """A scripted redirect."""
    return reply(status, body, {"Location": location, **headers})

"""Names to addresses, with a cache."""

import asyncio
import socket
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from ipaddress import ip_address

from scrapy.exceptions import CannotResolveHostError, DownloadCancelledError

from foxmw.urls import Address

Lookup = Callable[[str], Awaitable[Sequence[Address]]]
"""Gives a name's addresses, best first, or raises OSError."""


class Resolver:
    """Keeps `size` answers for `ttl` seconds. Requests that want a name at once share one look-up."""

    def __init__(self, *, size: int, ttl: float, timeout: float, threads: int, lookup: Lookup | None = None) -> None:
        self._size, self._ttl, self._timeout = size, ttl, timeout
        self._lookup = lookup or self._ask_system
        # Its own threads, so that slow names do not hold up other work in the loop's executor.
        self._threads = ThreadPoolExecutor(threads, "foxmw-dns")
        self._answers: OrderedDict[str, tuple[float, Sequence[Address]]] = OrderedDict()
        self._pending: dict[str, asyncio.Task[Sequence[Address]]] = {}

    async def resolve(self, host: str) -> Sequence[Address]:
        answer = self._answers.get(host)
        if answer and asyncio.get_running_loop().time() < answer[0]:
            self._answers.move_to_end(host)
            return answer[1]
        if host not in self._pending:
            self._pending[host] = asyncio.create_task(self._ask(host))
            self._pending[host].add_done_callback(partial(self._remember, host))
        task = self._pending[host]
        await asyncio.wait([task])  # Unlike a plain await, it leaves the look-up running if we are cancelled.
        if task.cancelled():
            raise DownloadCancelledError(f"The HTTP client was closed while it looked up {host}.")
        return task.result()

    def close(self) -> None:
        for task in self._pending.values():
            task.cancel()
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _ask(self, host: str) -> Sequence[Address]:
        try:
            async with asyncio.timeout(self._timeout):
                addresses = await self._lookup(host)
        except (OSError, ValueError) as error:
            reason = str(error) or f"no answer in {self._timeout:g} seconds"
            raise CannotResolveHostError(f"DNS lookup failed for {host}: {reason}.") from error
        if not addresses:
            raise CannotResolveHostError(f"DNS lookup failed for {host}: it has no address.")
        return addresses

    def _remember(self, host: str, task: asyncio.Task[Sequence[Address]]) -> None:
        del self._pending[host]
        if not task.cancelled() and not task.exception():
            self._answers[host] = task.get_loop().time() + self._ttl, task.result()
            if len(self._answers) > self._size:
                self._answers.popitem(last=False)

    async def _ask_system(self, host: str) -> list[Address]:
        ask = partial(socket.getaddrinfo, host, None, type=socket.SOCK_STREAM)
        answers = await asyncio.get_running_loop().run_in_executor(self._threads, ask)
        addresses = map(ip_address, dict.fromkeys(answer[4][0] for answer in answers))
        # IPv4 first: it is all that Scrapy uses, and a site's IPv6 address is more often left broken.
        return sorted(addresses, key=lambda address: address.version)

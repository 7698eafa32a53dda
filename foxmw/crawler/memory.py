"""RESPONSE_MAX_ACTIVE_SIZE, which Scrapy's download slots keep. A Scrapy without the setting needs none of this."""

import asyncio
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from scrapy import Request
from scrapy.http import Response

from foxmw.compat import has_memory_limit
from foxmw.job import Fetcher, Job

POLL = 0.05


@dataclass
class _HostDownloads:
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    expected: int = 0
    """The bytes that those under way are guessed to bring."""


class MemoryLimit:
    """Holds back downloads that skip the queue, such as an item's files, while their responses fill the memory."""

    def __init__(self, downloader: Any) -> None:
        self._downloader, self._manager = downloader, downloader.middleware
        self._applies = has_memory_limit(downloader)

    async def fetch(self, job: Job, fetch: Fetcher) -> Response:
        if not (self._applies and self._manager._max_active_size):
            return await fetch(job)
        # By host, so that the downloads that wait for a slow one hold up no other's.
        downloads = job.host.state.get("memory") or job.host.state.setdefault("memory", _HostDownloads())
        async with downloads.turn:
            await self._wait(job.request, downloads)
        downloads.expected += (size := self._manager._rough_size(job.request))
        try:
            return await fetch(job)
        finally:
            downloads.expected -= size

    async def _wait(self, request: Request, downloads: _HostDownloads) -> None:
        """As in Scrapy, a wait in which nothing moves ends in a garbage collection, and else in a warning."""
        manager, patience = self._manager, self._downloader._SIZE_BYPASS_DELAY
        since, last = monotonic(), manager._unscheduled_response_active_size
        while (size := manager._unscheduled_response_active_size) + downloads.expected >= manager._max_active_size:
            if downloads.expected or size != last:
                since, last = monotonic(), size
            elif monotonic() - since >= patience:
                if not self._downloader._collect_responses():
                    self._downloader._bypass_size_limit(request)
                    return
                since = monotonic()
            await asyncio.sleep(min(POLL, patience))

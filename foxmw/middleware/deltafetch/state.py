"""Counting and forgetting marks, outside a run. Each function takes the config of the spider in question."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from w3lib.url import safe_url_string

from foxmw.config.schema import Config
from foxmw.context import Shared
from foxmw.middleware.deltafetch.keys import MarkKeys, named_page
from foxmw.middleware.deltafetch.layer import DeltaFetch
from foxmw.middleware.deltafetch.mark import Mark
from foxmw.middleware.deltafetch.stores import open_store
from foxmw.middleware.deltafetch.stores.memory import Memory
from foxmw.middleware.deltafetch.stores.sqlite import FILE_NAME
from foxmw.middleware.deltafetch.stores.store import Store


async def count_marks(config: Config) -> dict[str, int]:
    """The number of marks of each spider that has any."""
    async with _opened(config) as store:
        return await store.counts()


async def forget_marks(config: Config, shared: Shared, spider: str, page: str | None = None) -> int:
    """Forgets the page with this URL or `deltafetch_key`, or else all. Returns the number of marks gone."""
    async with _opened(config) as store:
        if page is None:
            count = (await store.counts()).get(spider, 0)
            await store.clear(spider)
            return count
        gone = await store.forget(spider, named_page(page))
        if "://" in page:
            gone += await store.forget(spider, MarkKeys(shared).page_at(safe_url_string(page)))
        # Else a page that has moved would still be skipped, at its new URL.
        for target in {mark.target for mark in map(Mark.unpack, gone) if mark and mark.target}:
            gone += await store.forget(spider, target)
        return len(gone)


@asynccontextmanager
async def _opened(config: Config) -> AsyncIterator[Store]:
    options = DeltaFetch.from_config(config).options
    kind, folder = options.store, options.dir or config.state_dir
    if kind == "sqlite" and not (folder / FILE_NAME).exists():
        kind = "memory"  # An empty store, so that looking creates no file.
    store = await asyncio.to_thread(open_store, kind, folder, config.redis, Memory())
    try:
        yield store
    finally:
        await store.close()

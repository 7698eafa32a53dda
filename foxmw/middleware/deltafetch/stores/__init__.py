"""Where marks are kept. SQLite and Redis are imported only when used."""

from pathlib import Path

from foxmw.config.schema import RedisOptions
from foxmw.middleware.deltafetch.stores.memory import Memory, MemoryStore
from foxmw.middleware.deltafetch.stores.store import Store


def open_store(kind: str, folder: Path, redis: RedisOptions, memory: Memory) -> Store:
    """Blocks, and raises `StateError` if the store cannot be used."""
    if kind == "redis":
        from foxmw.middleware.deltafetch.stores.redis import RedisStore

        return RedisStore(redis)
    if kind == "sqlite":
        from foxmw.middleware.deltafetch.stores.sqlite import SqliteStore

        return SqliteStore(folder)
    return MemoryStore(memory)

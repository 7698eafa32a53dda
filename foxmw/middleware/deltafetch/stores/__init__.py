"""What layers remember of pages: DeltaFetch's marks, and sets of keys."""

from foxmw.config.schema import Config
from foxmw.middleware.deltafetch.stores.memory import Memory, MemoryStore
from foxmw.middleware.deltafetch.stores.sqlite import SqliteStore
from foxmw.middleware.deltafetch.stores.store import Store


def open_store(kind: str, config: Config, memory: Memory) -> Store:
    """Blocks, and raises `StateError` if the store cannot be used."""
    if kind == "redis":
        from foxmw.middleware.deltafetch.stores.redis import RedisStore  # redis-py is slow to import.

        return RedisStore(config.redis)
    return SqliteStore(config.state_dir) if kind == "sqlite" else MemoryStore(memory)

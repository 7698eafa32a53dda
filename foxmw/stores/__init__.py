"""What layers remember of pages: DeltaFetch's marks, and sets of keys."""

from foxmw.config.schema import Config
from foxmw.stores.memory import Memory, MemoryStore
from foxmw.stores.sqlite import SqliteStore
from foxmw.stores.store import Store


def open_store(kind: str, config: Config, memory: Memory) -> Store:
    """Blocks, and raises `StateError` if the store cannot be used."""
    if kind == "redis":
        from foxmw.stores.redis import RedisStore  # redis-py is slow to import.

        return RedisStore(config.redis)
    return SqliteStore(config.state_dir) if kind == "sqlite" else MemoryStore(memory)

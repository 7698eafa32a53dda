"""Connections to the Redis that the config names."""

from urllib.parse import urlsplit

import redis
import redis.asyncio
from redis.connection import parse_url
from redis.exceptions import ClusterCrossSlotError, ClusterError

from foxmw.config.schema import RedisOptions
from foxmw.errors import ConfigError, StateError

TIMEOUT = 5.0


def connect(options: RedisOptions, timeout: float | None = TIMEOUT) -> redis.asyncio.Redis:
    """A client that connects at its first command, and never sends a command twice."""
    # A client that makes its own pool retries ten times; one that is given a pool does not.
    pool = redis.asyncio.BlockingConnectionPool.from_url(options.url, socket_timeout=timeout)
    return redis.asyncio.Redis.from_pool(pool)


def check(options: RedisOptions) -> None:
    """Raises unless a single Redis server answers. It blocks."""
    where = address(options)
    try:
        pool = redis.ConnectionPool.from_url(options.url, socket_timeout=TIMEOUT)
        with redis.Redis.from_pool(pool) as client:
            # A cluster refuses keys of two slots. INFO would tell too, but many accounts may not run it.
            client.exists(f"{options.prefix}:{{a}}", f"{options.prefix}:{{b}}")
    except TypeError as error:
        raise ConfigError(f"redis.url has an option that is not known: {error}") from None
    except (redis.RedisError, OSError) as error:
        if isinstance(error, ClusterError | ClusterCrossSlotError) or "cluster mode" in str(error):
            raise StateError(f"Redis at {where} is a Redis Cluster, which is not supported") from None
        raise StateError(f"Cannot use Redis at {where}: {error}") from None


def address(options: RedisOptions) -> str:
    """The host and port, or the socket's path: what a message may say of the URL."""
    try:
        url, parts = parse_url(options.url), urlsplit(options.url)  # type: ignore[no-untyped-call]
    except ValueError:
        url = None
    # An @ past the host means that part of a password was read as the host or the port.
    if url is None or (parts.scheme != "unix" and "@" in parts.path + parts.query + parts.fragment):
        raise ConfigError(
            "redis.url: expected a URL such as redis://localhost:6379/0, rediss://... or unix://..., "
            "with any /, ?, # or @ in the password percent-encoded"
        )
    return str(url.get("path") or f"{url.get('host', 'localhost')}:{url.get('port', 6379)}")

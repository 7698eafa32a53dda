"""Connections to the Redis that the config names."""

from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import redis
import redis.asyncio
from redis.connection import parse_url
from redis.exceptions import ClusterCrossSlotError, ClusterError, NoPermissionError, ReadOnlyError

from foxmw.config.schema import RedisOptions
from foxmw.errors import ConfigError, StateError

TIMEOUT = 5.0
# A URL that other clients use too may set these. foxmw reads bytes, and must never send a command twice.
_IGNORED_OPTIONS = ("decode_responses", "encoding", "encoding_errors", "retry_on_timeout", "retry_on_error")


def connect(options: RedisOptions, timeout: float | None = TIMEOUT) -> redis.asyncio.Redis:
    """A client that connects at its first command, and never sends a command twice."""
    # A client that makes its own pool retries ten times; one that is given a pool does not.
    arguments = _arguments(redis.asyncio.connection.parse_url(options.url), timeout)
    arguments["connection_class"] = _leaving_replicas(arguments.get("connection_class", redis.asyncio.Connection))
    pool = redis.asyncio.BlockingConnectionPool(**arguments)
    return redis.asyncio.Redis.from_pool(pool)


def check(options: RedisOptions) -> None:
    """Raises unless a single Redis server answers and takes writes. It blocks."""
    where = address(options)
    try:
        pool = redis.BlockingConnectionPool(**_arguments(parse_url(options.url), TIMEOUT))  # type: ignore[no-untyped-call]
        with redis.Redis.from_pool(pool) as client:
            # A cluster refuses keys of two slots. INFO would tell too, but many accounts may not run it.
            client.exists(f"{options.prefix}:{{a}}", f"{options.prefix}:{{b}}")
            with suppress(NoPermissionError):
                client.pexpire(f"{options.prefix}:{{a}}", 1)
    except ReadOnlyError:
        raise StateError(f"Redis at {where} is a read-only replica: redis.url must name the primary") from None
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


def _arguments(from_url: Any, timeout: float | None) -> dict[str, Any]:
    return {"socket_timeout": timeout} | {key: value for key, value in from_url.items() if key not in _IGNORED_OPTIONS}


@cache
def _leaving_replicas(base: Any) -> Any:
    class Connection(base):  # type: ignore[misc]
        async def read_response(self, *args: Any, **kwargs: Any) -> Any:
            try:
                return await super().read_response(*args, **kwargs)
            except redis.ResponseError as error:
                if not any(sign in str(error) for sign in ("read only replica", "READONLY", "Link with MASTER")):
                    raise
                # After a failover the old primary stays up. Only a new connection can reach the new one.
                await self.disconnect()
                raise redis.ConnectionError("the server has become a replica") from error

    return Connection

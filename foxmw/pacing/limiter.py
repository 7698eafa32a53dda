"""Picks the backend that the config names."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor

from scrapy.utils.misc import load_object

from foxmw.clock import Clock
from foxmw.config.schema import Config
from foxmw.errors import ConfigError, StateError
from foxmw.events import Events
from foxmw.pacing.backend import Backend, Limiter
from foxmw.pacing.memory import MemoryBackend
from foxmw.pacing.shared.failover import Failover
from foxmw.pacing.shared.fleet import FleetBackend
from foxmw.urls import redact

logger = logging.getLogger(__name__)

HEALTH_TIMEOUT = 10.0


def open_limiter(config: Config, clock: Clock, events: Events) -> Limiter:
    """Resolves the backend and checks its health. It blocks, and needs no running event loop."""
    options = config.limiter
    if options.backend == "memory":
        return MemoryBackend(clock)
    path, name = options.backend, f"The limiter {options.backend}"
    if path == "redis":
        from foxmw import redis_client

        redis_client.check(config.redis)
        path, name = "foxmw.pacing.shared.redis.RedisBackend", f"Redis at {redis_client.address(config.redis)}"
    # Connections belong to the event loop that made them, so the check gets its own instance.
    trial = _build(path, config, clock)
    try:
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, _check(trial)).result()
    except Exception as error:
        raise StateError(f"{name} is not ready: {redact(str(error)) or type(error).__name__}") from None
    backend = _build(path, config, clock)
    if isinstance(backend, FleetBackend) and isinstance(trial, FleetBackend):
        backend.membership = trial.membership
    elif options.failure_mode == "local" and options.workers is None:
        logger.warning("%s does not count workers: set limiter.workers, or `local` takes whole limits.", name)
    return Failover(backend, options, clock, events)


def _build(path: str, config: Config, clock: Clock) -> Backend:
    try:
        backend: Backend = load_object(path)(config, clock)
    except Exception as error:
        raise ConfigError(
            "limiter.backend: expected memory, redis, or the import path of a class that takes "
            f"(config, clock), but {path!r} gave: {redact(str(error))}"
        ) from None
    if missing := [name for name in vars(Backend) if name[0] != "_" and not hasattr(backend, name)]:
        raise ConfigError(f"limiter.backend: {path} has no {', '.join(missing)}")
    return backend


async def _check(backend: Backend) -> None:
    async with asyncio.timeout(HEALTH_TIMEOUT):
        try:
            await backend.health()
        finally:
            await backend.close()

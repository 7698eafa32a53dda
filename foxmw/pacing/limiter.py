"""Picks the backend that the config names."""

import asyncio
import logging
import os
import time
from concurrent.futures import ThreadPoolExecutor

from scrapy.utils.misc import load_object

from foxmw.clock import Clock
from foxmw.config.schema import Config, Pacing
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
    if options.backend == "sqlite" or (options.backend == "auto" and _keeps_quotas_on_disk(config, clock)):
        from foxmw.pacing.shared.sqlite import SqliteBackend

        return SqliteBackend(config, clock, events)
    if options.backend in ("auto", "memory"):
        return MemoryBackend(clock)
    path, name = options.backend, f"The limiter {options.backend}"
    if path == "redis":
        from foxmw.state import redis_client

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


def _keeps_quotas_on_disk(config: Config, clock: Clock) -> bool:
    """Whether there is a quota, which a restart must not reset, and a place to count it."""
    every = (config.options(each, domain) for each in config.loaded.sections for domain in (None, *config.domains))
    layers = {id(options): options for options in every if options.enabled}.values()
    # A layer's options may be limits themselves, or have a section of them, such as those for each key.
    parts = [*layers, *(value for options in layers for _, value in options), *config.limiter.scopes.values()]
    if not any(isinstance(each, Pacing) and each.quota for each in parts):
        return False
    # A test's virtual time must not get into the counts of real runs.
    if clock.wall is not time.time and config.state_dir.name == Config().state_dir.name:
        return False
    folder = config.state_dir.absolute()
    if os.access(next(each for each in (folder, *folder.parents) if each.exists()), os.W_OK):
        return True
    logger.warning("%s cannot be written, so quotas start afresh in each run. Set state_dir to keep them.", folder)
    return False


def _build(path: str, config: Config, clock: Clock) -> Backend:
    try:
        backend: Backend = load_object(path)(config, clock)
    except Exception as error:
        raise ConfigError(
            "limiter.backend: expected auto, memory, sqlite, redis, or the import path of a class that takes "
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

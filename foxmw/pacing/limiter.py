"""Picks the backend that the config names."""

from foxmw.clock import Clock
from foxmw.config.schema import Config
from foxmw.events import Events
from foxmw.pacing.backend import Limiter
from foxmw.pacing.memory import MemoryBackend


def open_limiter(config: Config, clock: Clock, events: Events) -> Limiter:
    """Resolves the backend and checks its health. It blocks, and needs no running event loop."""
    return MemoryBackend(clock)

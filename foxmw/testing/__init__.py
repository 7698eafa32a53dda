"""Test middlewares and backends without a network and without waiting."""

from foxmw.testing.clock import FakeClock
from foxmw.testing.contract import BackendContract, SharedBackendContract
from foxmw.testing.fetcher import ScriptedFetcher, reply

__all__ = ["BackendContract", "FakeClock", "ScriptedFetcher", "SharedBackendContract", "reply"]

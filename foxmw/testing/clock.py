"""Virtual time."""

import asyncio
import selectors
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from foxmw.clock import Clock

T = TypeVar("T")


class FakeClock(Clock):
    """A clock that jumps to the next timer whenever nothing else is left to do.

    Give it to a `Client`, and run the test with `clock.run(main())`. `now()` starts at 0.
    """

    def __init__(self, wall: float = 1_700_000_000.0) -> None:
        self._elapsed, self._epoch = 0.0, wall

    def now(self) -> float:
        return self._elapsed

    def wall(self) -> float:
        return self._epoch + self._elapsed

    def advance(self, seconds: float) -> None:
        self._elapsed += seconds

    def run(self, main: Coroutine[Any, Any, T]) -> T:
        """As `asyncio.run`, on this clock. Raises if every task waits for something that cannot happen."""
        with asyncio.Runner(loop_factory=lambda: _VirtualLoop(self)) as runner:
            loop = runner.get_loop()
            assert isinstance(loop, _VirtualLoop)
            try:
                return runner.run(main)
            finally:
                loop.selector.threads += 1  # Closing the loop waits for a thread of its own.


class _JumpingSelector(selectors.DefaultSelector):
    def __init__(self, clock: FakeClock) -> None:
        super().__init__()
        self._clock = clock
        self.threads = 0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        # Work in a thread takes no virtual time.
        if ready := super().select(None if self.threads and timeout != 0 else 0):
            return ready
        if timeout is None:
            raise RuntimeError("Deadlock: every task is waiting, and no timer is set")
        self._clock.advance(timeout)
        return []


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self, clock: FakeClock) -> None:
        self._clock, self.selector = clock, _JumpingSelector(clock)
        super().__init__(self.selector)
        # Coarser than the rounding of a float, even after years of virtual time.
        self._clock_resolution = 1e-7

    def time(self) -> float:
        return self._clock.now()

    def run_in_executor(self, executor: Any, func: Callable[..., T], *args: Any) -> "asyncio.Future[T]":  # type: ignore[override]
        future = super().run_in_executor(executor, func, *args)
        self.selector.threads += 1
        future.add_done_callback(self._thread_done)
        return future

    def _thread_done(self, _: object) -> None:
        self.selector.threads -= 1

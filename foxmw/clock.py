"""The time, as something that tests can replace."""

import time


class Clock:
    """Tells the time. Waits use the event loop's timers, which `foxmw.testing.FakeClock` also drives."""

    now = staticmethod(time.monotonic)
    """Seconds that never go back."""
    wall = staticmethod(time.time)
    """Seconds since 1970, for what outlives the process."""

"""Where requests may go."""

from foxmw.middleware.guard.layer import Guard

__all__ = ["Guard"]

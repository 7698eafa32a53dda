"""The `foxmw` command."""

from foxmw.cli.app import main

__all__ = ["main"]

"""A status line that stays below the log on a terminal."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

from rich.console import Console
from rich.live import Live
from rich.text import Text


@contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """Gives a function that replaces the line's text."""
    console = Console(file=sys.stderr, soft_wrap=True)
    live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False)
    redraw = ""

    def show(line: str) -> None:
        nonlocal redraw
        text = Text(line, style="bold", end="")
        # Padded to the full width, so that whatever is printed next starts on a row of its own.
        text.truncate(console.width, pad=True)
        with console.capture() as drawing:
            live.update(text, refresh=True)
        redraw = drawing.get()
        write_above("")
        console.file.flush()

    def write_above(record: str) -> None:
        # Reuses the last drawing, since rich takes ten times as long as logging does for each record.
        console.file.write(f"\r\x1b[2K{record}{redraw}")

    # A terminal that has gone away must not fail the crawl's close.
    with suppress(OSError), live, ExitStack() as undo:
        console.show_cursor()  # Or a killed crawl would leave it hidden.
        stream = SimpleNamespace(write=write_above, flush=console.file.flush)
        for handler in logging.root.handlers:
            if isinstance(handler, logging.StreamHandler) and handler.stream is sys.stderr:
                undo.callback(handler.setStream, handler.setStream(stream))
        yield show

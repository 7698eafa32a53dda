"""A status line that stays below whatever else is written to the terminal."""

import asyncio
import atexit
import logging
import os
import sys
import threading
from contextlib import ExitStack, suppress
from typing import Any, TextIO

_ERASE = "\r\x1b[K"


def is_terminal(stream: object) -> bool:
    # LOG_STDOUT and the like put bare objects in the place of a stream.
    return hasattr(stream, "isatty") and bool(stream.isatty())


def is_free() -> bool:
    """Whether stderr is a terminal that no other crawl in this process draws on."""
    return is_terminal(sys.stderr) and os.environ.get("TERM") != "dumb" and not isinstance(sys.stderr, _Shared)


class StatusLine:
    """Build it in the event loop. It sets no mode of the terminal, so even a kill leaves that usable."""

    def __init__(self) -> None:
        self._terminal, self._loop = sys.stderr, asyncio.get_running_loop()
        self._lock = threading.RLock()
        self._text = ""
        self._visible = self._mid_line = False
        self._undo = ExitStack()
        # A forced stop skips the crawl's close.
        atexit.register(self.close)
        self._undo.callback(atexit.unregister, self.close)
        for handler in logging.root.handlers:
            if isinstance(handler, logging.StreamHandler) and handler.stream in (sys.stdout, sys.stderr):
                self._share(handler, "stream")
        self._share(sys, "stdout")
        self._share(sys, "stderr")

    def _share(self, owner: object, name: str) -> None:
        stream = getattr(owner, name)
        if is_terminal(stream):
            setattr(owner, name, _Shared(stream, self))
            self._undo.callback(setattr, owner, name, stream)

    def show(self, text: str) -> None:
        self._text = text
        self._draw()

    def close(self) -> None:
        with self._lock:
            self._text = ""
            self._erase()
            self._undo.close()

    def write_above(self, stream: TextIO, text: str) -> int:
        with self._lock:
            if self._visible:
                self._erase()
                # Not at once: a debugger or a prompt that stops the loop gets a clean line.
                if not self._loop.is_closed():
                    self._loop.call_soon_threadsafe(self._draw)
            if text:
                self._mid_line = not text.endswith("\n")
            return stream.write(text)

    def _draw(self) -> None:
        # A terminal that has gone away may not end the crawl.
        with self._lock, suppress(OSError):
            if self._text and not self._mid_line:
                # A line that wrapped could not be erased.
                width = (os.get_terminal_size(self._terminal.fileno()).columns or 80) - 1
                self._visible = True
                self._send(f"\r\x1b[1m{self._text[:width]}\x1b[0m\x1b[K")

    def _erase(self) -> None:
        if self._visible:
            self._visible = False
            with suppress(OSError):
                self._send(_ERASE)

    def _send(self, codes: str) -> None:
        self._terminal.write(codes)
        self._terminal.flush()


class _Shared:
    """A stream that moves the status line out of its way."""

    def __init__(self, stream: TextIO, line: StatusLine) -> None:
        self._stream, self._line = stream, line

    def write(self, text: str) -> int:
        return self._line.write_above(self._stream, text)

    def __getattr__(self, name: str) -> Any:
        # Such as `buffer`: whoever asks may write past us.
        self._line.write_above(self._stream, "")
        return getattr(self._stream, name)

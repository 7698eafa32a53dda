"""A reporter in a process of its own, on a real pseudo-terminal."""

import os
import pty
import re
import subprocess
import sys
import termios
from contextlib import suppress

import pytest

from tests.support.paths import ROOT

PROGRAM = """
import logging, sys
from tests.monitor.support import context_for, narrate, page_events

logging.basicConfig(level=logging.INFO, format="%(message)s")
streams = sys.stdout, sys.stderr, logging.root.handlers[0].stream

def script():
    yield from page_events("a-host-with-a-long-name.test", rate=0.5)
    yield 1
    logging.info("logged")
    yield 1
    print("printed")
    yield 1
    print("half", end="", flush=True)
    yield 1
    print(" a line")
    yield 1

narrate(context_for(LOGSTATS_INTERVAL=3, **{settings}), script(), lambda: 5)
assert streams == (sys.stdout, sys.stderr, logging.root.handlers[0].stream)
"""
COLUMNS = 40


def on_a_terminal(term="xterm", **settings):
    """All that the program wrote."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, COLUMNS))
    command = [sys.executable, "-c", PROGRAM.format(settings=settings)]
    env, output = {**os.environ, "TERM": term}, b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=env, cwd=ROOT) as child:
        os.close(theirs)
        with suppress(OSError):  # How Linux ends a terminal's output.
            while chunk := os.read(ours, 65536):
                output += chunk
    os.close(ours)
    assert child.returncode == 0, output
    return output.decode()


def screen(output):
    """The lines that a terminal is left with."""
    lines = []
    for written in output.split("\r\n"):
        line = ""
        for stroke in re.sub(r"\x1b\[\dm", "", written).split("\r"):
            text, erased, rest = stroke.partition("\x1b[K")
            line = text + rest if erased else text + line[len(text) :]
        lines.append(line)
    return lines


def test_the_live_line_fits_and_leaves_no_trace_among_other_output():
    output = on_a_terminal()
    drawn = re.findall(r"\x1b\[1m(.*?)\x1b\[0m", output)
    assert "5 queued" in drawn[0] and max(map(len, drawn)) == COLUMNS - 1
    assert screen(output)[:4] == ["logged", "printed", "half a line", "Requests by host:"]
    assert not any("queued" in line for line in screen(output))


@pytest.mark.parametrize("options", [{"term": "dumb"}, {"LOG_ENABLED": False}, {"FEEDS": {"stdout:": {}}}])
def test_progress_goes_to_the_log_where_a_live_line_does_not_belong(options):
    output = on_a_terminal(**options)
    assert "\x1b" not in output and "Progress: 1 page" in output


def test_a_log_file_gets_its_lines_beside_the_live_one():
    output = on_a_terminal(LOG_FILE="crawl.log")
    assert "\x1b[1m1 page" in output and "Progress: 1 page" in output

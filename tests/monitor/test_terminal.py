"""A reporter in a process of its own, on a real pseudo-terminal."""

import os
import pty
import subprocess
import sys
import termios
from contextlib import suppress

import pyte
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
    assert (sys.stdout, sys.stderr) == streams[:2]

narrate(context_for(LOGSTATS_INTERVAL=2, **{settings}), script(), lambda: 5)
assert streams == (sys.stdout, sys.stderr, logging.root.handlers[0].stream)
"""
COLUMNS = 40


def on_a_terminal(term="xterm", **settings):
    """All that the program wrote."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, COLUMNS))
    command = [sys.executable, "-c", PROGRAM.format(settings=settings)]
    env, output = {**os.environ, "TERM": term, "COLUMNS": str(COLUMNS)}, b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=env, cwd=ROOT) as child:
        os.close(theirs)
        with suppress(OSError):  # How Linux ends a terminal's output.
            while chunk := os.read(ours, 65536):
                output += chunk
    os.close(ours)
    assert child.returncode == 0, output
    return output.decode()


def screen(output):
    """The rows that a terminal is left with."""
    terminal = pyte.Screen(COLUMNS, 50)
    pyte.Stream(terminal).feed(output)
    assert not terminal.cursor.hidden
    return [row.rstrip() for row in terminal.display]


def test_the_live_line_stays_below_the_log_and_spoils_no_output():
    output = on_a_terminal()
    during = screen(output[: output.index("printed")])
    assert during[0] == "logged" and during[1].startswith("1 page") and during[2] == ""
    assert screen(output)[:4] == ["logged", during[1], "printed", "Requests by host:"]


def test_a_crawl_imports_nothing_that_only_a_terminal_a_report_or_an_endpoint_needs():
    program = "import sys, foxmw.monitor.reporter; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"rich", "prometheus_client", "foxmw.monitor.report"}.isdisjoint(modules)


@pytest.mark.parametrize("options", [{"term": "dumb"}, {"LOG_ENABLED": False}, {"FEEDS": {"stdout:": {}}}])
def test_progress_goes_to_the_log_where_a_live_line_does_not_belong(options):
    output = on_a_terminal(**options)
    assert "\x1b" not in output and "Progress: 1 page" in output


def test_a_log_file_gets_its_lines_beside_the_live_one():
    output = on_a_terminal(LOG_FILE="crawl.log")
    assert "\x1b[1m1 page" in output and "Progress: 1 page" in output

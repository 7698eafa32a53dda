"""Parses the command line, runs one command, and turns its end into an exit status."""

import io
import logging
import os
import sys
from argparse import SUPPRESS, ArgumentParser
from collections.abc import Sequence
from importlib.metadata import version

from foxmw.cli import check, explain, failed, get, init, schema, state, watch
from foxmw.cli.output import warn
from foxmw.errors import FoxmwError

COMMANDS = (init, check, explain, get, watch, failed, state, schema)
# As a shell reports the signals SIGINT and SIGPIPE.
INTERRUPTED, PIPE_CLOSED = 130, 141
_CONFIG_HELP = "the YAML file (default: FOXMW_CONFIG, else foxmw.yaml beside scrapy.cfg)"


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    logging.basicConfig(format="foxmw: %(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except (FoxmwError, OSError) as error:
        warn(str(error))
        return 1
    return status


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="foxmw",
        description="Sets up, checks and explains foxmw's config, and fetches pages through its chain.",
        epilog="Exit status: 0 on success, 1 on a failure, 2 on a wrong command line.",
    )
    parser.add_argument("--version", action="version", version=f"foxmw {version('foxmw')}")
    parser.add_argument("--config", metavar="FILE", help=_CONFIG_HELP)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in COMMANDS:
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.SUMMARY, description=module.SUMMARY)
        module.add_arguments(command)
        command.add_argument("--config", metavar="FILE", default=SUPPRESS, help=_CONFIG_HELP)
        command.set_defaults(run=module.run, usage_error=command.error)
    return parser

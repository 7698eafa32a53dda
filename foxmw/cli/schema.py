"""`foxmw schema`."""

from argparse import ArgumentParser, Namespace

from foxmw.cli.output import say_json
from foxmw.cli.project import Project
from foxmw.config.json_schema import json_schema

SUMMARY = "Print the JSON Schema of the config file, for editors."


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "Save it, and start foxmw.yaml with: # yaml-language-server: $schema=foxmw.schema.json"


def run(arguments: Namespace) -> int:
    say_json(json_schema(Project(arguments.config).base.config))
    return 0

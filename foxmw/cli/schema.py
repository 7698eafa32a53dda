"""`foxmw schema`."""

from argparse import ArgumentParser, Namespace

from foxmw.builder import load_config
from foxmw.cli.output import say_json, warn
from foxmw.cli.project import Project
from foxmw.config.json_schema import json_schema
from foxmw.errors import ConfigError

SUMMARY = "Print the JSON Schema of the config file, for editors."


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "Save it, and start foxmw.yaml with: # yaml-language-server: $schema=foxmw.schema.json"


def run(arguments: Namespace) -> int:
    try:
        config = Project(arguments.config).base.config
    except ConfigError as error:  # A user may want the schema in order to fix that config.
        warn(f"The schema has the built-in layers only. {error}")
        config = load_config()
    say_json(json_schema(config))
    return 0

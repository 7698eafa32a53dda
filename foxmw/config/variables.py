"""Expands `${VAR}` and `${VAR:-default}`."""

import os
import re

from foxmw.config.yaml_file import Unquoted

_REFERENCE = re.compile(r"\$\$\{|\$\{(?:([A-Za-z_][A-Za-z0-9_]*)(?::-((?:(?!\$\{)[^}])*))?\})?")


class UnsetVariable(ValueError):
    pass


def expand(value: object) -> object:
    """Text with its variables filled in, once. `$${` is a literal `${`, and an empty result is null."""
    if not isinstance(value, str) or "${" not in value:
        return value
    text = _REFERENCE.sub(_fill, value)
    return (Unquoted(text) if isinstance(value, Unquoted) else text) or None


def _fill(reference: re.Match[str]) -> str:
    name, default = reference.groups()
    if reference[0] == "$${":
        return "${"
    if name is None:
        raise ValueError("expected ${VAR} or ${VAR:-default}. Write $${ for a literal ${")
    if default is not None:
        return os.environ.get(name) or default
    # An empty variable is a mistake too: it would silently lift a limit or empty a list of hosts.
    if not os.environ.get(name):
        raise UnsetVariable(f"the environment variable {name} is not set, or is empty")
    return os.environ[name]

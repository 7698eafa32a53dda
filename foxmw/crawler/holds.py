"""Keeps hosts' holds in JOBDIR, so that a resumed job does not go before a Retry-After has ended."""

import json
from pathlib import Path

from foxmw.driver import Driver
from foxmw.errors import StateError
from foxmw.files import write_atomically

VERSION = 1


def load_holds(path: Path, driver: Driver) -> None:
    if not path.exists():
        return
    try:
        saved = json.loads(path.read_bytes())
        if saved["version"] != VERSION:
            raise ValueError(f"version {saved['version']}")
        holds = {name: float(until) for name, until in saved["holds"].items()}
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise StateError(f"{path} is damaged, or was written by a newer foxmw ({error})") from error
    clock, longest = driver.context.clock, driver.context.config.middleware.retry.max_retry_after
    for name, until in holds.items():
        driver.hosts[name].held_until = clock.now() + min(until - clock.wall(), longest)


def save_holds(path: Path, driver: Driver) -> None:
    now, wall = driver.context.clock.now(), driver.context.clock.wall()
    hosts = driver.hosts.entries.values()
    holds = {host.name: wall + host.held_until - now for host in hosts if host.held_until > now}
    write_atomically(path, json.dumps({"version": VERSION, "holds": holds}).encode())

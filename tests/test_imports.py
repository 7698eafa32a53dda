"""The package's shape, read from its source."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import foxmw

ROOT = Path(foxmw.__file__).parent
# A part may import from its own tier and from those below. All that is not listed is the core, at the bottom.
TIERS = [
    {"pacing", "monitor", "transport"},
    {"middleware"},
    {"builder", "driver"},
    {"client", "crawler", "testing"},
    {"cli", "__init__", "__main__"},
]
MODULES = {".".join(path.relative_to(ROOT.parent).with_suffix("").parts): path for path in ROOT.rglob("*.py")}


def imported_by(module):
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def module_of(name):
    """The module that a dotted name is, or is in."""
    found = [each for each in (name, f"{name}.__init__") if each in MODULES]
    return found[0] if found else module_of(name.rpartition(".")[0])


def tier(module):
    return next((number for number, parts in enumerate(TIERS, 1) if module.split(".")[1] in parts), 0)


IMPORTS = {(module, name) for module in MODULES for name in imported_by(module)}
EDGES = {(module, module_of(name)) for module, name in IMPORTS if name.split(".")[0] == "foxmw"}


def test_imports_run_one_way():
    assert EDGES and not {(module, target) for module, target in EDGES if tier(target) > tier(module)}


def test_no_modules_import_each_other():
    sorter = TopologicalSorter()
    for module, target in EDGES:
        sorter.add(module, target)
    order = list(sorter.static_order())
    assert all(order.index(target) < order.index(module) for module, target in EDGES)


def test_only_speedups_import_scrapys_private_names():
    private = {module for module, name in IMPORTS if name.startswith(("scrapy.", "twisted.")) and "._" in name}
    assert all(module.startswith("foxmw.crawler.speedups.") for module in private)


def test_every_public_name_loads_and_no_other():
    assert all(getattr(foxmw, name) is not None for name in foxmw.__all__)
    assert not hasattr(foxmw, "no_such_name")


def test_importing_the_package_loads_no_layer_and_no_engine():
    code = "import sys, foxmw; print(*(name in sys.modules for name in ('pydantic', 'scrapy.core.engine')))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["False", "False"]

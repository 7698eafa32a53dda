"""Sets up .venv, then runs the demo or the checks.

python3 dev.py demo                    crawl a local shop with foxmw and with stock Scrapy
python3 dev.py test [PYTEST ARGUMENTS] ruff, mypy and pytest; with no arguments, also a slice of the tests on the
                                       oldest Scrapy and without the speed-ups
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = BIN / "python"
PIP_INSTALL = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
OLDEST_PYTHON = (3, 11)
OLDEST_SCRAPY = "2.18.0"
# The tests that run again on the oldest Scrapy, and again without the speed-ups. tox runs the whole matrix.
SLICE = [
    *(f"tests/compat/test_{name}.py" for name in ("speedups", "no_harm", "engine", "middlewares", "cache")),
    "tests/crawler/test_incremental.py::test_a_page_is_skipped_only_if_its_callback_and_pipelines_succeeded[addon]",
    "tests/crawler/test_queue.py",
    *("-k", "not stock"),
]
# Each program that the tests need: its names on PATH, the first of which is Debian's package, and Homebrew's arguments.
PROGRAMS = [
    (["redis-server"], ["redis"]),
    (["chromium", "chromium-browser", "google-chrome"], ["--cask", "chromium"]),
]


def succeeds(*command, **variables):
    words = [str(word) for word in command]
    shown = [*(f"{name}={value}" for name, value in variables.items()), *words]
    print("+", " ".join(shown).replace(f"{ROOT}{os.sep}", ""), flush=True)
    path = os.pathsep.join([str(BIN), *os.get_exec_path()])
    return subprocess.run(words, cwd=ROOT, env={**os.environ, "PATH": path, **variables}).returncode == 0


def run(*command, **variables):
    if not succeeds(*command, **variables):
        sys.exit(1)


def install_package(extras=""):
    """Installs foxmw into .venv, unless that was done from this folder with this setup.cfg."""
    if not shutil.which("pip", path=str(BIN)):
        run(sys.executable, "-m", "venv", VENV)
    inputs = [os.fsencode(ROOT), (ROOT / "setup.cfg").read_bytes(), (ROOT / "pyproject.toml").read_bytes()]
    digest, stamp = hashlib.sha256(b"".join(inputs)).hexdigest(), VENV / ("installed" + extras)
    if not stamp.exists() or stamp.read_text() != digest:
        run(*PIP_INSTALL, "--editable", "." + extras)
        stamp.write_text(digest)
    # Where Python is told to write no bytecode, each crawl's process would compile the package again.
    run(PYTHON, "-m", "compileall", "-q", "foxmw")


def install_oldest_scrapy():
    """In a folder of its own, which PYTHONPATH then puts before the newest."""
    folder = VENV / f"scrapy-{OLDEST_SCRAPY}"
    if not folder.exists():
        run(*PIP_INSTALL, "--no-deps", "--target", folder, f"scrapy=={OLDEST_SCRAPY}")
    return str(folder)


def missing_programs():
    return [(names[0], formula) for names, formula in PROGRAMS if not any(map(shutil.which, names))]


def install_programs():
    missing = missing_programs()
    if missing and shutil.which("apt-get") and (os.geteuid() == 0 or shutil.which("sudo")):
        apt = [*(["sudo"] if os.geteuid() else []), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
        succeeds(*apt, "update")
        succeeds(*apt, "install", "--no-install-recommends", *(package for package, _ in missing))
    elif shutil.which("brew"):
        for _, formula in missing:
            succeeds("brew", "install", *formula)
    names = " and ".join(name for name, _ in missing_programs())
    if names:
        sys.exit(
            f"The tests need {names} on PATH, and this script could not install that. Please do, and run it again."
        )


def demo(arguments):
    install_package()
    run(PYTHON, ROOT / "examples" / "shop" / "demo.py", *arguments)


def test(arguments):
    install_package("[test,lint]")
    install_programs()
    run(PYTHON, "-m", "ruff", "check")
    run(PYTHON, "-m", "ruff", "format", "--check")
    run(PYTHON, "-m", "mypy")
    pytest = [PYTHON, "-m", "pytest", "-n", "3"]
    run(*pytest, *arguments)
    if not arguments:
        run(*pytest, *SLICE, PYTHONPATH=install_oldest_scrapy())
        run(*pytest, *SLICE, SPEEDUPS="off")


def main(command="", *arguments):
    if command in ("-h", "--help"):
        print(__doc__)
    elif command not in ("demo", "test"):
        sys.exit(__doc__)
    elif sys.version_info < OLDEST_PYTHON:
        sys.exit(f"foxmw needs Python 3.11 or later, and {sys.executable} is {sys.version.split()[0]}.")
    else:
        {"demo": demo, "test": test}[command](arguments)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)

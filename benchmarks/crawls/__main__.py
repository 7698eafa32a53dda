"""foxmw beside stock Scrapy on the same work, in one run, as Markdown tables. It needs Linux.

The exit status is 1 if the entrants of a scenario did not all get the same pages.
"""

import argparse
import os
import platform
import resource
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarks.crawls import bare, memory, pacing, parts, realistic
from benchmarks.crawls.bench import ENTRANTS, Bench, Unavailable

SCENARIOS = {
    scenario.__name__: scenario for module in (realistic, bare, pacing, memory, parts) for scenario in module.SCENARIOS
}


def positive(kind):
    def number(text):
        if not 0 < kind(text) < float("inf"):
            raise ValueError(text)
        return kind(text)

    return number


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.crawls",
        description=__doc__,
        epilog="scenarios:\n" + "\n".join(f"  {name:14}{each.__doc__}" for name, each in SCENARIOS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help="default: all")
    parser.add_argument("--seed", type=int, default=1, help="another seed gives other sites")
    parser.add_argument("--scale", type=positive(float), default=1.0, help="multiplies the size of each input")
    parser.add_argument("--rounds", type=positive(int), help="default: 1 to 5, by scenario")
    parser.add_argument("--entrant", action="append", choices=ENTRANTS, help="only this one; may be repeated")
    parser.add_argument("--profile", type=Path, metavar="DIR", help="write SCENARIO-ENTRANT.prof, from cProfile")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.scenarios if name not in SCENARIOS]:
        parser.error(f"there is no scenario {unknown[0]!r}; choose from {', '.join(SCENARIOS)}")
    return arguments


def print_head(table):
    print(f"\n{table.title}\n\n| {' | '.join(table.columns)} |\n|{'---|' * len(table.columns)}")


def main():
    arguments = parse_arguments()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    print(
        f"foxmw {version('foxmw')}, Scrapy {version('scrapy')}, Python {platform.python_version()},"
        f" {platform.machine()}, {os.cpu_count()} cores; seed {arguments.seed}, scale {arguments.scale:g}"
    )
    last_table, problems = None, []
    for name in arguments.scenarios or SCENARIOS:
        bench = Bench(name, arguments)
        try:
            for table, *cells in SCENARIOS[name](bench):
                if table != last_table:
                    print_head(last_table := table)
                print(f"| {' | '.join(map(str, cells))} |", flush=True)
        except Unavailable as reason:
            print(f"{name} did not run: {reason}", file=sys.stderr)
        problems += bench.problems
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()

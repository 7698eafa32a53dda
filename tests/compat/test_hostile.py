"""Hostile sites and projects: foxmw gets all that stock Scrapy gets. HOSTILE_SEEDS=100-300 picks other seeds."""

import os
from contextlib import ExitStack
from random import Random

import pytest

from foxmw.middleware.circuit_breaker.circuit import CircuitBreakerOptions
from tests.compat.hostile_project import HABITS, SPIDERS, crawl, settings_of
from tests.compat.hostile_site import HAZARDS, HOSTS, NAMES, HostileSite
from tests.compat.runner import ALL_ROUTES, settings_for

HANDS = 5
SEEDS = range(*map(int, os.environ.get("HOSTILE_SEEDS", f"0-{HANDS}").split("-")))
# The hazards at which foxmw may refuse on purpose, and the key that the log must then name.
PURPOSES = {"long_chain": "max_hops", "wall": "block_detector", "robots_down": "on_unreachable"}
PURPOSES |= {"key_elsewhere": "keep_headers"}
QUICK = {
    "guard": {"allow_private": ["127.0.0.1"]},
    "retry": {"base_delay": "2ms"},
    "block_detector": {"base_delay": "2ms"},
    "circuit_breaker": {"enabled": CircuitBreakerOptions().enabled, "base_timeout": "10ms", "max_timeout": "20ms"},
}
# Only a robots.txt that is going to answer is waited for.
DOMAINS = {"test": {"robots_txt": {"unreachable_wait": 0}}}
DOMAINS |= {name: {"robots_txt": {"unreachable_wait": "1m"}} for name in NAMES - {"robots-down.test"}}


def deal(names, seed, hands=1):
    """Each run of HANDS seeds shares one shuffled deck, so together they cover all of it."""
    deck = Random(seed // HANDS).sample(list(names), len(names))
    return [name for place, name in enumerate(deck) if (place - seed) % HANDS < hands]


@pytest.mark.parametrize("seed", SEEDS)
def test_foxmw_gets_every_page_and_file_that_scrapy_gets(spawn, tmp_path, authority, seed):
    hazards, habits, base = deal(HAZARDS, seed, hands=2), deal(HABITS, seed), SPIDERS[seed % len(SPIDERS)]
    print(base.__name__, hazards, habits)
    settings = settings_of(habits)
    settings["FOXMW"] = {"middleware": QUICK, "domains": DOMAINS if settings["ROBOTSTXT_OBEY"] else {}}
    # A learned rate costs seconds of waiting, so one seed of each run has it.
    settings["FOXMW"]["limiter"] = {"learn": seed % HANDS == 0}
    got, logs = {route: set() for route in ALL_ROUTES}, dict.fromkeys(ALL_ROUTES, "")

    def start(route, **more):
        site, folder = sites[route], tmp_path / route
        folder.mkdir(exist_ok=True)
        arguments = {"home": site.url(HOSTS[0], "/"), "proxies": site.proxies, "dead_proxy": site.dead_proxy}
        return spawn(crawl, settings_for(route, settings | more), base, habits, arguments, cwd=folder)

    def finish(children):
        for route, child in children.items():
            assert child.wait(120).result is not None, child.log
            got[route] |= child.result
            logs[route] += child.log

    with ExitStack() as stack:
        sites = {route: stack.enter_context(HostileSite(hazards, Random(seed), authority.server)) for route in got}
        if "JOBDIR" in settings:
            # Scrapy runs straight through: what a stop costs it depends on timing.
            stop = Random(seed).randint(2, 25)
            finish({route: start(route, CLOSESPIDER_ITEMCOUNT=stop) for route in ALL_ROUTES[1:]})
        finish({route: start(route) for route in ALL_ROUTES})

    assert len(got["stock"]) > 10 and "Spider error" not in logs["stock"]
    for route in ALL_ROUTES[1:]:
        excused = {hazard for hazard, key in PURPOSES.items() if key in logs[route].partition("Spider opened")[2]}
        lost = sorted(path for path, _ in got["stock"] - got[route] if path.split("/")[1] not in excused)
        assert not lost, f"{route} lost {lost}"

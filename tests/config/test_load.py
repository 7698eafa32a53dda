"""The order of the layers, and what follows from them."""

import json

import pytest
from scrapy import Spider
from scrapy.settings import Settings

from foxmw.builder import load_config
from foxmw.errors import ConfigError

PLACES = [
    "RETRY_TIMES",
    "foxmw.yaml:1",
    "FOXMW",
    "RETRY_TIMES in custom_settings",
    "FOXMW in custom_settings",
    "foxmw.yaml:2",
    "-s RETRY_TIMES",
    "-s FOXMW:1",
]


def retries(count):
    return {"middleware": {"retry": {"max_retries": count}}}


@pytest.mark.parametrize("last", range(len(PLACES)), ids=PLACES)
def test_each_layer_wins_over_all_before_it(project, last):
    settings, lines = Settings(), []
    steps = [
        lambda: settings.set("RETRY_TIMES", 10, "project"),
        lambda: lines.append("middleware: {retry: {max_retries: 11}}"),
        lambda: settings.set("FOXMW", retries(12), "project"),
        lambda: settings.set("RETRY_TIMES", 13, "spider"),
        lambda: settings.set("FOXMW", retries(14), "spider"),
        lambda: lines.append(f"spiders: {json.dumps({'a': retries(15), 'b': retries(99)})}"),
        lambda: settings.set("RETRY_TIMES", "16", "cmdline"),
        lambda: settings.set("FOXMW", json.dumps(retries(17)), "cmdline"),
    ]
    for step in steps[: last + 1]:
        step()
    (project / "foxmw.yaml").write_text("\n".join(lines))
    config = load_config(settings=settings, spider="a")
    assert config.middleware.retry.max_retries == 10 + last
    assert config.loaded.tree["middleware"]["retry"]["max_retries"].where == PLACES[last]


def test_foxmw_dicts_merge_although_scrapy_keeps_only_one(project, monkeypatch):
    class Own(Spider):
        custom_settings = {"FOXMW": {"middleware": {"retry": {"base_delay": 7}}}}

    (project / "merged_settings.py").write_text(f"FOXMW = {retries(9)}")
    monkeypatch.syspath_prepend(project)
    settings = Settings({"SETTINGS_MODULE": "merged_settings", "FOXMW": retries(9)})
    settings.set("FOXMW", '{"middleware": {"retry": {"max_delay": 8}}}', "cmdline")
    Own.update_settings(settings)
    retry = load_config(settings=settings, spidercls=Own).middleware.retry
    assert (retry.max_retries, retry.base_delay, retry.max_delay) == (9, 7, 8)


def test_the_file_and_relative_paths_are_found_from_the_projects_root(project, monkeypatch):
    (project / "foxmw.yaml").write_text("monitor: {report: out/r.html}\nmiddleware: {cookies: {path: jar}}")
    (project / "deep").mkdir()
    monkeypatch.chdir(project / "deep")
    config = load_config(settings=Settings())
    paths = config.file, config.state_dir, config.monitor.report, config.middleware.cookies.path
    assert paths == tuple(project / name for name in ("foxmw.yaml", ".foxmw", "out/r.html", "jar"))
    assert load_config().file is None


def test_foxmw_config_names_the_file_which_must_exist(project, monkeypatch):
    assert load_config(settings=Settings()).file is None
    with pytest.raises(ConfigError, match=r"FOXMW_CONFIG: there is no file .*other\.yaml"):
        load_config(settings=Settings({"FOXMW_CONFIG": "other.yaml"}))
    (project / "other.yaml").touch()
    monkeypatch.setenv("FOXMW_CONFIG", "other.yaml")
    assert load_config(settings=Settings()).file == project / "other.yaml"


def test_options_switch_a_section_on_unless_enabled_is_set_elsewhere(load):
    text = "middleware: {robots_txt: {ttl: 1h}, deltafetch: , autothrottle: {}}\nmonitor: {metrics: {port: 0}}"
    config = load(text)
    assert config.middleware.robots_txt.enabled and config.monitor.metrics.enabled
    assert not config.middleware.deltafetch.enabled and not config.middleware.autothrottle.enabled
    assert not load(text, settings=Settings({"ROBOTSTXT_OBEY": False})).middleware.robots_txt.enabled


def test_a_domains_options_switch_a_section_on_only_there(load):
    domains = "domains: {a.test: {ratelimit: {min_delay: 2}}, b.test: }\n"
    config = load(domains)
    sections = config.middleware, config.domains["a.test"], config.domains["b.test"]
    assert [each.ratelimit.enabled for each in sections] == [False, True, False]
    assert not load(domains + "middleware: {ratelimit: {enabled: false}}").domains["a.test"].ratelimit.enabled


@pytest.mark.parametrize(
    ("section", "rate"),
    [
        ("{enabled: true}", 1),
        ("{enabled: true, burst_size: 3}", 1),
        ("{enabled: true, min_delay: 10ms}", 0),
        ("{enabled: true, quota: {requests: 5, window: 1s}}", 0),
        ("{enabled: true, requests_per_sec: null, requests_per_minute: 120}", 2),
        ("{max_wait: 5s}", 0),
    ],
)
def test_only_an_explicit_enabled_with_no_limit_means_one_a_second(load, section, rate):
    assert load(f"middleware: {{ratelimit: {section}}}").middleware.ratelimit.rate == rate


def test_a_later_rate_replaces_an_earlier_one_in_the_other_unit(load):
    text = """
middleware: {ratelimit: {requests_per_sec: 10}}
domains: {a.test: {ratelimit: {requests_per_minute: 30}}}
spiders: {slow: {middleware: {ratelimit: {requests_per_minute: 6}}}}
"""
    assert load(text).domains["a.test"].ratelimit.rate == 0.5
    assert load(text, spider="slow").middleware.ratelimit.rate == 0.1


def test_a_domain_refines_the_base_and_its_parent_domains_key_by_key(load):
    config = load("""
middleware:
  ratelimit: {quota: {requests: 10, window: 1m}, burst_size: 2}
  retry: {hold: {403: 5m}, statuses: [500, 503]}
domains:
  api.a.test: {ratelimit: {quota: {requests: 5}}, retry: {hold: {"429": 1s}, statuses: [429]}}
  A.test.: {ratelimit: {requests_per_sec: 3}, shared: true}
  free.a.test: {ratelimit: {quota: null}, shared: false}
""")
    api, free = config.domains["api.a.test"], config.domains["free.a.test"]
    assert (api.ratelimit.rate, api.ratelimit.burst_size, api.shared) == (3, 2, True)
    assert (api.ratelimit.quota.requests, api.ratelimit.quota.window) == (5, 60)
    assert (api.retry.hold, api.retry.statuses) == ({403: 300, 429: 1}, {429})
    assert (free.ratelimit.quota, free.shared, free.retry) == (None, False, config.middleware.retry)


def test_a_domain_refines_even_the_command_line(load):
    settings = Settings({"RETRY_TIMES": "0"}, priority="cmdline")
    config = load("domains: {a.test: {retry: {max_retries: 5}}}", settings=settings)
    assert (config.middleware.retry.max_retries, config.domains["a.test"].retry.max_retries) == (0, 5)


def test_a_listed_layer_is_on_above_the_settings_and_below_the_file(load):
    listed = {f"foxmw.middleware.{name}": 540 for name in ("RobotsTxt", "RateLimit", "Metrics", "Retry")}
    settings = Settings({"ROBOTSTXT_OBEY": False, "DOWNLOADER_MIDDLEWARES": listed})
    config = load("middleware: {retry: {enabled: false}}", settings=settings)
    assert config.middleware.robots_txt.enabled and config.monitor.metrics.enabled
    assert config.middleware.ratelimit.rate == 1 and not config.middleware.retry.enabled


@pytest.mark.parametrize(
    "text", ["", "# nothing\n", "---\n", "middleware:\n  retry:\n    statuses:\ndomains:\nspiders:\n  a:\n"]
)
def test_empty_files_and_sections_set_nothing(load, text):
    assert load(text, spider="a").middleware.model_dump() == load_config().middleware.model_dump()


def test_a_file_that_ends_in_yml_is_not_ignored(project):
    (project / "foxmw.yml").write_text(json.dumps(retries(9)))
    with pytest.raises(ConfigError, match=r"foxmw\.yml: rename it to foxmw\.yaml"):
        load_config(settings=Settings())
    assert load_config(settings=Settings({"FOXMW_CONFIG": "foxmw.yml"})).middleware.retry.max_retries == 9

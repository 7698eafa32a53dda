import json

CONFIG = """\
middleware:
  ratelimit: {burst_size: 4}
domains:
  shop.test:
    shared: true
    ratelimit: {requests_per_sec: 7.5}
    robots_txt: {enabled: true}
"""


def test_each_limit_comes_with_its_place(foxmw, project, configure):
    project(DOWNLOAD_DELAY=2, DOWNLOAD_SLOTS={"www.shop.test": {"concurrency": 1}})
    configure(CONFIG)
    result = json.loads(foxmw("explain", "https://WWW.shop.test:8/", "--spider", "news", "--json").out)
    assert {key: tuple(limit.values()) for key, limit in result["limits"].items()}.items() >= {
        "ratelimit.requests_per_sec": (7.5, "foxmw.yaml:6"),
        "ratelimit.burst_size": (4, "foxmw.yaml:2"),
        "ratelimit.min_delay": (2, "DOWNLOAD_DELAY"),
        "concurrency.slots": (1, "DOWNLOAD_SLOTS"),
    }.items()
    assert result["options"]["retry.max_retries"] == {"value": 7, "source": "RETRY_TIMES in custom_settings"}
    assert result["budget"] == "shop.test" and "robots_txt" in result["chain"]


def test_another_hosts_rules_and_secrets_are_not_shown(foxmw, configure):
    configure(CONFIG + "redis: {url: 'redis://:hunter2@host'}")
    result = foxmw("explain", "https://me:hunter2@evilshop.test/?token=hunter2")
    assert "evilshop.test" in result.out
    assert not [word for word in ("7.5", "robots_txt", "hunter2") if word in result.out]


def test_every_kind_of_value_can_be_shown(foxmw, configure):
    configure("""
middleware:
  ratelimit: {quota: {requests: 20, window: 90s}}
  retry: {hold: {403: 5m}, when: builtins.bool}
  block_detector: {patterns: [{name: wall, status: 403, headers: {Server: x}}]}
limiter: {scopes: {search: {min_delay: 500ms}}}
""")
    text = foxmw("explain", "http://a.test", "--all").out
    assert all(part in text for part in ("{requests: 20, window: 90s}", "{403: 5m}", "name: wall", "search.min_delay"))
    options = json.loads(foxmw("explain", "http://a.test", "--all", "--json").out)["options"]
    assert options["retry.hold"]["value"] == {"403": 300}


def test_an_unknown_spider_is_an_error(foxmw, project):
    project()
    result = foxmw("explain", "http://a.test", "--spider", "new")
    assert result.code == 1 and "Did you mean 'news'" in result.err

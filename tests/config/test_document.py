"""What a document means, and how a wrong one is refused."""

import contextlib

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from scrapy.settings import Settings

from foxmw.builder import load_config
from foxmw.config.yaml_file import MAX_BYTES, parse_yaml
from foxmw.errors import ConfigError
from foxmw.meta import RequestOptions

STAMP = "tests.config.components.stamp"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (
            "ratelimit: {request_per_sec: 2}",
            "middleware.ratelimit.request_per_sec: unknown key. Did you mean 'requests_per_sec'?",
        ),
        ("retry: {per_domain: 2}", "belongs at middleware.concurrency.per_domain"),
        ("metrics: {}", "belongs at monitor.metrics"),
        ("retry: {max_retries:2}", "A colon needs a space"),
        ("retry: max_retries:\N{NO-BREAK SPACE}2", "a plain space"),
        ("retry: false", "expected a mapping, such as {enabled: true}"),
        ("retry: {base_delay: soon}", "base_delay: expected a duration"),
        ("retry: {base_delay: 1:30}", "base_delay: expected a duration"),
        ("retry: {base_delay: }", "base_delay: expected a duration"),
        ("retry: {max_retries: yes}", "expected a whole number"),
        ("retry: {max_retries: 1.5}", "expected a whole number"),
        ("retry: {max_retries: -1}", "expected at least 0"),
        ("retry: {enabled: maybe}", "expected true or false"),
        ("retry: {statuses: '500, 503'}", "expected a list"),
        ("retry: {statuses: [500, 50]}", "statuses.1: expected at least 100"),
        ("retry: {hold: {403: 1, '0403': 2}}", "repeated key"),
        ("retry: {enabled: true, enabled: false}", "repeated key, first on line 3"),
        ("retry: {when: no.such.thing}", "cannot import no.such.thing"),
        ("retry: {when: math.pi}", "expected the import path"),
        ("ratelimit: {requests_per_sec: 0}", "expected more than 0"),
        ("ratelimit: {requests_per_sec: nan}", "requests_per_sec: expected"),
        ("ratelimit: {requests_per_sec: 1, requests_per_minute: 2}", "not both"),
        ("ratelimit: {quota: {requests: 5}}", "quota.window: this key is required"),
        ("ratelimit: {spacing: Completion}", "Did you mean 'completion'?"),
        ("autothrottle: {min_delay: 5s, max_delay: 1s}", "expected at most max_delay"),
        ("guard: {deny_hosts: ['https://a.test/']}", "no scheme, port or path"),
        ("guard: {deny_hosts: ['a.test:80']}", "no scheme, port or path"),
        ("guard: {deny_hosts: ['*.a.test']}", "no wildcard"),
        ("guard: {deny_hosts: [*.a.test]}", "not valid YAML"),
        ("guard: {allow_private: [10.0.0.1/8]}", "a network such as"),
        ("custom: [{after: retry}]", "custom.0.class: this key is required"),
        (f"custom: [{{class: {STAMP}, before: retry, after: guard}}]", "not both"),
        (f"custom: {{class: {STAMP}}}", "expected a list"),
        ("block_detector: {patterns: [{name: x, body_contain: y}]}", "Did you mean 'body_contains'?"),
        ("block_detector: {disable: [cloudfare]}", "disable.0: 'cloudfare' is none of: cloudflare"),
        ("block_detector: {patterns: [{name: mine}]}", "patterns.0: 'mine' would match every page"),
        ("retry: !!python/object/apply:os.getcwd []", "tags are not supported"),
        ("retry: {max_retries: ${N}}", "put quotes around"),
        ("retry: {max_retries: '${N'}", "expected ${VAR}"),
        ("retry: {max_retries: '${FOXMW_UNSET}'}", "FOXMW_UNSET is not set"),
        ("retry: \x07", "no control characters"),
    ],
)
def test_a_refusal_gives_the_line_and_the_cause(refusal, line, words):
    message = refusal(f"# A comment\nmiddleware:\n  {line}\n")
    assert message.startswith("foxmw.yaml:3: ") and words in message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("domains:\n  Bücher.test:\n  xn--bcher-kva.test.:", "3: domains.xn--bcher-kva.test.: repeated key"),
        (
            "domains:\n  a.test:\n    cookies: {persist: true}",
            "3: domains.a.test.cookies.persist: cannot differ",
        ),
        ("spiders:\n  other:\n    limiter: {backend: redsi}", "3: spiders.other.limiter.backend"),
        ("spiders:\n  a:\n    spiders: {}", "3: spiders.a.spiders: unknown key"),
        ("middleware:\n  retry:\n    statuses:\n      - 500\n      - x", "5: middleware.retry.statuses.1"),
        ("middleware:\n\tretry: {}", "Indent with spaces"),
        ("state_dir: a\n---\nstate_dir: b", "3: expected one YAML document"),
        ("- a", "1: expected a mapping"),
        (b"\nstate_dir: caf\xe9\n", "2: expected UTF-8"),
    ],
)
def test_the_whole_file_is_checked(refusal, text, words):
    assert words in refusal(text)


@pytest.mark.parametrize(
    "key", ["file", "loaded", "middleware.concurrency.from_scrapy", "middleware.ratelimit.scrapy_jitter"]
)
def test_the_loaders_own_fields_are_neither_accepted_nor_suggested(refusal, key):
    names = key.split(".")
    message = refusal("".join(f"{{{name}: " for name in names) + "1" + "}" * len(names))
    assert names[-1] not in message.partition("unknown key")[2].replace("proxies.file", "") and "unknown key" in message


@pytest.mark.parametrize(
    "text",
    [
        "redis: {url: 'http://:hunter2@host'}",
        "redis: {url: ['redis://:hunter2@host']}",
        "redis: redis://:hunter2@host",
        "redis: {url:redis://:hunter2@host}",
        "redis: {password:hunter2}",
        "redis: {password: hunter2}",
        "redis: {url: 'redis://:hunter2@host}",
        "redis: {url: *hunter2}",
        "redis: {url: !hunter2 x}",
        "domains: {'https://me:hunter2@a.test': }",
        "limiter: {workers: '${SECRET}'}",
    ],
)
def test_no_refusal_repeats_a_secret(refusal, monkeypatch, text):
    monkeypatch.setenv("SECRET", "hunter2")
    assert "hunter2" not in refusal(text)


def test_the_schema_and_not_yaml_says_what_a_scalar_means(load):
    config = load("""
middleware:
  retry: {max_retries: 010, base_delay: "2", enabled: off, methods: get, statuses: 503}
  ratelimit: {requests_per_sec: 1e-1, burst_size: "3"}
  referer: {first: none}
  dedup: {ignore_params: [no, on, 1.10, 2027-01-01]}
  guard: {deny_hosts: Ads.test, allow_private: [127.1, "[::1]", "fd00::/8"]}
domains: {10.10: , no: }
""")
    layers, retry = config.middleware, config.middleware.retry
    assert (retry.max_retries, retry.base_delay, retry.enabled) == (10, 2, False)
    assert (retry.methods, retry.statuses) == ({"GET"}, {503})
    assert (layers.ratelimit.rate, layers.ratelimit.burst_size, layers.referer.first) == (0.1, 3, "none")
    assert layers.dedup.ignore_params == {"no", "on", "1.10", "2027-01-01"}
    assert layers.guard.deny_hosts == ("ads.test",)
    assert layers.guard.allow_private == ("127.0.0.1", "::1", "fd00::/8")
    assert list(config.domains) == ["10.0.0.10", "no"]


def test_a_custom_middlewares_options_keep_plain_types(load):
    options = "{n: 3, x: 0.5, flag: true, zip: 010, country: no, text: '3', list: [1, null], empty: {}}"
    found = load(f"middleware: {{custom: [{{class: {STAMP}, options: {options}}}]}}").middleware.custom[0].options
    expected = {"n": 3, "x": 0.5, "flag": True, "zip": "010", "country": "no", "text": "3"}
    assert repr(found) == repr(expected | {"list": [1, None], "empty": {}})


@pytest.mark.parametrize("option", ["requests_per_sec", "burst_size", "min_delay", "jitter"])
def test_a_boolean_is_no_number(option):
    with pytest.raises(ConfigError, match=f"{option}: expected a"):
        load_config({"middleware": {"ratelimit": {option: True}}})


def test_variables_expand_once_and_only_in_values(load, monkeypatch):
    monkeypatch.setenv("PASSWORD", "a: ${b} #")
    monkeypatch.setenv("EMPTY", "")
    config = load("""
redis:
  url: redis://:${PASSWORD}@host
  prefix: $${kept}$5
limiter:
  workers: ${EMPTY:-4}
monitor:
  report: ${FOXMW_UNSET:-}
""")
    assert (config.redis.url, config.redis.prefix) == ("redis://:a: ${b} #@host", "${kept}$5")
    assert (config.limiter.workers, config.monitor.report) == (4, None)


def test_only_the_running_spider_needs_its_variables(load, refusal):
    custom = f"custom: [{{class: {STAMP}, options: {{key: '${{FOXMW_UNSET}}'}}}}]"
    text = f"spiders: {{a: {{redis: {{url: '${{FOXMW_UNSET}}'}}, middleware: {{{custom}}}}}}}"
    assert load(text, spider="b").middleware.custom == ()
    assert "FOXMW_UNSET" in refusal(text, spider="a")


def test_anchors_merges_and_windows_files_work(load):
    text = """
domains:
  a.test: &polite {ratelimit: {min_delay: 2s}, shared: true}
  b.test: {<<: *polite, shared: false}
"""
    entry = load("\ufeff" + text.replace("\n", "\r\n")).domains["b.test"]
    assert (entry.ratelimit.min_delay, entry.shared) == (2, False)


def test_input_past_the_limits_is_refused(refusal):
    bomb = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
    assert "limit of 250,000 values" in refusal(bomb)
    assert "limit of 32" in refusal("[" * 40 + "]" * 40)
    assert "nest" in refusal("[" * 100_000)
    assert "limit of 2 MiB" in refusal("#" * (MAX_BYTES + 1))
    assert "no anchor" in refusal("a: &a [*a]")


def test_a_dict_that_holds_itself_is_refused():
    options = {}
    options["again"] = options
    with pytest.raises(ConfigError, match="nested deeper"):
        load_config({"middleware": {"custom": [{"class": STAMP, "options": options}]}})


def test_meta_gets_the_same_help():
    with pytest.raises(ConfigError, match="Did you mean 'max_wait'"):
        RequestOptions.checked({"maxwait": 1}, "meta")
    assert RequestOptions.checked({"skip": "retry"}, "meta").skip == ("retry",)


KEYS = [*load_config().all_keys(), ("spiders",), ("middleware", "ratelimit", "quota", "window")]
NAMES = st.sampled_from(sorted({key[-1] for key in KEYS} | {"a.test", "403", "class", "name", "<<"}))
# No dots, so that no text names a module that could be imported.
TEXT = st.text(st.characters(exclude_characters="."), max_size=8)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | TEXT | st.sampled_from(["1s", "${X:-1}", "~x"])
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES | SCALARS, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=400)
@given(st.lists(st.tuples(st.sampled_from(KEYS), VALUES), min_size=1, max_size=2))
def test_any_value_at_any_key_gives_a_config_or_a_config_error(assignments):
    document = {}
    for place, (key, value) in zip([(), ("spiders", "a")], assignments, strict=False):
        for name in reversed((*place, *key)):
            value = {name: value}
        document |= value
    for data in (
        lambda: document,
        lambda: parse_yaml(yaml.safe_dump(document, sort_keys=False).encode(), "f"),
    ):
        try:
            config = load_config(data(), spider="a")
        except ConfigError as error:
            assert str(error).isprintable()
        else:
            assert config.state_dir.is_absolute()


PIECES = st.sampled_from([*"[]{}:,-?&*!|>'\"#%@\n\t ", "a", "<<", ": ", "\n  ", "---", "domains", "\\ud800", "\xff"])


@settings(max_examples=400)
@given(st.lists(PIECES, max_size=12).map("".join).map(str.encode) | st.binary(max_size=20))
def test_any_bytes_give_a_config_or_a_config_error(content):
    with contextlib.suppress(ConfigError):
        assert load_config(settings=Settings({"FOXMW": content.decode(errors="replace")})).state_dir.is_absolute()
    with contextlib.suppress(ConfigError):
        assert isinstance(parse_yaml(content, "f"), dict | list | str | None)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("ratelimit: {}", "A key of that name belongs at middleware.ratelimit."),
        ("spiders: {s: {retry: {}}}", "A key of that name belongs at spiders.s.middleware.retry."),
        ("domains: {a.test: {per_domain: 1}}", "A key of that name belongs at domains.a.test.concurrency.per_domain."),
        ("domains: {a.test: {custom: []}}", "A key of that name belongs at middleware.custom."),
        ("spiders: {s: {domains: {a.test: {middleware: {}}}}}", "Put the layers directly under the host."),
    ],
)
def test_a_misplaced_key_is_told_where_it_belongs(refusal, text, advice):
    assert refusal(text).endswith(f"unknown key. {advice}")

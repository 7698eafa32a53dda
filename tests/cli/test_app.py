import json
import os

import pytest


@pytest.mark.parametrize("command", ["init", "check", "explain", "get", "watch", "state", "schema"])
def test_each_command_has_help_and_takes_a_config(foxmw, command):
    result = foxmw(command, "--help")
    assert result.code == 0 and "--config FILE" in result.out


@pytest.mark.parametrize(
    "line",
    [
        "",
        "fetch",
        "get example.com",
        "get file:///none",
        "watch http://a.test --every 0",
        "state forget",
        "state --marks",
    ],
)
def test_a_wrong_command_line_gives_status_2(foxmw, line):
    result = foxmw(*line.split())
    assert result.code == 2 and "usage:" in result.err


def test_broken_project_code_is_named(foxmw, project):
    project(SPIDER_MODULES=["no_such_module"])
    result = foxmw("check", "--spiders")
    assert result.code == 1 and "Cannot load the project's spiders" in result.err and "no_such_module" in result.err


def test_a_closed_pipe_ends_quietly(spawn):
    reader, writer = os.pipe()
    os.close(reader)
    process = spawn("schema", stdout=writer)
    os.close(writer)
    assert process.communicate(timeout=60)[1] == b"" and process.returncode == 141


def test_the_schema_has_the_users_keys_only(foxmw):
    text = foxmw("schema").out
    schema = json.loads(text)
    assert {"middleware", "domains", "spiders"} <= schema["properties"].keys() and not schema["additionalProperties"]
    assert not [name for name in ("slots", "loaded", "from_scrapy", "scrapy_jitter") if f'"{name}"' in text]
    assert "file" not in schema["properties"] and "auth" not in schema["$defs"]["Middlewares"]["properties"]


def test_the_schema_is_printed_even_for_a_bad_config(foxmw, configure):
    configure("middlewear: {}")
    result = foxmw("schema")
    assert result.code == 0 and "RetryOptions" in result.out and "middlewear" in result.err

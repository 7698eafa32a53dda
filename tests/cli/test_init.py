import re

from foxmw.builder import load_config


def test_init_shows_the_projects_settings_and_changes_nothing(foxmw, project, folder):
    project(DOWNLOAD_DELAY=2.5, FOXMW={"redis": {"url": "redis://:hunter2@host"}})
    before = foxmw("explain", "http://a.test/", "--all").out
    result = foxmw("init")
    text = (folder / "foxmw.yaml").read_text()
    assert result.code == 0 and '"foxmw.ChainMiddleware": 540' in result.out
    assert re.search("# min_delay: 2.5s .* From DOWNLOAD_DELAY", text) and "hunter2" not in text
    after = foxmw("explain", "http://a.test/", "--all").out
    assert after.partition("Limits")[2] == before.partition("Limits")[2] != ""


def test_every_commented_option_is_valid_and_at_its_default(foxmw, folder):
    foxmw("init")
    file = folder / "foxmw.yaml"
    file.write_text(re.sub(r"(?m)^( *)# ([a-z_.]+: )", r"\1\2", file.read_text()))
    config, unset = load_config(file), {"middleware": {"concurrency"}, "domains": True, "file": True}
    assert config.model_dump(exclude=unset) == load_config().model_dump(exclude=unset)
    assert list(config.domains) == ["example.com"]


def test_init_never_overwrites(foxmw, configure, folder):
    configure("mine: [")
    result = foxmw("init")
    assert result.code == 1 and "exists" in result.err and (folder / "foxmw.yaml").read_text() == "mine: ["


def test_a_file_elsewhere_needs_foxmw_config(foxmw):
    assert "FOXMW_CONFIG" in foxmw("init", "--config", "other.yaml").out
    assert foxmw("--config", "other.yaml", "check").out == "other.yaml is valid.\n"

import json

import pytest


def test_a_bad_file_gives_its_line_and_status_1(foxmw, configure):
    configure("middleware:\n  retry:\n    base_delay: soon\n")
    plain, as_json = foxmw("check"), foxmw("check", "foxmw.yaml", "--json")
    assert plain.code == as_json.code == 1 and "foxmw.yaml:3" in plain.err
    assert "foxmw.yaml:3" in json.loads(as_json.out)["error"]


def test_no_file_is_fine_unless_one_was_named(foxmw):
    assert [foxmw(*args).code for args in (["check"], ["check", "none.yaml"], ["check", "."])] == [0, 1, 1]


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ("custom: [{class: foxmw.middleware.Retry, options: {tries: 1}}]", "tries"),
        ("custom: [{class: foxmw.middleware.Retry}, {class: foxmw.middleware.Retry, after: retyr}]", "'retry'"),
    ],
)
def test_check_builds_each_spiders_chain(foxmw, configure, section, words):
    configure(f"spiders: {{a: {{middleware: {{{section}}}}}}}")
    result = foxmw("check")
    assert result.code == 1 and words in result.err


def test_spiders_shows_what_changes_for_each(foxmw, project, configure):
    project(ADDONS={"foxmw.Addon": 100})
    configure("spiders: {shop: {middleware: {deltafetch: {enabled: true}}}, nwes: }")
    result = foxmw("check", "--spiders")
    news, shop = result.out.split("\nshop: ")
    assert "up to 7 times" in news and "deltafetch" not in news and "earlier runs" in shop
    assert result.code == 0
    assert result.err == "foxmw: spiders.nwes names no spider of this project. Did you mean 'news'?\n"


def test_a_project_that_does_not_use_foxmw_is_told(foxmw, project):
    project()
    assert "do not switch foxmw on" in foxmw("check").err


def test_layers_listed_singly_are_the_whole_chain(foxmw, project):
    project(DOWNLOADER_MIDDLEWARES={"foxmw.middleware.RateLimit": 540})
    assert json.loads(foxmw("check", "--json").out)["chain"] == ["ratelimit"]

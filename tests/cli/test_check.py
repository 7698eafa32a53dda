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


def test_a_spider_whose_own_middlewares_leave_foxmw_out_is_named(foxmw, project):
    project({"shop": {"DOWNLOADER_MIDDLEWARES": {}}}, DOWNLOADER_MIDDLEWARES={"foxmw.ChainMiddleware": 540})
    result = foxmw("check", "--spiders")
    assert "shop: foxmw is off" in result.out and "foxmw is off for shop" in result.err


@pytest.mark.parametrize("place", ["project", "spider"])
def test_a_component_that_cannot_be_imported_is_an_error(foxmw, project, place):
    broken = {"DOWNLOADER_MIDDLEWARES": {"no_such.Middleware": 1}}
    project(**broken) if place == "project" else project({"shop": broken})
    result = foxmw("check", "--spiders")
    assert result.code == 1 and "no_such.Middleware" in result.err


def test_spiders_that_are_set_up_alike_share_a_paragraph(foxmw, project):
    project({f"s{n}": {"RETRY_TIMES": n % 2} for n in range(40)}, ADDONS={"foxmw.Addon": 100})
    out = foxmw("check", "--spiders").out
    assert out.count("and 15 more: guard") == 2 and len(out.splitlines()) < 25


def test_check_schema_and_explain_know_a_users_layer(foxmw, configure):
    text = "middleware: {custom: [{class: tests.own_layer.Courtesy}]}\ndomains: {a.test: {courtesy: {%s: 3s}}}"
    configure(text % "paus")
    assert "foxmw.yaml:2: domains.a.test.courtesy.paus: unknown key. Did you mean 'pause'?" in foxmw("check").err
    configure(text % "pause")
    assert "courtesy: requests name nobody" in foxmw("check", "--spiders").out
    assert set(json.loads(foxmw("schema").out)["$defs"]["CourtesyOptions"]["properties"]) >= {"contact", "pause"}
    explained = json.loads(foxmw("explain", "http://www.a.test/", "--json").out)
    assert explained["limits"]["courtesy.pause"] == {"value": 3, "source": "foxmw.yaml:2"}

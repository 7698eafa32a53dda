import pytest
from hypothesis import given
from hypothesis import strategies as st

from foxmw.errors import ConfigError
from foxmw.middleware.block_detector.page import MAX_BODY, MAX_TAGS
from foxmw.middleware.block_detector.signature import built_in
from tests.blocks.pages import CHALLENGE, PROSE, html, script, verdict

SLOW_DOWN = {
    "name": "mine",
    "status": [200],
    "body_contains": ["Zu SCHNELL", "Überlastet"],
    "headers": {"X-Shield": "On"},
    "min_size": 10,
    "max_size": 100,
}


@pytest.mark.parametrize(
    ("body", "status", "shield", "name"),
    [
        ("Das war zu schnell", 200, "turned on", "mine"),
        ("Wir sind überlastet", 200, "on", "mine"),
        ("Das war zu schnell", 404, "on", None),
        ("Das war zu schnell", 200, "off", None),
        ("Das war in Ordnung", 200, "on", None),
        ("Das war zu schnell" + "!" * 100, 200, "on", None),
    ],
)
def test_a_users_pattern_needs_all_its_conditions_in_any_case(body, status, shield, name):
    assert verdict(body, status, {"x-shield": shield}, patterns=[SLOW_DOWN]) == name


def test_a_users_text_is_found_in_the_pages_own_encoding():
    headers = {"Content-Type": "text/html; charset=cp1251"}
    patterns = [{"name": "mine", "body_contains": ["стоп"]}]
    assert verdict("<b>СТОП</b>".encode("cp1251"), 200, headers, patterns=patterns) == "mine"


def test_only_a_bounded_part_of_the_body_is_read():
    patterns = [{"name": "mine", "body_contains": ["halt"]}]
    assert verdict("halt" + " " * MAX_BODY, patterns=patterns) == "mine"
    assert verdict(" " * MAX_BODY + "halt", patterns=patterns) is None


@pytest.mark.parametrize("padding", [" " * MAX_BODY, "<i>" * MAX_TAGS], ids=["bytes", "tags"])
def test_a_page_past_the_limits_is_no_wall(padding):
    assert verdict(CHALLENGE + padding, 403) is None


def test_text_counts_however_deep_it_is_nested():
    assert verdict(html("Are you a robot?", "<font>" * 600 + PROSE * 100), 403) is None


def test_a_users_pattern_comes_first_unless_it_only_flags():
    mine = {"name": "mine", "status": [403]}
    assert verdict(CHALLENGE, 403, patterns=[mine]) == "mine"
    assert verdict(CHALLENGE, 403, patterns=[{**mine, "action": "flag"}]) == "cloudflare"


def test_a_disabled_pattern_matches_nothing():
    assert verdict(CHALLENGE, disable=["cloudflare"]) is None


def test_a_walls_source_served_as_a_file_is_no_block():
    assert verdict(CHALLENGE, 200, {"Content-Type": "text/plain"}) is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"disable": ["cloudfare"]}, "'cloudfare' is none of: cloudflare"),
        ({"patterns": [{"name": "mine"}]}, "'mine' would match every page"),
    ],
)
def test_a_mistake_in_the_patterns_is_named(options, message):
    with pytest.raises(ConfigError, match=message):
        verdict("", **options)


FRAGMENTS = [
    b"<",
    b"</",
    b">",
    b"<title>",
    b"</h1>",
    b"<script>",
    b"<input ",
    b"\0",
    b"\xff",
    b"captcha",
    b"&#",
]


@given(st.lists(st.sampled_from(FRAGMENTS) | st.binary(max_size=8)), st.sampled_from([200, 302, 403, 999]))
def test_any_bytes_get_a_verdict(parts, status):
    assert verdict(b"".join(parts), status) in {None, *(each.name for each in built_in())}


def test_a_page_with_everyday_scripts_gives_no_clue():
    code = "function f(a) { if (window['b']) return document.cookie; location.reload() }"
    everyday = html("Shop", PROSE + script(code)).lower()
    clues = {clue for each in built_in() if each.applies_to(200) for clue in each.clues}
    assert [clue for clue in clues if clue in everyday] == []

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foxmw.monitor.text import OTHER, Labels, duration, per_second, safe_error, safe_line


@given(st.text(st.characters(exclude_categories=())), st.integers(4, 80))
def test_any_text_is_shown_as_one_short_printable_line(text, width):
    line = safe_line(text, width)
    assert line.isprintable() and len(line) <= width


def test_urls_inside_a_message_are_redacted_and_the_rest_stays():
    message = "http://bob:hunter2@a.test/?token=abc is refused; see guard.allow_hosts"
    assert safe_line(message) == "http://***@a.test/?token=*** is refused; see guard.allow_hosts"


@pytest.mark.parametrize(
    ("message", "safe"),
    [
        ("ValueError: login failed, password=hunter2 user=ann", "ValueError: login failed, password=*** user=ann"),
        ("{'api_key': 'hun, ter2', 'page': 3}", "{'api_key': ***, 'page': 3}"),
        ('{"accessToken":"a\\"hunter2","n":1}', '{"accessToken":***,"n":1}'),
        ("{b'X-Api-Key': [b'hunter2'], b'Accept': [b'*']}", "{b'X-Api-Key': ***, b'Accept': [b'*']}"),
        ("sent Authorization: Basic hunter2, got 401", "sent Authorization: ***, got 401"),
        ("Cookie: a=hunter2; b=hunter2", "Cookie: ***"),
        ("refused Bearer hunter2", "refused Bearer ***"),
        ("wrong password 'hunter2' for ann", "wrong password *** for ann"),
        ("at postgres://ann:hunter2@db/shop?token=x&n=1", "at postgres://***@db/shop?token=***&n=1"),
    ],
)
def test_an_error_loses_the_values_that_are_named_like_secrets(message, safe):
    assert safe_error(message) == safe == safe_error(safe)


@pytest.mark.parametrize(
    "message",
    ["KeyError: 'price'", "SessionExpired: try later", "http://auth:8080/ failed: timeout", "a: OAuthError: no scope"],
)
def test_an_error_without_a_secret_stays_whole(message):
    assert safe_error(message) == message


def test_a_cut_never_exposes_half_a_credential():
    assert "hunter2" not in safe_line(f"http://bob:{'hunter2' * 100}@a.test/", 50)


def test_values_past_the_limit_share_a_label_and_earlier_ones_keep_theirs():
    labels = Labels(2)
    assert [labels[value] for value in ("a", 404, "c", "a")] == ["a", "404", OTHER, "a"]
    assert len(labels) == 2


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0.042, "42ms"), (0.9999, "1s"), (1.54, "1.5s"), (42.4, "42s"), (59.7, "1m00s"), (7500, "2h05m")],
)
def test_durations_are_short(seconds, text):
    assert duration(seconds) == text


@pytest.mark.parametrize(("rate", "text"), [(0, "0/s"), (0.222, "0.22/s"), (99.7, "100/s"), (1234, "1,234/s")])
def test_rates_are_short(rate, text):
    assert per_second(rate) == text

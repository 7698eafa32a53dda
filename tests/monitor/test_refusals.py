import logging

import pytest

from foxmw.events import Event
from foxmw.monitor import occurrences, refusals

REFUSALS = [
    "robots_disallowed", "robots_unreachable", "host_refused", "private_address", "bot_block",
    "invalid_redirect", "too_many_redirects", "quota_exhausted", "circuit_open", "limiter_unavailable",
]  # fmt: skip


@pytest.fixture
def refuse(caplog, monkeypatch, request):
    monkeypatch.setattr(occurrences, "MAX_REMEMBERED", getattr(request, "param", occurrences.MAX_REMEMBERED))
    caplog.set_level(logging.INFO, "foxmw")
    log = refusals.RefusalLog()
    return lambda host, reason, detail="": log(Event("failed", host, f"http://{host}/", reason=reason, detail=detail))


def test_each_refusal_is_logged_below_error_once_per_host_and_reason(refuse, caplog):
    for host in ("a.test", "b.test") * 3:
        for reason in REFUSALS:
            refuse(host, reason)
    assert len(caplog.records) == 2 * len(REFUSALS)
    assert all(record.levelno < logging.ERROR for record in caplog.records)


def test_other_failures_are_left_to_scrapy(refuse, caplog):
    for reason in ("timeout", "canceled", "ignored", "upstream_error", "error"):
        refuse("a.test", reason)
    assert not caplog.records


def test_the_line_keeps_the_key_and_drops_secrets(refuse, caplog):
    refuse("a.test", "host_refused", "http://a.test/?api_key=hunter2 is not in guard.allow_hosts")
    assert "guard.allow_hosts" in caplog.text and "hunter2" not in caplog.text


@pytest.mark.parametrize("refuse", [2], indirect=True)
def test_only_hosts_that_went_quiet_are_forgotten(refuse, caplog):
    for host in ("busy", "quiet", "busy", "new", "busy", "quiet"):
        refuse(host, "host_refused")
    assert [line.split("/")[2] for line in caplog.messages] == ["busy", "quiet", "new", "quiet"]

import json
import os
import pty

import pytest

from tests.support.origin import Reply, page, redirect, site, text

PNG = Reply(200, b"\x89PNG\r\n\x1a\n\x00\xff", [("Content-Type", "image/png")])


def test_get_follows_redirects_and_prints_the_text(foxmw, serve):
    origin = serve(site({"/": redirect("/b"), "/b": page(text="<script>x()</script><h1>Caf&eacute;</h1>", kb=0)}))
    assert foxmw("get", origin.url(), "--text").out == "A page\nCafé\n"
    result = json.loads(foxmw("get", origin.url(), "--json").out)
    assert (result["url"], result["status"]) == (origin.url("/b"), 200) and "<h1>" in result["text"]


def test_a_pipe_gets_the_exact_bytes(foxmw, serve):
    origin = serve(site({"/": PNG}))
    assert foxmw("get", origin.url()).raw == PNG.body
    assert "is not text" in foxmw("get", origin.url(), "--text").err


def test_a_terminal_gets_no_control_characters(spawn, serve):
    origin = serve(site({"/": page(text="<b>a\x1b]0;title\x07b</b>", kb=0)}))
    reader, terminal = pty.openpty()
    assert spawn("get", origin.url(), stdout=terminal).wait(60) == 0
    shown = os.read(reader, 10_000)
    os.close(reader)
    os.close(terminal)
    assert b"<b>a" in shown and b"\x1b" not in shown and b"\x07" not in shown


@pytest.mark.parametrize(
    ("reply", "words"),
    [(text("gone", 404), "answered 404"), (Reply(500), "answered 500"), (Reply(drop=True), "failed")],
)
def test_a_failure_gives_a_line_without_secrets_and_status_1(foxmw, serve, configure, reply, words):
    configure("middleware: {retry: {max_retries: 0}}")
    result = foxmw("get", serve(site({"/": reply})).url("/?api_key=hunter2"))
    assert (result.code, result.out) == (1, "") and words in result.err and "hunter2" not in result.err


def test_the_command_line_names_its_own_host_only(foxmw, serve, configure):
    other = serve(site({}))
    origin = serve(site({"/away": redirect(other.url())}))
    configure("domains: {127.1.0.1: {retry: {max_retries: 0}}}")
    assert foxmw("get", origin.url()).code == 0
    assert "private address" in foxmw("get", origin.url("/away")).err and not other.hits
    configure("middleware: {guard: {private: deny}}")
    assert "private address" in foxmw("get", origin.url()).err


def test_get_leaves_the_crawls_report_alone(foxmw, serve, configure, tmp_path):
    configure("monitor: {report: report.html}")
    (tmp_path / "report.html").write_text("last night")
    assert foxmw("get", serve(site({})).url()).code == 0 and (tmp_path / "report.html").read_text() == "last night"


def test_the_projects_robots_setting_holds_and_deltafetch_skips_nothing(foxmw, serve, project, configure):
    origin = serve(site({}), robots="User-agent: *\nDisallow: /secret")
    project(ROBOTSTXT_OBEY=True)
    configure("middleware: {deltafetch: {enabled: true}}")
    assert [foxmw("get", origin.url(path)).code for path in ("/", "/", "/secret")] == [0, 0, 1]

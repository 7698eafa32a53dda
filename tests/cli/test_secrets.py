import pytest

CONFIG = """
middleware:
  proxies: {urls: ["http://ann:hunter2@proxy.test:80", "proxy.test:81:ann:hunter2"], per_proxy: {concurrency: 2}}
domains:
  api.test:
    auth:
      headers: {X-Key: hunter2}
      oauth2: {token_url: "https://id.test/", client_id: hunter2, refresh_token: hunter2, params: {a: hunter2}}
      per_key: {quota: {requests: 5, per: day}}
"""


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("explain https://api.test --all", "http://***@proxy.test:81"),
        ("explain https://api.test --all --json", "X-Key"),
        ("check --spiders", "a pool of 2"),
        ("schema", "client_secret"),
    ],
)
def test_no_command_shows_a_secret(foxmw, project, configure, command, shown):
    project()
    configure(CONFIG)
    result = foxmw(*command.split())
    assert result.code == 0 and shown in result.out and "hunter2" not in result.out + result.err


def test_init_copies_no_secret_from_the_settings(foxmw, project, folder):
    project(FOXMW={"middleware": {"proxies": {"urls": ["proxy.test:81:ann:hunter2"]}}})
    assert foxmw("init").code == foxmw("check").code == 0
    assert "hunter2" not in (folder / "foxmw.yaml").read_text()

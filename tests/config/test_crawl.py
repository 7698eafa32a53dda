import json

from tests.support.origin import Reply, site


def test_a_crawl_merges_the_projects_dict_with_the_command_lines(serve, crawl, route):
    origin = serve(site({"/": Reply(500)}))
    project = {"FOXMW": {"middleware": {"referer": {"first": "none"}}}}
    given = json.dumps({"middleware": {"retry": {"base_delay": "1ms"}}})
    yaml = "middleware: {retry: {max_retries: 5}}"
    crawl([origin.url()], yaml, project, route=route, args=["-s", f"FOXMW={given}", "-s", "RETRY_TIMES=1"])
    assert [hit.headers.get("referer") for hit in origin.seen("/")] == [None, None]

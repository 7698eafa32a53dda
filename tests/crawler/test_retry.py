from pathlib import Path

from tests.support.origin import Reply, gaps, page, site

SPIDER = Path(__file__).with_name("retry_spider.py")


def test_a_post_is_sent_again_only_if_the_server_cannot_have_acted(serve, crawl, route):
    origin = serve(site({"/dropped": Reply(drop=True), "/slow": page(delay=60), "/busy": [Reply(408), page()]}))
    start = [{"url": origin.url(path), "method": "POST", "body": "x"} for path in ("/dropped", "/slow", "/busy")]
    start[1]["meta"] = {"download_timeout": 2}
    result = crawl(start, "middleware: {retry: {base_delay: 10ms, methods: [GET]}}", route=route)
    assert sorted(hit.path for hit in origin.seen()) == ["/busy", "/busy", "/dropped", "/slow"]
    assert result.paths == ["/busy"] and len(result.errors) == 2


def test_a_spider_has_its_say_on_retries_and_skips(serve, crawl):
    waiting = page(text="Not ready")
    links = page("/late", "/never", "/forbidden", "/late?print")
    origin = serve(site({"/": links, "/late": [waiting, page()], "/never": waiting, "/forbidden": Reply(403)}))
    result = crawl(
        [origin.url()],
        "middleware: {retry: {base_delay: 10ms, max_retries: 2}, depth_limit: {max: 1}}",
        {"HTTPCACHE_ENABLED": True, "DOWNLOADER_MIDDLEWARES": {"tests.crawler.retry_spider.NoPrintViews": 500}},
        spider=SPIDER,
    )
    assert result.paths == ["/", "/forbidden", "/late"] and not result.errors
    assert [len(origin.seen(path)) for path in ("/late", "/never", "/forbidden")] == [2, 3, 1]
    assert min(gaps(origin.seen("/never"))) > 0.25
    assert (result.stats["retry/reason_count/not ready"], result.stats["retry/max_reached"]) == (3, 1)
    assert result.stats["foxmw/skip/printable"] == 1

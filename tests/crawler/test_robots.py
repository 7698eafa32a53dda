from tests.support.origin import Reply, gaps, page, site, text


def test_the_http_cache_does_not_keep_a_failing_robots_txt(serve, crawl):
    answers = [text("", 503), text("User-agent: *\nDisallow: /private")]
    origin = serve(site({"/": page("/private")}), robots=lambda hit: answers.pop(0))
    result = crawl([origin.url()], settings={"ROBOTSTXT_OBEY": True, "HTTPCACHE_ENABLED": True})
    assert result.paths == ["/"] and [error["types"][0] for error in result.errors] == ["RobotsDisallowed"]
    assert result.stats["robotstxt/request_count"] == 2 and result.stats["robotstxt/forbidden"] == 1


def test_one_verdict_ends_all_the_pages_of_a_host_that_is_held(serve, crawl):
    holds = ["3", "300"]
    origin = serve(site({}), robots=lambda hit: Reply(503, headers=[("Retry-After", holds.pop(0))]))
    result = crawl([origin.url(f"/{n}") for n in range(30)], "middleware: {robots_txt: {unreachable_wait: 2.5s}}")
    assert [error["types"][0] for error in result.errors] == ["RobotsUnreachable"] * 30
    assert [hit.path for hit in origin.hits] == ["/robots.txt"] * 2 and gaps(origin.hits)[0] > 2.5


def test_a_refresh_waits_for_crawl_delay_like_a_page(serve, crawl):
    origin = serve(site({}), robots="User-agent: *\nCrawl-delay: 0.3")
    result = crawl([origin.url(f"/{n}") for n in range(3)], "middleware: {robots_txt: {ttl: 0}}")
    assert len(result.pages) == 3 and len(origin.seen("/robots.txt")) > 1
    assert origin.hits[-1].time - origin.hits[0].time > 0.25 * (len(origin.hits) - 1)


def test_a_crawl_accepts_a_longer_delay_than_a_client_and_says_what_it_costs(serve, crawl):
    origin = serve(site({}), robots="User-agent: *\nCrawl-delay: 120")
    result = crawl([origin.url()], "middleware: {robots_txt: {enabled: true}, ratelimit: {max_wait: 1s}}")
    assert "33.3 hours" in result.log and "more than robots_txt.max_crawl_delay" not in result.log


def test_a_start_request_for_robots_txt_shares_the_download(serve, crawl):
    origin = serve(site({}), robots="User-agent: *\nDisallow: /private")
    result = crawl([origin.url(path) for path in ("/robots.txt", "/a", "/private")], settings={"ROBOTSTXT_OBEY": True})
    assert result.paths == ["/a", "/robots.txt"] and [hit.path for hit in origin.hits] == ["/robots.txt", "/a"]


def test_the_status_of_robots_txt_decides_before_its_body_is_decoded(serve, crawl):
    origin = serve(site({}), robots=lambda hit: Reply(403, "Forbidden", [("Content-Encoding", "gzip")]))
    assert crawl([origin.url()], "middleware: {robots_txt: {unreachable_wait: 1s}}").paths == ["/"]


def test_a_failure_that_scrapy_left_in_the_http_cache_is_not_final(serve, crawl):
    origin = serve(site({}), robots=lambda hit: text("", 503 if len(origin.hits) == 1 else 404))
    settings = {"ROBOTSTXT_OBEY": True, "HTTPCACHE_ENABLED": True, "RETRY_ENABLED": False}
    assert crawl([origin.url()], settings=settings, route="stock").paths == ["/"]
    assert crawl([origin.url()], "middleware: {robots_txt: {unreachable_wait: 5s}}", settings).paths == ["/"]

import pytest
from hypothesis import given
from hypothesis import strategies as st
from protego import Protego

from foxmw.middleware.robots_txt.rules import MAX_SIZE, Rules

BROWSER_LIKE = "Mozilla/5.0 (compatible; FoxBot/2.1; +https://fox.test/bot)"


def allowed(text, path="/", agent="foxbot"):
    return Rules(text.encode() if isinstance(text, str) else text).allowed(f"https://shop.test{path}", agent)


@pytest.mark.parametrize(
    ("line", "agent", "applies"),
    [
        ("User-agent: FOXBOT", "foxbot", True),
        ("User-agent: foxbot", BROWSER_LIKE, True),
        ("User-agent: foxbot", b"FoxBot/2.1", True),
        ("User-agent: foxbot/1.0", "foxbot/2.1", True),
        ("User-agent: foxbot* # ours", "foxbot", True),
        ("User-agent: * and others", "foxbot", True),
        ("user agent foxbot", "foxbot", True),
        ("user agent fox", "foxbot", False),
        ("User-agent: fox", "foxbot", False),
        ("User-agent: bot", "foxbot", False),
        ("User-agent: foxbot-news", "foxbot", False),
        ("User-agent: foxbot", "foxbot-news", False),
        ("User-agent: Mozilla/4.0", BROWSER_LIKE, False),
        ("User-agent:", "foxbot", False),
    ],
)
def test_a_group_applies_by_whole_product_token(line, agent, applies):
    assert allowed(f"{line}\nDisallow: /", agent=agent) is not applies


def test_only_the_most_specific_group_counts_and_its_repeats_are_merged():
    text = "User-agent: *\nDisallow: /a\nUser-agent: x\nUser-agent: foxbot\nDisallow: /b\n"
    text += "User-agent: y\nDisallow: /c\nUser-agent: FoxBot\n\nUser-agent: z\nDisallow: /d"
    assert [allowed(text, path) for path in ("/a", "/b", "/c", "/d")] == [True, False, True, False]
    assert [allowed(text, path, "other") for path in ("/a", "/b")] == [False, True]


def test_an_empty_group_of_our_own_lifts_the_general_rules():
    assert allowed("User-agent: *\nDisallow: /\nUser-agent: foxbot\nDisallow:")


@pytest.mark.parametrize(
    ("rules", "path", "verdict"),
    [
        ("Disallow: /a\nAllow: /a/b", "/a/b/c", True),
        ("Allow: /a\nDisallow: /a/b", "/a/b/c", False),
        ("Disallow: /a\nAllow: /a", "/a", True),
        ("Disallow: /a", "/A", True),
        ("Disallow: /*.pdf$", "/x/y.pdf", False),
        ("Disallow: /*.pdf$", "/x/y.pdf?page=2", True),
        ("Disallow: /*.pdf$", "/x/y.pdf#page=2", False),
        ("Disallow: /*?sort=", "/list?sort=price", False),
        ("Disallow: /ü", "/%C3%BC", False),
        ("Disallow: /a", "/%61", False),
        ("Disallow: /a/b", "/a%2Fb", True),
        ("Disallow: /private", "/open/../private", False),
        ("Disallow: /private", "/open/%2e%2E/private", False),
        ("Disallow: /", "", False),
        ("Disallow: /", "/robots.txt", True),
        ("# \x0cDisallow: /\u2028Disallow: /", "/", True),
    ],
)
def test_the_longest_matching_rule_decides(rules, path, verdict):
    assert allowed(f"User-agent: *\n{rules}", path) is verdict


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf", b"\xef\xbb", b"# caf\xe9\n"])
@pytest.mark.parametrize("end", [b"\n", b"\r", b"\r\n"])
def test_byte_order_marks_bad_bytes_and_line_ends_hide_no_rule(start, end):
    assert not allowed(start + b"User-agent: *" + end + b"Disallow: /" + end)


def test_only_whole_lines_of_the_first_500_kib_count():
    head, last_whole, cut = "User-agent: *\n#", "\nDisallow: /last\n", "Disallow: /"
    text = head.ljust(MAX_SIZE - len(last_whole + cut)) + last_whole + cut + "cut\nDisallow: /late\n"
    assert [allowed(text, path) for path in ("/last", "/cut", "/late")] == [False, True, True]


@pytest.mark.parametrize(
    ("lines", "seconds"),
    [
        ("Crawl-delay: 2.5", 2.5),
        ("Request-rate: 3/1m", 20),
        ("Crawl-delay: 2\nRequest-rate: 1/5", 5),
        (f"Request-rate: 1/{'9' * 400}", 1e9),
        (f"Request-rate: {'9' * 400}/1", 0),
        *((f"Crawl-delay: {bad}", 0) for bad in ("-1", "nan", "inf", "soon")),
        ("Request-rate: 0/5", 0),
        ("Disallow:\nUser-agent: other\nCrawl-delay: 9", 0),
    ],
)
def test_the_delay_is_the_longer_of_crawl_delay_and_request_rate(lines, seconds):
    assert Rules(f"User-agent: *\n{lines}".encode()).crawl_delay("foxbot") == seconds


def test_sitemaps_belong_to_no_group():
    rules = Rules(b"Sitemap: https://shop.test/a.xml\nUser-agent: x\nSitemap: https://shop.test/b.xml")
    assert list(rules.sitemaps()) == ["https://shop.test/a.xml", "https://shop.test/b.xml"]


@pytest.mark.parametrize(
    "hostile",
    [
        "".join(f"User-agent: a{n}\n" for n in range(12_000)) + "".join(f"Allow: /x{n}\n" for n in range(12_000)),
        "Allow: /" + "*a" * 200_000 + "b\n",
        " " * 400_000 + "\n",
        "user" + " " * 400_000 + "\n",
        "User-agent: " + "a" * 400_000 + "!\n",
        "\n" * 400_000,
    ],
    ids=["agents-by-rules", "wildcards", "spaces", "half-a-field", "long-name", "blank-lines"],
)
def test_a_file_built_to_be_slow_is_still_read(hostile):
    assert not allowed(f"User-agent: *\n{hostile}Disallow: /a", "/" + "a" * 2000)


PIECES = ["User-agent", "Disallow", "Allow", "Crawl-delay", "Request-rate", *": /*$%#?[\n\r\0é1\\", "%2e", "..", "x"]
SOUP = st.lists(st.sampled_from(PIECES), max_size=30).map("".join)


@given(SOUP.map(str.encode) | st.binary(), SOUP, st.binary(max_size=8))
def test_any_file_gives_a_verdict_and_a_delay(body, path, agent):
    rules = Rules(b"User-agent: *\n" + body)
    assert rules.allowed(f"http://shop.test/{path}", agent) in (True, False) and rules.crawl_delay(agent) >= 0


LINES = [f"User-agent: {name}" for name in ("*", "ant", "bee")] + ["", "Crawl-delay: 3", "Sitemap: /s"]
LINES += [f"{field}: {path}" for field in ("Allow", "Disallow") for path in ("", "/", "/a", "/*b$")]


@given(st.lists(st.sampled_from(LINES), max_size=12), st.sampled_from(["/", "/a", "/ab"]))
def test_parsing_one_group_at_a_time_agrees_with_protego_on_the_whole_file(lines, path):
    text = "\n".join(lines)
    rules, whole = Rules(text.encode()), Protego.parse(text)
    for agent in ("ant", "bee", "cat"):
        assert rules.allowed(f"http://shop.test{path}", agent) == whole.can_fetch(path, agent)
        assert rules.crawl_delay(agent) == (whole.crawl_delay(agent) or 0)


PATHS = st.lists(st.sampled_from(["/", "a", "%61", "b", "%2F", "*", "$", "?", "é", "/index.html"]), max_size=4).map(
    "".join
)
RULE = st.tuples(st.sampled_from(["Allow: /", "Disallow: /", "disallow ", "Disallow:"]), PATHS).map("".join)


@given(st.lists(st.sampled_from(LINES) | RULE, max_size=15), PATHS)
def test_the_index_of_a_large_file_changes_no_verdict(lines, path):
    text = "\n".join(["User-agent: *", *lines])
    small, large = Rules(text.encode()), Rules(f"{text}\n{'#' * 10_000}".encode())
    for agent in ("ant", "cat"):
        assert large.allowed(f"http://shop.test/{path}", agent) == small.allowed(f"http://shop.test/{path}", agent)
        assert large.crawl_delay(agent) == small.crawl_delay(agent)


@pytest.mark.parametrize(("pattern", "is_slow"), [("/item/{}/*.json$", False), ("/*{}/*.json$", True)])
def test_only_many_rules_for_one_url_make_a_look_up_slow(pattern, is_slow):
    rules = Rules("\nDisallow: ".join(["User-agent: *", *map(pattern.format, range(6000))]).encode())
    url = "http://shop.test/item/77/a.json"
    assert not rules.allowed(url, "ant") and rules.is_slow(url, "ant") is is_slow

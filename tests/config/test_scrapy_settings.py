import pytest
from scrapy.settings import Settings

from foxmw.builder import load_config
from foxmw.config.differences import differences
from foxmw.errors import ConfigError
from tests.config import components

STOCK_RETRY = "scrapy.downloadermiddlewares.retry.RetryMiddleware"


def crawl_config(source=None, priority="project", **settings):
    return load_config(source or {}, settings=Settings(settings, priority))


def test_scrapys_defaults_do_not_carry_over_except_its_cap():
    layers = crawl_config().middleware
    assert (layers.concurrency.per_domain, layers.concurrency.from_scrapy) == (8, True)
    assert layers.model_dump(exclude={"concurrency"}) == load_config().middleware.model_dump(exclude={"concurrency"})


@pytest.mark.parametrize(
    ("name", "text", "layer", "option", "value"),
    [
        ("ROBOTSTXT_OBEY", "True", "robots_txt", "enabled", True),
        ("ROBOTSTXT_USER_AGENT", "fox", "robots_txt", "user_agent", "fox"),
        ("ROBOTSTXT_USER_AGENT", "fox", "robots_txt", "enabled", False),
        ("AUTOTHROTTLE_MAX_DELAY", "9", "autothrottle", "enabled", False),
        ("DOWNLOAD_DELAY", "0", "ratelimit", "enabled", False),
        ("DOWNLOAD_DELAY", "0.25", "ratelimit", "min_delay", 0.25),
        ("CONCURRENT_REQUESTS_PER_DOMAIN", "3", "concurrency", "per_domain", 3),
        ("CONCURRENT_REQUESTS_PER_IP", "3", "concurrency", "per_domain", 3),
        ("CONCURRENT_REQUESTS_PER_IP", "0", "concurrency", "per_domain", 8),
        ("RETRY_ENABLED", "0", "retry", "enabled", False),
        ("RETRY_TIMES", "2", "retry", "max_retries", 2),
        ("RETRY_HTTP_CODES", "500,404", "retry", "statuses", {404, 500}),
        ("RETRY_HTTP_CODES", "", "retry", "statuses", set()),
        ("REDIRECT_ENABLED", "False", "redirect", "enabled", False),
        ("REDIRECT_MAX_TIMES", "20", "redirect", "max_hops", 20),
        ("COOKIES_ENABLED", "false", "cookies", "enabled", False),
        ("REFERER_ENABLED", "0", "referer", "enabled", False),
        ("DEPTH_LIMIT", "4", "depth_limit", "max", 4),
    ],
)
def test_a_setting_carries_over_as_dash_s_gives_it(name, text, layer, option, value):
    assert getattr(getattr(crawl_config(priority="cmdline", **{name: text}).middleware, layer), option) == value


@pytest.mark.parametrize(
    "name", ["RETRY_TIMES", "ROBOTSTXT_OBEY", "DOWNLOAD_DELAY", "RETRY_HTTP_CODES", "DOWNLOAD_SLOTS", "FOXMW"]
)
def test_a_bad_setting_is_named(name):
    with pytest.raises(ConfigError, match=f"{name}.*(expected|unknown key)"):
        load_config(settings=Settings({name: {"soon": "soon"}}))


@pytest.mark.parametrize(
    ("settings", "own", "jitter"),
    [
        ({}, {}, 0.5),
        ({}, {"enabled": True, "max_wait": 5}, 0.5),
        ({"DOWNLOAD_DELAY_JITTER": 0.2}, {}, 0.2),
        ({"RANDOMIZE_DOWNLOAD_DELAY": False}, {}, 0),
        ({}, {"min_delay": 2}, None),
        ({}, {"jitter": 0.1}, None),
        ({}, {"spacing": "completion"}, None),
    ],
)
def test_scrapys_jitter_lasts_while_the_delay_is_scrapys(settings, own, jitter):
    pacing = crawl_config({"middleware": {"ratelimit": own}}, DOWNLOAD_DELAY=2, **settings).middleware.ratelimit
    assert (pacing.enabled, pacing.rate, pacing.min_delay, pacing.scrapy_jitter) == (True, 0, 2, jitter)


def test_lifting_scrapys_delay_brings_no_other_limit():
    config = crawl_config({"domains": {"a.test": {"ratelimit": {"min_delay": 0}}}}, DOWNLOAD_DELAY=2)
    pacing = config.domains["a.test"].ratelimit
    assert (pacing.rate, pacing.min_delay, pacing.scrapy_jitter) == (0, 0, None)


def test_a_concurrency_section_ends_scrapys_default_only_where_it_is():
    section = {"concurrency": {"enabled": True}}
    config = crawl_config({"domains": {"a.test": section, "b.test": {"shared": True}}})
    caps = [each.concurrency for each in (config.middleware, *config.domains.values())]
    assert [(cap.per_domain, cap.from_scrapy) for cap in caps] == [(8, True), (2, False), (8, True)]
    chosen = crawl_config({"middleware": section}, CONCURRENT_REQUESTS_PER_DOMAIN=5).middleware.concurrency
    assert (chosen.per_domain, chosen.from_scrapy) == (5, True)


def test_slots_carry_over_except_what_a_domain_says_anew():
    slots = {"www.a.test": {"delay": 3, "concurrency": 1}, "api": {"delay": 1, "jitter": 0}}
    config = crawl_config({"domains": {"a.test": {"ratelimit": {"min_delay": 1}}}}, DOWNLOAD_SLOTS=slots)
    base, own = config.middleware, config.domains["a.test"]
    assert (base.ratelimit.of_slot("www.a.test", None), base.ratelimit.of_slot("b.test", "api")) == (
        (3, 0.5),
        (1, 0),
    )
    assert (own.ratelimit.of_slot("www.a.test", None), own.concurrency.of_slot("www.a.test", None)) == (None, 1)
    assert config.middleware.ratelimit.enabled and not config.middleware.ratelimit.rate


def test_autothrottle_enabled_scrapys_way_has_scrapys_defaults():
    options = crawl_config(AUTOTHROTTLE_ENABLED=True, AUTOTHROTTLE_MAX_DELAY=9).middleware.autothrottle
    assert (options.enabled, options.target_concurrency, options.initial_delay) == (True, 1, 5)
    assert (options.min_delay, options.max_delay) == (0, 9)


def test_a_stock_middleware_set_to_none_is_off_until_the_file_or_a_listing_says_otherwise():
    settings = Settings({"DOWNLOADER_MIDDLEWARES": {STOCK_RETRY: None}})
    config = load_config({}, settings=settings)
    assert not config.middleware.retry.enabled
    assert any(line.startswith("retry: off, since") for line in differences(config, settings))
    assert load_config({"middleware": {"retry": {"enabled": True}}}, settings=settings).middleware.retry.enabled
    settings["DOWNLOADER_MIDDLEWARES"]["foxmw.middleware.Retry"] = 550
    assert load_config({}, settings=settings).middleware.retry.enabled


@pytest.mark.parametrize(
    ("settings", "layers"),
    [
        ({"DOWNLOADER_MIDDLEWARES": {STOCK_RETRY: None, components.OwnRetry: 550}}, {"retry"}),
        ({"DOWNLOADER_MIDDLEWARES": {"tests.config.components.OwnCookies": 700}}, {"cookies"}),
        (
            {"DOWNLOADER_MIDDLEWARES": {"scrapy_zyte_api.ScrapyZyteAPIDownloaderMiddleware": 633}},
            {"cookies", "concurrency", "autothrottle"},
        ),
        ({"DOWNLOADER_MIDDLEWARES": {components.OwnRetry: None, components.OwnRefresh: 580}}, set()),
        ({"DOWNLOADER_MIDDLEWARES": {STOCK_RETRY: 550}}, set()),
        ({"DOWNLOADER_MIDDLEWARES": {STOCK_RETRY: 90}}, {"retry"}),
        ({"EXTENSIONS": {components.OwnThrottle: 0}}, {"autothrottle"}),
        ({"SPIDER_MIDDLEWARES": {components.OwnDepth: 900}}, {"depth_limit"}),
        ({"DUPEFILTER_CLASS": "scrapy.dupefilters.BaseDupeFilter"}, {"dedup"}),
        ({"SCHEDULER": "scrapy.core.scheduler.Scheduler"}, set()),
        ({"ROBOTSTXT_PARSER": "scrapy.robotstxt.PythonRobotParser"}, {"robots_txt"}),
    ],
)
def test_a_projects_own_component_stays_in_charge(settings, layers):
    assert set(crawl_config({"use_scrapy": "referer"}, **settings).use_scrapy) == {"referer", *layers}


def test_pacing_is_not_carried_over_where_scrapys_slots_apply_it():
    settings = Settings({"DOWNLOAD_DELAY": 2, "AUTOTHROTTLE_ENABLED": True, "DOWNLOAD_SLOTS": {"a": {"delay": 1}}})
    config = load_config({"use_scrapy": ["autothrottle"]}, settings=settings)
    layers = config.middleware
    assert not (
        layers.ratelimit.enabled or layers.autothrottle.enabled or layers.concurrency.enabled or layers.ratelimit.slots
    )
    assert not [line for line in differences(config, settings) if line.startswith(("ratelimit", "concurrency"))]


def test_differences_name_what_changes_and_not_what_carries_over():
    settings = Settings({"DOWNLOAD_DELAY": 2, "REDIRECT_MAX_TIMES": 5})
    own = {
        "concurrency": {"per_domain": 3},
        "ratelimit": {"requests_per_minute": 30},
        "cookies": {"enabled": False},
    }
    lines = differences(load_config({"middleware": own}, settings=settings), settings)
    assert {
        "concurrency: 3 in flight to each host (Scrapy: 8)",
        "ratelimit: 30 a minute, for each host",
        "cookies: off (Scrapy: on)",
        "retry: up to 3 times (Scrapy: 2), backing off from 500ms; also 403, 407",
    } <= set(lines)
    assert not [line for line in lines if "hops" in line or "DOWNLOAD_DELAY" in line]

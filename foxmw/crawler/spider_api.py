"""What a spider can ask of foxmw."""

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from foxmw.config.values import parse_duration
from foxmw.crawler.callbacks import VISIT
from foxmw.crawler.runtime import Runtime
from foxmw.errors import ConfigError
from foxmw.urls import origin_of


def retry(response: Response, reason: str, after: float | str | None = None) -> Request | None:
    """From a callback: the same request again, to be yielded. It waits out a backoff, and at least `after` seconds.

    It uses one of the request's retries, and is None when they are used up.
    """
    visit = VISIT.get()
    if visit is None or response.request is None:
        raise ConfigError("foxmw.retry works only in a callback, in a crawl that has foxmw switched on.")
    driver = Runtime.of(visit.crawler).driver
    visit.fail("rejected", reason)
    job = driver.job(response.request)
    driver.context.retry_policy(job.lane.host).retry(job, reason, after=parse_duration(after or 0))
    if job.follow_up is None:
        return None
    request = driver.follow(job, job.follow_up)
    # The cache has already stored the response that the spider turned down.
    request.meta["dont_cache"] = True
    visit.retries.append(request)
    return request


def hold(crawler: Crawler, url: str, seconds: float | str) -> None:
    """Sends nothing to the URL's host for that long, on any worker. A hold only ever grows."""
    if "foxmw" not in vars(crawler):
        raise ConfigError("foxmw.hold works only in a crawl that has foxmw switched on.")
    host = origin_of(url if "://" in url else f"http://{url}").host
    driver = Runtime.of(crawler).driver
    driver.gate.hold(driver.hosts[host], parse_duration(seconds), "foxmw.hold()")

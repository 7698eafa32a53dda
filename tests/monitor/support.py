"""What the monitor's tests share."""

import asyncio
import urllib.request
from random import Random

from prometheus_client.parser import text_string_to_metric_families
from scrapy.settings import Settings

from foxmw.config.schema import Config, MonitorOptions
from foxmw.context import Context
from foxmw.events import Event, Events
from foxmw.monitor.progress import Backlog
from foxmw.monitor.reporter import Reporter
from foxmw.testing import FakeClock


def context_for(*, report=None, in_crawl=True, name="shop", **settings):
    config = Config(monitor=MonitorOptions(report=report))
    return Context(config, Settings(settings), name, in_crawl, None, FakeClock(), Random(1), Events(), None)


def page_events(host, status=200, rate=0.0, path="/", seconds=0.1):
    url = f"http://{host}{path}"
    return [
        Event("attempt", host, url, rate=rate),
        Event("response", host, url, status=status, seconds=seconds),
        Event("done", host, url, status=status),
    ]


def narrate(context, script, queued=lambda: 0, **backlog):
    """Runs a reporter in virtual time. The script holds events, and numbers of seconds to let pass."""

    async def main():
        reporter = Reporter(context, lambda: Backlog(queued(), **backlog))
        reporter.start()
        for step in script:
            if isinstance(step, Event):
                context.events.emit(step)
            else:
                await asyncio.sleep(step)
        await reporter.close("finished")

    context.clock.run(main())


def scrape(url):
    """{(name, label values in the order of their names): value}."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url, timeout=30) as response:
        families = text_string_to_metric_families(response.read().decode())
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in families
        for sample in family.samples
    }

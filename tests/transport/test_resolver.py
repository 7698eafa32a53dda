import asyncio
from ipaddress import ip_address

import pytest
from scrapy.exceptions import CannotResolveHostError, DownloadCancelledError

from foxmw.testing import FakeClock
from foxmw.transport.resolver import Resolver
from tests.support.wire import Names


def resolver_for(lookup, size=10):
    return Resolver(size=size, ttl=60, timeout=5, threads=1, lookup=lookup)


def test_requests_share_a_look_up_until_it_expires():
    names = Names(a=["127.0.0.1"])

    async def main():
        resolver = resolver_for(names)
        await asyncio.gather(*(resolver.resolve("a.test") for _ in range(5)))
        await asyncio.sleep(59)
        await resolver.resolve("a.test")
        assert len(names.asked) == 1
        await asyncio.sleep(2)
        await resolver.resolve("a.test")
        assert len(names.asked) == 2

    FakeClock().run(main())


@pytest.mark.parametrize(("size", "asked"), [(0, "abacab"), (2, "abcb"), (3, "abc")])
def test_the_cache_drops_the_least_recently_used_name(size, asked):
    names = Names(a=["127.0.0.1"], b=["127.0.0.2"], c=["127.0.0.3"])

    async def main():
        resolver = resolver_for(names, size)
        for name in "abacab":
            await resolver.resolve(f"{name}.test")

    FakeClock().run(main())
    assert "".join(host[0] for host in names.asked) == asked


def test_a_failure_is_not_remembered():
    names = Names()

    async def main():
        resolver = resolver_for(names)
        with pytest.raises(CannotResolveHostError, match=r"a\.test"):
            await resolver.resolve("a.test")
        names.names["a.test"] = ["127.0.0.1"]
        assert await resolver.resolve("a.test") == [ip_address("127.0.0.1")]

    FakeClock().run(main())


def test_a_look_up_outlives_a_cancelled_waiter_and_ends_at_its_timeout():
    async def main():
        resolver = resolver_for(lambda host: asyncio.sleep(100))
        first, second = (asyncio.create_task(resolver.resolve("a.test")) for _ in range(2))
        await asyncio.sleep(1)
        first.cancel()
        with pytest.raises(CannotResolveHostError, match="no answer in 5 seconds"):
            await second

    FakeClock().run(main())


def test_closing_ends_a_look_up():
    async def main():
        resolver = resolver_for(lambda host: asyncio.sleep(100))
        asyncio.get_running_loop().call_later(1, resolver.close)
        with pytest.raises(DownloadCancelledError):
            await resolver.resolve("a.test")

    FakeClock().run(main())

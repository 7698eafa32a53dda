import asyncio
import socket
from base64 import b64encode

import pytest
from scrapy.core.downloader.handlers.http11 import TunnelError
from scrapy.exceptions import DownloadConnectionRefusedError, DownloadTimeoutError, UnsupportedURLSchemeError

from foxmw.transport.errors import NotSent, ProxyFailed
from tests.support.wire import CLOSE, Names, Proxy, Socks, fetching
from tests.transport.test_connecting import refuse
from tests.transport.test_fetcher import fetch_once


def test_a_proxy_gets_the_whole_url_and_its_name_is_not_looked_up_or_vetted(wire):
    proxy, names = wire(kind=Proxy), Names()
    meta = {"proxy": f"ann:p%40s/s@127.0.0.1:{proxy.port}", "proxy_headers": {"X-Zone": "eu"}}
    fetch_once("http://bob:pw@site.test/a#b", {"names": names}, meta=meta, vet=refuse("127.0.0.1"))
    [request] = proxy.requests
    assert request.startswith(b"GET http://site.test/a HTTP/1.1\r\n") and not names.asked
    assert b"Proxy-Authorization: Basic " + b64encode(b"ann:p@s/s") in request and b"X-Zone: eu" in request


@pytest.mark.parametrize("secure_proxy", [False, True])
def test_a_tunnel_is_reused_only_with_its_credentials_which_stay_with_the_proxy(wire, authority, secure_proxy):
    server, names = wire(tls=authority.server), Names()
    proxy = wire(kind=Proxy, tls=authority.server if secure_proxy else None)

    async def main():
        async with fetching(names, authority.client) as fetch:
            for user in ("ann", "ann", "bob"):
                fields = {"meta": {"proxy": proxy.url()}, "headers": {"Proxy-Authorization": user}}
                assert (await fetch(server.url(host="site.test"), **fields)).body == b"hello"

    asyncio.run(main())
    connect = "CONNECT site.test:{0} HTTP/1.1\r\nHost: site.test:{0}\r\nProxy-Authorization: {1}\r\n\r\n"
    assert proxy.requests == [connect.format(server.port, user).encode() for user in ("ann", "bob")]
    assert len(server.requests) == 3 and b"Proxy" not in b"".join(server.requests) and not names.asked


@pytest.mark.parametrize(("reply", "message"), [(b"HTTP/1.1 407 Who\r\n\r\n", "'status': 407"), (CLOSE, "closed")])
def test_a_refused_tunnel_is_a_tunnel_error(wire, reply, message):
    proxy = wire({"site.test:443": reply}, kind=Proxy)
    with pytest.raises(TunnelError, match=message) as raised:
        fetch_once("https://site.test/", meta={"proxy": proxy.url(host="ann:secret@127.0.0.1")})
    assert isinstance(raised.value, ProxyFailed) and "secret" not in str(raised.value)


def test_a_socks4_proxy_is_refused_and_not_passed_over(wire):
    server = wire()
    with pytest.raises(UnsupportedURLSchemeError, match="proxy"):
        fetch_once(server.url(), meta={"proxy": f"socks4://127.0.0.1:{server.port}"})
    assert not server.peers


def test_the_environment_names_the_proxy_unless_no_proxy_or_meta_says_otherwise(wire, monkeypatch):
    server, proxy = wire(), wire(kind=Proxy)
    monkeypatch.setenv("http_proxy", proxy.url())
    monkeypatch.setenv("no_proxy", "site.test")
    fetch_once(server.url())
    fetch_once(server.url(host="site.test"))
    fetch_once(server.url(), meta={"proxy": None}, headers={"Proxy-Authorization": "secret"})
    assert (len(proxy.requests), len(server.requests)) == (1, 2) and b"secret" not in server.requests[1]


@pytest.mark.parametrize("form", ["{}", "//{}", "HTTP://{}/", " http://{}\r\n", "tcp://{}", "//ann:a://b@{}"])
def test_a_proxy_is_read_as_people_write_it(wire, form):
    proxy = wire(kind=Proxy)
    assert fetch_once("http://site.test/", meta={"proxy": form.format(f"127.0.0.1:{proxy.port}")}).status == 200


@pytest.mark.parametrize("scheme", ["socks5", "socks5h"])
@pytest.mark.parametrize("secure", [False, True])
def test_a_socks_proxy_gets_the_name_and_the_credentials_and_is_reused(wire, authority, scheme, secure):
    server, proxy = wire(tls=authority.server if secure else None), wire(kind=Socks, login=b"ann:p@:s")
    names = Names(proxy=["127.0.0.2", "127.0.0.1"])

    async def main():
        async with fetching(names, authority.client) as fetch:
            for _ in range(2):
                meta = {"proxy": f"{scheme}://ann:p%40:s@proxy.test:{proxy.port}"}
                assert (await fetch(server.url("/a", host="site.test"), meta=meta)).body == b"hello"

    with socket.socket() as held:
        held.bind(("127.0.0.2", proxy.port))
        asyncio.run(main())
    assert proxy.requests == [(b"site.test", server.port)] and names.asked == ["proxy.test"]
    assert all(each.startswith(b"GET /a ") and b"Proxy" not in each for each in server.requests)


def test_a_socks_proxy_needs_no_credentials(wire):
    server, proxy = wire(), wire(kind=Socks)
    assert fetch_once(server.url(host="site.test"), meta={"proxy": f"socks5://127.0.0.1:{proxy.port}"}).status == 200


@pytest.mark.parametrize(("login", "reason"), [("ann:secret", "authentication"), ("ann:secret%C3%A9", "ASCII")])
def test_a_socks_proxy_that_refuses_is_a_tunnel_error(wire, login, reason):
    proxy = wire(kind=Socks, login=b"ann:other")
    with pytest.raises(TunnelError, match=reason) as raised:
        fetch_once("http://site.test/", meta={"proxy": f"socks5://{login}@127.0.0.1:{proxy.port}"})
    assert isinstance(raised.value, ProxyFailed) and "secret" not in str(raised.value)


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
def test_a_dead_or_silent_proxy_is_to_blame(refusing, scheme):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for address, error, timeout in [
            (refusing.partition("://")[2], DownloadConnectionRefusedError, 20),
            ("unknown.test", DownloadConnectionRefusedError, 20),
            (f"127.0.0.1:{silent.getsockname()[1]}", DownloadTimeoutError, 0.1),
        ]:
            with pytest.raises(error) as raised:
                fetch_once(
                    "https://site.test/", {"timeout": timeout}, meta={"proxy": f"{scheme}://ann:secret@{address}"}
                )
            assert isinstance(raised.value, ProxyFailed) and "secret" not in str(raised.value)


def test_a_failure_beyond_the_tunnel_is_the_sites(wire, authority):
    server, proxy = wire(tls=authority.server), wire(kind=Proxy)
    with pytest.raises(NotSent, match="certificate") as raised:
        fetch_once(server.url(host="other.test"), {"tls": authority.client}, meta={"proxy": proxy.url()})
    assert not isinstance(raised.value, ProxyFailed)

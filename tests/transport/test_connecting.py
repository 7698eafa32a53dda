import asyncio
import os
import socket

import pytest
from scrapy.exceptions import (
    CannotResolveHostError,
    DownloadConnectionRefusedError,
    DownloadFailedError,
    DownloadTimeoutError,
    ResponseDataLossError,
)

from foxmw.errors import PrivateAddress
from foxmw.transport.errors import NotSent
from tests.support.wire import CLOSE, Names, fetching, job_for
from tests.transport.replies import START
from tests.transport.test_fetcher import fetch_once


def refuse(*addresses):
    def vet(address):
        if str(address) in addresses:
            raise PrivateAddress(str(address))

    return vet


def test_failures_to_connect_have_their_own_types(refusing):
    with pytest.raises(DownloadConnectionRefusedError):
        fetch_once(refusing)
    with pytest.raises(CannotResolveHostError):
        fetch_once("http://unknown.test/")


def test_a_timeout_before_the_request_is_written_says_so():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(DownloadTimeoutError) as raised:
        fetch_once(f"https://127.0.0.1:{silent.getsockname()[1]}/", {"timeout": 0.2})
    assert isinstance(raised.value, NotSent)


def test_the_next_address_is_tried_when_one_refuses(wire):
    server = wire()
    with socket.socket() as held:
        held.bind(("127.0.0.2", server.port))
        response = fetch_once(server.url(host="site.test"), {"names": Names(site=["127.0.0.2", "127.0.0.1"])})
    assert str(response.ip_address) == "127.0.0.1"


@pytest.mark.parametrize("host", ["127.0.0.1", "127.1", "0x7f.1", "2130706433"])
def test_a_literal_is_vetted_and_never_looked_up(wire, host):
    server, names = wire(), Names()
    with pytest.raises(PrivateAddress):
        fetch_once(server.url(host=host), {"names": names}, vet=refuse("127.0.0.1"))
    assert not server.peers
    assert fetch_once(server.url(host=host), {"names": names}).status == 200 and not names.asked


def test_only_an_address_that_passes_is_connected_to(wire):
    server, names = wire(), Names(site=["127.0.0.1", "127.0.0.2"])
    with socket.socket() as held, pytest.raises(DownloadConnectionRefusedError):
        held.bind(("127.0.0.2", server.port))
        fetch_once(server.url(host="site.test"), {"names": names}, vet=refuse("127.0.0.1"))
    assert not server.peers


def test_a_pooled_connection_is_vetted_again(wire):
    server = wire()

    async def main():
        async with fetching() as fetch:
            await fetch(server.url(host="site.test"))
            with pytest.raises(PrivateAddress):
                await fetch(server.url(host="site.test"), vet=refuse("127.0.0.1"))

    asyncio.run(main())
    assert len(server.requests) == 1


def test_connect_time_is_set_only_for_a_new_connection(wire):
    server = wire()
    first, second = job_for(server.url()), job_for(server.url())

    async def main():
        async with fetching() as fetch:
            await fetch(first)
            await fetch(second)

    asyncio.run(main())
    assert first.connect_time > 0 == second.connect_time


def test_https_gives_the_certificate_and_needs_no_close_notify(wire, authority):
    server = wire({"/": [START + b"\r\n" + bytes(900_000), CLOSE]}, tls=authority.server)
    response = fetch_once(server.url(host="site.test"), {"tls": authority.client})
    assert response.body == bytes(900_000) and "site.test" in str(
        response.certificate.original.to_cryptography().subject
    )


def test_close_notify_ends_a_body_though_the_socket_stays_open(wire, authority):
    server = wire({"/": [START + b"\r\nhello", lambda sock: sock.unwrap()]}, tls=authority.server)
    assert fetch_once(server.url(), {"tls": authority.client}).body == b"hello"


def test_a_broken_tls_record_is_data_loss(wire, authority):
    def garble(sock):
        os.write(sock.fileno(), b"\x17\x03\x03\x00\x20" + bytes(32))

    server = wire({"/": [START + b"Content-Length: 9\r\n\r\nhello", garble]}, tls=authority.server)
    with pytest.raises(ResponseDataLossError):
        fetch_once(server.url(), {"tls": authority.client})


@pytest.mark.parametrize(("host", "trusted"), [("site.test", False), ("other.test", True)])
def test_a_certificate_must_be_trusted_and_name_the_host(wire, authority, host, trusted):
    server, names = wire(tls=authority.server), Names(site=["127.0.0.1"], other=["127.0.0.1"])
    with pytest.raises(DownloadFailedError, match="certificate verify failed") as raised:
        fetch_once(server.url(host=host), {"names": names, "tls": authority.client if trusted else None})
    assert isinstance(raised.value, NotSent) and not server.requests

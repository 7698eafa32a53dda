import asyncio
import contextlib
import socket
import ssl
import threading

import pytest
import trustme
from OpenSSL import SSL
from scrapy.core.downloader.contextfactory import _load_context_factory_from_settings
from scrapy.exceptions import DownloadFailedError
from scrapy.settings import Settings
from scrapy.utils.test import get_crawler
from twisted.internet.protocol import Factory, Protocol
from twisted.internet.testing import StringTransport
from twisted.protocols.tls import TLSMemoryBIOFactory

from foxmw.config.schema import ClientOptions
from foxmw.transport import WebFetcher
from foxmw.transport.errors import NotSent
from foxmw.transport.tls import Tls, context_for
from foxmw.urls import origin_of
from tests.support.wire import CLOSE, Authority, Names, fetching, job_for, ok
from tests.transport.replies import START
from tests.transport.test_fetcher import fetch_once

KEY_SHARE = 51


def offer(hello):
    """A ClientHello's version, ciphers and extensions, in order and without its random parts."""
    at = 44 + hello[43]
    end = at + 2 + int.from_bytes(hello[at : at + 2])
    parts, at = [hello[9:11], hello[at:end]], end + 4
    while at < len(hello):
        kind, end = int.from_bytes(hello[at : at + 2]), at + 4 + int.from_bytes(hello[at + 2 : at + 4])
        parts.append((kind, end - at if kind == KEY_SHARE else hello[at + 4 : end]))
        at = end
    return parts


@pytest.mark.parametrize("host", ["site.test", "127.0.0.1"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"DOWNLOAD_VERIFY_CERTIFICATES": True},
        {"DOWNLOADER_CLIENT_TLS_CIPHERS": "DEFAULT:!DH"},
        {"DOWNLOADER_CLIENT_TLS_CIPHERS": None},
        {"DOWNLOAD_TLS_MAX_VERSION": "TLSv1.2"},
        {"DOWNLOAD_TLS_MIN_VERSION": "TLSv1.3"},
        {"DOWNLOAD_TLS_MIN_VERSION": "TLSv1.0"},
    ],
    ids=str,
)
def test_a_server_sees_the_handshake_of_scrapys_own_handler(host, settings):
    crawler, theirs, ours = get_crawler(settings_dict=settings), StringTransport(), []
    creator = _load_context_factory_from_settings(crawler).creatorForNetloc(host.encode(), 443)
    TLSMemoryBIOFactory(creator, True, Factory.forProtocol(Protocol)).buildProtocol(None).makeConnection(theirs)
    Tls(context_for(crawler.settings), origin_of(f"https://{host}"), ours.append).feed(b"")
    assert offer(b"".join(ours)) == offer(theirs.value())


def test_an_unknown_version_names_its_setting():
    with pytest.raises(ValueError, match="DOWNLOAD_TLS_MIN_VERSION value: 1.2"):  # noqa: RUF043
        context_for(Settings({"DOWNLOAD_TLS_MIN_VERSION": "1.2"}))


def test_a_crawl_warns_of_a_wrong_certificate_and_goes_on(wire, authority, caplog):
    server, options = wire(tls=authority.server), {"tls": context_for(Settings())}
    options["names"] = Names(site=["127.0.0.1"], other=["127.0.0.1"])
    assert {fetch_once(server.url(host=host), options).status for host in ("site.test", "127.0.0.1")} == {200}
    assert "Remote certificate" not in caplog.text
    assert fetch_once(server.url(host="other.test"), options).status == 200
    assert 'Remote certificate is not valid for hostname "other.test"' in caplog.text


@pytest.fixture
def fetch_by_default(authority, monkeypatch, tmp_path):
    """Fetches with a Client's own context, which trusts the test's authority."""
    authority.ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))

    async def main(url, **fields):
        fetcher = WebFetcher(ClientOptions(timeout=20), resolver=Names(site=["127.0.0.1"], other=["127.0.0.1"]))
        try:
            return await fetcher(job_for(url, **fields))
        finally:
            await fetcher.close()

    return lambda url, **fields: asyncio.run(main(url, **fields))


def test_a_client_refuses_a_wrong_name_and_an_unknown_authority(wire, authority, fetch_by_default):
    stranger = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("site.test").configure_cert(stranger)
    for tls, host in [(authority.server, "other.test"), (stranger, "site.test")]:
        server = wire(tls=tls)
        with pytest.raises(DownloadFailedError, match="certificate verify failed") as raised:
            fetch_by_default(server.url(host=host))
        assert isinstance(raised.value, NotSent) and not server.requests


def test_large_bodies_go_both_ways_and_need_no_close_notify(wire, authority, fetch_by_default):
    body = bytes(range(256)) * 4000
    server = wire({"/": [START + b"\r\n" + body, CLOSE]}, tls=authority.server)
    assert fetch_by_default(server.url(host="site.test"), method="PUT", body=body).body == body
    assert server.requests[0].endswith(body)


def test_session_keys_go_to_the_file_that_the_environment_names(wire, authority, monkeypatch, tmp_path):
    monkeypatch.setenv("SSLKEYLOGFILE", str(tmp_path / "keys"))
    fetch_once(wire(tls=authority.server).url(), {"tls": context_for(Settings())})
    assert "CLIENT_TRAFFIC_SECRET_0" in (tmp_path / "keys").read_text()


# ffdhe2048 of RFC 7919.
DH_PARAMETERS = """-----BEGIN DH PARAMETERS-----
MIIBCAKCAQEA//////////+t+FRYortKmq/cViAnPTzx2LnFg84tNpWp4TZBFGQz
+8yTnc4kmz75fS/jY2MMddj2gbICrsRhetPfHtXV/WVhJDP1H18GbtCFY2VVPe0a
87VXE15/V8k1mE8McODmi3fipona8+/och3xWKE2rec1MKzKT0g6eXq8CrGCsyT7
YdEIqUuyyOP7uWrat2DX9GgdT0Kj3jlN9K5W7edjcrsZCwenyO4KbXCeAvzhzffi
7MA0BM0oNC9hkXL+nOmFg/+OTxIy7vKBg8P+OxtMb61zO7X8vC7CIAXFjvGDfRaD
ssbzSibBsu/6iGtCOGEoXJf//////////wIBAg==
-----END DH PARAMETERS-----
"""


@pytest.mark.parametrize("renegotiates", [False, True])
def test_a_server_with_only_dhe_and_tls_1_2(authority, fetch_by_default, tmp_path, renegotiates):
    context = SSL.Context(SSL.TLS_METHOD)
    leaf = authority.ca.issue_cert("127.0.0.1", key_type=trustme.KeyType.RSA)
    leaf.private_key_and_cert_chain_pem.write_to_path(tmp_path / "leaf.pem")
    (tmp_path / "dh.pem").write_text(DH_PARAMETERS)
    context.use_certificate_file(str(tmp_path / "leaf.pem"))
    context.use_privatekey_file(str(tmp_path / "leaf.pem"))
    context.load_tmp_dh(str(tmp_path / "dh.pem"))
    context.set_max_proto_version(SSL.TLS1_2_VERSION)
    context.set_cipher_list(b"DHE-RSA-AES128-GCM-SHA256")

    def serve(listener):
        with listener.accept()[0] as sock:
            session = SSL.Connection(context, sock)
            session.set_accept_state()
            session.recv(4096)
            if renegotiates:
                session.renegotiate()
                session.do_handshake()
            session.sendall(ok())
            while sock.recv(4096):
                pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=(listener,), daemon=True).start()
        assert fetch_by_default(f"https://127.0.0.1:{listener.getsockname()[1]}/").body == b"hello"


@pytest.mark.parametrize("tls", [context_for(Settings()), ssl._create_unverified_context()], ids=["pyOpenSSL", "ssl"])
def test_a_response_that_comes_with_the_end_of_the_handshake_is_read(tls):
    context = Authority().server
    context.maximum_version = ssl.TLSVersion.TLSv1_2  # There the server has the last word.

    async def answer_unasked(reader, writer):
        incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        session = context.wrap_bio(incoming, outgoing, server_side=True)
        while not session.version():
            writer.write(outgoing.read())
            incoming.write(await reader.read(65536))
            with contextlib.suppress(ssl.SSLWantReadError):
                session.do_handshake()
        session.write(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nearly")
        writer.write(outgoing.read())
        await reader.read(65536)
        writer.close()

    async def main():
        async with await asyncio.start_server(answer_unasked, "127.0.0.1") as server, fetching(tls=tls) as fetch:
            return await fetch(f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}/")

    assert asyncio.run(main()).body == b"early"

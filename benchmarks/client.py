"""CPU a request of foxmw's Client beside bare aiohttp. The server runs in another process."""

import argparse
import asyncio
import gzip
import multiprocessing
import socket
import ssl
import time
from contextlib import asynccontextmanager

import aiohttp
import trustme
from scrapy import Request

import foxmw
from foxmw.builder import load_config
from foxmw.job import Job
from foxmw.limits import Host
from foxmw.transport import WebFetcher
from foxmw.urls import origin_of
from tests.support.origin import page

WORKERS = 16
ROUNDS = 3
CONFIG = {"middleware": {"guard": {"allow_private": ["127.0.0.1"]}, "concurrency": {"per_domain": WORKERS}}}
HEAD = (
    b"HTTP/1.1 200 OK\r\nServer: nginx\r\nDate: Fri, 01 Jan 2027 00:00:00 GMT\r\nConnection: keep-alive\r\n"
    b'Content-Type: text/html; charset=utf-8\r\nCache-Control: max-age=60\r\nETag: "1"\r\n'
)


def reply(kb, compressed):
    body = page(kb=kb).body.encode()
    if not compressed:
        return HEAD + b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
    body = gzip.compress(body)
    return HEAD + b"Content-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (
        len(body),
        body,
    )


def serve(listener, answer, certificate):
    class Server(asyncio.Protocol):
        def connection_made(self, transport):
            self.transport = transport

        def data_received(self, data):
            self.transport.write(answer)

    async def main():
        tls = None
        if certificate:
            certificate.configure_cert(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
        server = await asyncio.get_running_loop().create_server(Server, sock=listener, ssl=tls)
        await server.serve_forever()

    asyncio.run(main())


@asynccontextmanager
async def bare_aiohttp(tls):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls)) as session:

        async def fetch(url):
            async with session.get(url) as response:
                await response.read()

        yield fetch


@asynccontextmanager
async def default_chain(tls):
    fetcher = WebFetcher(load_config({}).client, tls=tls)
    async with foxmw.Client.from_config(CONFIG, fetcher) as client:
        yield client.fetch
    await fetcher.close()


@asynccontextmanager
async def fetcher_alone(tls):
    fetcher, jobs = WebFetcher(load_config({}).client, tls=tls), {}

    def fetch(url):
        origin = origin_of(url)
        if origin not in jobs:
            jobs[origin] = Job(Request(url, headers={"User-Agent": "foxmw"}), origin, Host(origin.host))
        return fetcher(jobs[origin])

    yield fetch
    await fetcher.close()


async def microseconds(client, base, count, tls):
    async with client(tls) as fetch:

        async def work(numbers):
            for number in numbers:
                await fetch(f"{base}/page/{number}")

        for size in (WORKERS, count):  # The first pass opens the connections.
            numbers, started = iter(range(size)), time.process_time()
            await asyncio.gather(*(work(numbers) for _ in range(WORKERS)))
        return (time.process_time() - started) / count * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=2000, help="in a small run; a large one has ten times more")
    count, authority, tls = (
        parser.parse_args().requests,
        trustme.CA(),
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
    )
    authority.configure_trust(tls)
    print("| pages | requests | aiohttp µs | Client µs | ratio | fetcher alone µs |\n|---|---|---|---|---|---|")
    for name, scheme, answer, requests in [
        ("20 KB", "http", reply(20, False), count),
        ("20 KB", "http", reply(20, False), count * 10),
        ("200 KB", "http", reply(200, False), count),
        ("20 KB, gzip, chunked", "http", reply(20, True), count),
        ("20 KB, https", "https", reply(20, False), count),
    ]:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            certificate = authority.issue_cert("127.0.0.1") if scheme == "https" else None
            server = multiprocessing.Process(target=serve, args=(listener, answer, certificate), daemon=True)
            server.start()
            base = f"{scheme}://127.0.0.1:{listener.getsockname()[1]}"
            theirs, ours, alone = (
                min(asyncio.run(microseconds(client, base, requests, tls)) for _ in range(ROUNDS))
                for client in (bare_aiohttp, default_chain, fetcher_alone)
            )
            server.terminate()
        print(f"| {name} | {requests} | {theirs:.0f} | {ours:.0f} | {ours / theirs:.2f} | {alone:.0f} |")


if __name__ == "__main__":
    main()

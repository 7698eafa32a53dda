"""Loopback servers that write exact bytes, and a proxy. Each connection has a thread."""

import contextlib
import select
import socket
import socketserver
import ssl
import threading
from ipaddress import ip_address

import trustme
from scrapy import Request

from foxmw.config.schema import ClientOptions
from foxmw.job import Job
from foxmw.limits import Host
from foxmw.transport import WebFetcher
from foxmw.urls import origin_of

CLOSE = object()


def ok(body=b"hello", *lines):
    return b"\r\n".join([b"HTTP/1.1 200 OK", b"Content-Length: %d" % len(body), *lines, b"", body])


def endless(start, piece):
    def send(sock):
        sock.sendall(start)
        while True:
            sock.sendall(piece)

    return send


class Wire(socketserver.ThreadingTCPServer):
    """Answers by path. A reply is bytes, CLOSE, a function of the socket, or a list of those."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, replies=None, *, tls=None, host="127.0.0.1"):
        super().__init__((host, 0), None)
        self.replies, self.tls, self.port = replies or {}, tls, self.server_address[1]
        self.requests, self.peers, self.ended = [], [], []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def url(self, path="/", host=None):
        return f"{'https' if self.tls else 'http'}://{host or self.server_address[0]}:{self.port}{path}"

    @property
    def open(self):
        return len(self.peers) - len(self.ended)

    def finish_request(self, sock, peer):
        self.peers.append(peer[0])
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError):
            sock = self.tls.wrap_socket(sock, server_side=True) if self.tls else sock
            with sock, sock.makefile("rb") as file:
                while (request := self.read(file)) and self.answer(sock, request):
                    pass
        self.ended.append(peer[0])

    def read(self, file):
        request, length = b"", 0
        while not request.endswith(b"\r\n\r\n"):
            if not (line := file.readline()):
                return None
            if line.startswith(b"Content-Length:"):
                length = int(line.split(b":")[1])
            request += line
        self.requests.append(request := request + file.read(length))
        return request

    def answer(self, sock, request):
        reply = self.replies.get(request.split()[1].decode(), ok())
        for step in reply if isinstance(reply, list) else [reply]:
            if step is CLOSE:
                return False
            step(sock) if callable(step) else sock.sendall(step)
        return True


class Proxy(Wire):
    """Tunnels to a port of 127.0.0.1, whatever the name. It answers other requests itself."""

    def answer(self, sock, request):
        method, target, _ = request.decode().split(" ", 2)
        if method != "CONNECT" or target in self.replies:
            return super().answer(sock, request)
        with socket.create_connection(("127.0.0.1", int(target.rpartition(":")[2]))) as server:
            sock.sendall(b"HTTP/1.0 200 Connection established\r\n\r\n")
            relay(sock, server)
        return False


class Socks(Wire):
    """A SOCKS5 proxy to a port of 127.0.0.1, whatever the name. `login` is the `user:password` that it demands."""

    def __init__(self, login=None):
        self.login = login
        super().__init__()

    def finish_request(self, sock, peer):
        with contextlib.suppress(OSError), sock.makefile("rb") as file:

            def field():
                return file.read(file.read(1)[0])

            file.read(1), field()
            sock.sendall(b"\5\2" if self.login else b"\5\0")
            if self.login:
                file.read(1)
                if field() + b":" + field() != self.login:
                    sock.sendall(b"\1\1")
                    return
                sock.sendall(b"\1\0")
            assert file.read(4) == b"\5\1\0\3"  # Connect, to a name.
            self.requests.append((field(), port := int.from_bytes(file.read(2))))
            with socket.create_connection(("127.0.0.1", port)) as server:
                sock.sendall(b"\5\0\0\1" + bytes(6))
                relay(sock, server)


def relay(client, server):
    while data := (source := select.select([client, server], [], [])[0][0]).recv(65536):
        (server if source is client else client).sendall(data)


class Authority:
    """Issues the certificate of site.test and 127.0.0.1."""

    def __init__(self):
        self.ca = ca = trustme.CA()
        self.server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        ca.issue_cert("site.test", "127.0.0.1", common_name="site.test").configure_cert(self.server)
        self.client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        ca.configure_trust(self.client)


class Names:
    """A resolver that knows only these names."""

    def __init__(self, **names):
        self.names, self.asked = {f"{name}.test": value for name, value in names.items()}, []

    async def __call__(self, host):
        self.asked.append(host)
        if host not in self.names:
            raise socket.gaierror("unknown name")
        return [ip_address(address) for address in self.names[host]]


def job_for(url, vet=None, **fields):
    request = Request(url, **fields)
    origin = origin_of(request.url)
    job = Job(request, origin, Host(origin.host))
    job.vet = vet
    return job


@contextlib.asynccontextmanager
async def fetching(names=None, tls=None, **options):
    """Gives `fetch(url or job, **request fields)`. No name reaches the system's DNS."""
    fetcher = WebFetcher(
        ClientOptions(**{"timeout": 20, **options}),
        resolver=names or Names(site=["127.0.0.1"]),
        tls=tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
    )
    try:
        yield lambda url, **fields: fetcher(url if isinstance(url, Job) else job_for(url, **fields))
    finally:
        await fetcher.close()

"""Three workers crawl a small local shop from one queue, within one limit.

python examples/fleet/run.py      (needs redis-server and scrapy-redis)
"""

import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from redis import Redis
from redis.backoff import ConstantBackoff
from redis.retry import Retry

WORKERS, PRODUCTS = 3, 99
arrivals = []


class Shop(BaseHTTPRequestHandler):
    """The front page lists every product, and each product links back."""

    def do_GET(self):
        arrivals.append(time.monotonic())
        links = [f"/product/{n}" for n in range(PRODUCTS)] if self.path == "/" else ["/"]
        anchors = "".join(f'<a href="{link}">More</a>' for link in links)
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(f"<html><body><h1>A shop</h1>{anchors}</body></html>".encode())

    def log_message(self, *_):
        pass


@contextmanager
def started(*command, **options):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def crawl(stack, folder):
    """Gives the number of pages that each worker scraped."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    stack.enter_context(started("redis-server", "--bind", "127.0.0.1", "--port", str(port), cwd=folder))
    stack.enter_context(Redis("127.0.0.1", port, retry=Retry(ConstantBackoff(0.1), 100))).ping()

    site = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Shop))
    threading.Thread(target=site.serve_forever, daemon=True).start()
    stack.callback(site.shutdown)

    command = [sys.executable, "-m", "scrapy", "runspider", Path(__file__).resolve().with_name("spider.py")]
    command += ["-L", "ERROR", "-a", f"start_url=http://127.0.0.1:{site.server_port}/"]
    env = {**os.environ, "REDIS_URL": f"redis://127.0.0.1:{port}/0"}
    feeds = [folder / f"worker{n}.jsonl" for n in range(WORKERS)]
    workers = [stack.enter_context(started(*command, "-O", feed, cwd=folder, env=env)) for feed in feeds]
    if any(worker.wait() for worker in workers):
        sys.exit("A worker failed.")
    return [len(feed.read_text().splitlines()) for feed in feeds]


def main():
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        pages = crawl(stack, Path(folder))
    busiest = max(sum(start <= each < start + 1 for each in arrivals) for start in arrivals)
    print(f"Pages by worker: {' + '.join(map(str, pages))} = {sum(pages)}")
    print(f"The shop saw {len(arrivals)} requests, at most {busiest} in one second.")


if __name__ == "__main__":
    main()

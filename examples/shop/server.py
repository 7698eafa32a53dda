"""A small shop on this machine, with the habits of a real one. `python server.py` serves it until Ctrl-C."""

import argparse
import contextlib
import sys
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

RATE, BURST = 20, 10  # Requests a second, and at once. The shop does not publish them.
LATENCY = 0.03
PAGE_SIZE = 20
PRODUCTS = 160
SLOW_PRODUCT = 7
CHALLENGE_TITLE = "Just a moment..."


class Shop(ThreadingHTTPServer):
    """Port 0 is any free one. `statuses` counts its answers."""

    request_queue_size = 64

    def __init__(self, port=0, products=PRODUCTS):
        super().__init__(("127.0.0.1", port), Handler)
        self.url, self.products = f"http://127.0.0.1:{self.server_port}/", products
        self.statuses = Counter()
        self._to_challenge = set(range(20, products, 50))
        self._tokens, self._filled_at = BURST, time.monotonic()
        self._lock = threading.Lock()

    def answer(self, path, cookies):
        with self._lock:
            status, headers, body = self._route(path, cookies) if self._take_token() else (429, {}, "Slow down")
            self.statuses[status] += 1
        time.sleep(0.8 if status == 200 and path == f"/product/{SLOW_PRODUCT}" else LATENCY)
        return status, headers, body

    def handle_error(self, request, address):
        """A killed crawler resets its connections, which is no news."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, address)

    def _take_token(self):
        now = time.monotonic()
        self._tokens, self._filled_at = min(BURST, self._tokens + (now - self._filled_at) * RATE), now
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True

    def _route(self, path, cookies):
        match path.split("/")[1:]:
            case ["robots.txt"]:
                return 200, {"Content-Type": "text/plain"}, "User-agent: *\nDisallow: /cart\n"
            case [""]:
                return 302, {"Location": "/page/0", "Set-Cookie": "currency=EUR; Path=/"}, ""
            case ["page", number] if number.isdecimal():
                return 200, {}, self._listing(int(number))
            case ["offer", number] if number.isdecimal():
                return 301, {"Location": f"/product/{number}"}, ""
            case ["product", number] if number.isdecimal() and int(number) < self.products:
                return 200, {}, self._product(int(number), cookies)
        return 404, {}, "Not found"

    def _listing(self, page):
        pages = "".join(f'<a href="/page/{n // PAGE_SIZE}">More</a>' for n in range(0, self.products, PAGE_SIZE))
        products = "".join(
            f'<li><a class="product" href="/{"product" if n % 10 else "offer"}/{n}">Teapot {n}</a>'
            for n in range(self.products)[page * PAGE_SIZE : (page + 1) * PAGE_SIZE]
        )
        return html("Teapots", f'<nav>{pages}<a href="/cart">Cart</a></nav><ul>{products}</ul>')

    def _product(self, number, cookies):
        if number in self._to_challenge:
            self._to_challenge.remove(number)
            return html(CHALLENGE_TITLE, "<p>Checking your browser before accessing the shop.</p>")
        currency = "EUR" if "currency=EUR" in cookies else "USD"
        return html(f"Teapot {number}", f'<p class="price">{10 + number % 30} {currency}</p>')


def html(title, body):
    return f"<!doctype html><html><head><title>{title}</title></head><body><h1>{title}</h1>{body}</body></html>"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        status, headers, text = self.server.answer(self.path, self.headers.get("Cookie", ""))
        body = text.encode()
        self.send_response(status)
        for name, value in {"Content-Type": "text/html; charset=utf-8", "Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        """Keeps the terminal for the crawl's log."""


@contextlib.contextmanager
def open_shop(**options):
    """Serves a shop from a thread."""
    with Shop(**options) as shop:
        threading.Thread(target=shop.serve_forever, daemon=True).start()
        try:
            yield shop
        finally:
            shop.shutdown()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8642)
    parser.add_argument("--products", type=int, default=PRODUCTS)
    with Shop(**vars(parser.parse_args())) as shop, contextlib.suppress(KeyboardInterrupt):
        print(f"The shop is at {shop.url}", flush=True)
        shop.serve_forever()

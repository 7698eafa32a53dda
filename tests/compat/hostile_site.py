"""A site made of hazards. A reply depends only on its URL's earlier visits, so timing decides nothing."""

import gzip
import socket
import threading
import zlib
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from tests.support.wire import CLOSE, Proxy

WANTED = b"<p>A page that the spider wants.</p>"
HOSTS = ["shop.test", "news.test"]


def http(status=200, body=b"", *lines):
    lines = [line.encode("latin-1") for line in lines]
    if not any(line.startswith(b"Content-Type") for line in lines):
        lines.append(b"Content-Type: text/html")
    return b"\r\n".join([b"HTTP/1.1 %d X" % status, b"Content-Length: %d" % len(body), *lines, b"", body])


def page(*links, lines=(), tag="a"):
    anchors = "".join(f'<{tag} href="{link}"></{tag}>' for link in links)
    return http(200, b"<html><body>" + WANTED + anchors.encode(), *lines)


def to(location, *lines, status=302):
    return http(status, b"", f"Location: {location}", *lines)


def closing(*lines, body=WANTED, start=b"HTTP/1.1 200 OK", end=b"\r\n"):
    return (end.join([start, b"Content-Type: text/html", b"Connection: close", *lines, b"", body]), CLOSE)


def chunked(extension=b"", last=b"0\r\n\r\n"):
    return closing(b"Transfer-Encoding: chunked", body=b"%x%s\r\n%s\r\n%s" % (len(WANTED), extension, WANTED, last))


def needs(header, text):
    return lambda visit: PAGE if text in visit.headers.get(header, "") else http(404)


def chain(name, hops):
    steps = [name, *(f"_{name}{number}" for number in range(hops))]
    return {**{step: to(steps[number + 1]) for number, step in enumerate(steps[:-1])}, steps[-1]: PAGE}


def cookie(name, line, expected):
    """Each has a folder, which is its default path, so that it meets no other."""
    return {f"{name}/set": to("_get", f"Set-Cookie: {line}"), f"{name}/_get": needs("cookie", expected)}


def several(name, reply, count=6):
    return {f"{name}{number}": reply for number in range(count)}


def outage(failure):
    """The whole host fails once its index is served, until some URL has been asked for a third time."""

    def answer(visit):
        asked = [count for (host, _), count in visit.site.visits.items() if host == visit.host]
        return PAGE if max(asked) > 2 else failure

    return {"": [page("a", "b", "c"), answer], **dict.fromkeys("abc", answer)}


def cdn(visit, folder="/media/"):
    return visit.site.url("cdn.test", folder)


def no_hotlinks(visit):
    referer = visit.headers.get("referer")
    return PAGE if not referer or urlsplit(referer).hostname in NAMES else http(403)


PAGE, DROP, SIZE = page(), (CLOSE,), b"Content-Length: %d" % len(WANTED)
GZIP = gzip.compress(WANTED)
CHALLENGE = b"<title>Just a moment...</title><script>window._cf_chl_opt={}</script>" + WANTED
BAD_URLS = ["http://[bad", "http://", "//", "http://no.test:99999/", "http://no.test:x/", "http://a b.test/"]
BAD_URLS += ["mailto:a@b.test", "javascript:void(0)", "http://.test/", "http://xn--.test/", f"http://{'a' * 70}.test/"]

# Each hazard is a folder, whose index links to the names that do not start with "_". A reply is bytes, a tuple of
# steps, or a function of the visit; a list gives its replies in turn, then repeats the last.
HAZARDS = {
    "sloppy_heads": {
        "bare_lf": closing(SIZE, end=b"\n"),
        "no_reason": closing(SIZE, start=b"HTTP/1.1 200"),
        "old": closing(start=b"HTTP/1.0 200 OK"),
        "bom": closing(SIZE, start=b"\xef\xbb\xbfHTTP/1.1 200 OK"),
        "folded": closing(SIZE, b"X-Note: a", b"\tb"),
        "spaced": closing(SIZE, b"X-Note : a", b"X Note: b"),
        "no_colon": closing(SIZE, b"PHP Warning"),
        "control": closing(SIZE, b"X-Note: \x01\xff\x7f"),
        "long": closing(SIZE, b"Content-Security-Policy: " + b"a" * 15000),
        "hints": (b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 100 Continue\r\n\r\n", PAGE),
    },
    "sloppy_bodies": {
        "extension": chunked(b"; a=b", b"0; ieof\r\n\r\n"),
        "padded": chunked(b";"),
        "trailer": chunked(last=b"0\r\nContent-Length: 5\r\n\r\n"),
        "unfinished": chunked(last=b""),
        "two_lengths": closing(SIZE, SIZE),
        "both": closing(b"Content-Length: 3", b"Transfer-Encoding: chunked", body=b"24\r\n%s\r\n0\r\n\r\n" % WANTED),
        "too_long": closing(SIZE, body=WANTED + b"\r\n<!-- 0.2 s -->"),
        "too_short": closing(b"Content-Length: 999"),
    },
    "encodings": {
        "raw_deflate": http(200, zlib.compress(WANTED, wbits=-15), "Content-Encoding: deflate"),
        "no_checksum": http(200, GZIP[:-8], "Content-Encoding: gzip"),
        "padded": http(200, GZIP + b"\n\n", "Content-Encoding: gzip"),
        "twice": http(200, gzip.compress(GZIP), "Content-Encoding: gzip, x-gzip"),
        "unknown": http(200, WANTED, "Content-Encoding: UTF-8"),
        "lying": http(200, WANTED, "Content-Encoding: gzip"),
        "charset": http(200, WANTED + b"\xff\x00", "Content-Type: text/html; charset=none"),
    },
    "dropped": {
        "once": [DROP, PAGE],
        "twice": [DROP, DROP, PAGE],
        "always": DROP,
        "mid_head": [(PAGE[:20], CLOSE), PAGE],
        "mid_body": [(PAGE[:-5], CLOSE), PAGE],
        "hangs": (),
    },
    "stale": several("p", lambda visit: DROP if visit.reused else PAGE),
    "flaky": {str(status): [http(status), http(status), PAGE] for status in (408, 500, 502, 503, 504, 522)},
    "broken": {**several("bad", http(500)), **several("good", page("_more"), 2), "_more": PAGE},
    "refused": {**several("bad", http(403, WANTED)), "401": http(401, WANTED), "999": http(999), "good": PAGE},
    "throttled": {
        **several("p", [http(429), PAGE], 3),
        "always": http(429),
        "soon": [http(429, b"", "Retry-After: 0"), PAGE],
        "past": [http(503, b"", "Retry-After: Thu, 01 Jan 1970 00:00:00 GMT"), PAGE],
        "garbled": [http(429, b"", "Retry-After: -1, soon", "X-RateLimit-Reset: NaN"), PAGE],
        "budget": page(lines=["X-RateLimit-Remaining: 4000", "X-RateLimit-Reset: 3600"]),
    },
    "large_errors": several("p", http(404, WANTED + b" " * 900_000), 8),
    "bad_links": {"": page(*BAD_URLS, "a b", "é", "%zz", "a|b"), **dict.fromkeys(["a b", "é", "%zz", "a|b"], PAGE)},
    "bad_locations": {**{str(number): to(url) for number, url in enumerate(BAD_URLS)}, "none": http(302, WANTED)},
    "odd_locations": {
        "space": to(" _a b"),
        "utf8": to("_é".encode().decode("latin-1")),
        "latin": to("_\xe8"),
        "twice": to("_twice", "Location: _twice"),
        "slashes": to("/odd_locations//./x/../_slashes"),
        "backslash": to("_back\\slash"),
        **dict.fromkeys(["_back\\slash", "_back/slash"], to("/odd_locations/_windows")),
        "user": lambda visit: to(visit.site.url(f"ann:pw@{visit.host}", "/odd_locations/_user")),
        "body": http(301, b"not gzip", "Location: _body", "Content-Encoding: gzip"),
        "refresh": http(200, b'<meta http-equiv="refresh" content="0; URL=\'_refresh\'">'),
        "reload": page(lines=["Refresh: 30"]),
        "moves_on": page(lines=["Refresh: 3; url=_missing"]),
        **dict.fromkeys(["_a b", "_é", "_\ufffd", "_twice", "/_slashes", "_windows", "_user", "_body"], PAGE),
        "_refresh": PAGE,
    },
    "loops": {"self": to("self"), "ping": to("_pong"), "_pong": to("ping"), **chain("nine", 9)},
    "long_chain": chain("far", 15),
    "cookies": {
        **cookie("nameless", "k7f3a9", "k7f3a9"),
        **cookie("quoted", 'a="x y,z"', "x y,z"),
        **cookie("json", 'a={"b": [1]}', '{"b": [1]}'),
        **cookie("empty", "a=", "a="),
        **cookie("date", "a=1; Expires=never; Version=1; SameSite=None", "a=1"),
        **cookie("accent", "a=\xc3\xa9", "a=\xc3\xa9"),
        **cookie("prefix", "__Host-a=1", "a=1"),
        **cookie("large", "a=" + "b" * 5000, "b" * 5000),
    },
    "www": {
        "": lambda visit: page(visit.site.url("www.key.test", "/www/key")),
        "key": lambda visit: (
            to(visit.site.url("key.test", "/www/key")) if "www." in visit.host else needs("x-api-key", "k")(visit)
        ),
    },
    "forms": {
        "": page("kept", "seen", "busy", tag="form"),
        "kept": to("_posted", status=307),
        "_posted": lambda visit: PAGE if visit.method == "POST" else http(405),
        "seen": to("_done", status=303),
        "_done": needs("referer", "/forms/"),
        "busy": [http(503), PAGE],
    },
    "pages": {
        "": page("0"),
        **{str(number): to(f"{number}.html") for number in range(12)},
        **{f"{number}.html": page(number + 1) for number in range(12)},
    },
    "media": {
        "": lambda visit: page("a", "flaky", "moved", "gone", "cut", cdn(visit) + "b", cdn(visit) + "c", tag="embed"),
        **{name: http(200, b"%PDF " + name.encode(), "Content-Type: application/pdf") for name in "abcd"},
        "flaky": [http(503), http(200, b"%PDF flaky")],
        "cut": [DROP, http(200, b"")],
        "moved": lambda visit: to(cdn(visit) + "d"),
    },
    "hotlinks": {
        "": lambda visit: page(*(visit.site.url("files.test", f"/hotlinks/{name}") for name in "ab"), tag="embed"),
        **dict.fromkeys("ab", no_hotlinks),
    },
    "awaited": {
        "": page("a", "flaky", "moved", "gone", "back", tag="object"),
        "a": PAGE,
        "flaky": [http(502), PAGE],
        "moved": to("b"),
        "b": PAGE,
        "back": to("/awaited/"),
    },
    "key_elsewhere": {"go": lambda visit: to(cdn(visit, "/key_elsewhere/_key")), "_key": needs("x-api-key", "k")},
    "tls": {"": lambda visit: page(*(visit.site.url("site.test", f"/tls/{n}", "https") for n in "ab")), "a": PAGE},
    "wall_words": {
        "faq": http(200, b"<title>FAQ</title><h2>Why does it say verify you are human?</h2>" + WANTED),
        "film": http(200, b"<title>Access Denied (1997) - review</title>" + WANTED),
        "api": http(200, b'{"captcha": false, "note": "%s"}' % WANTED, "Content-Type: application/json"),
        "accepted": http(202, WANTED, "Server: cloudflare", "Retry-After: 3600"),
        "contact": http(200, b'<form><div class="g-recaptcha"></div></form><h1>Write to us</h1>' + WANTED),
    },
    "wall": {"wall": http(200, CHALLENGE, "cf-mitigated: challenge")},
}
# These concern a whole host, so each has its own.
HOST_HAZARDS = {
    "outage": outage(http(503)),
    "overload": outage(http(429)),
    "robots_lying": {"/robots.txt": http(403, b"<h1>403</h1>", "Content-Encoding: gzip")},
    "robots_html": {"/robots.txt": to("/robots_html/_home"), "_home": PAGE},
    "robots_loop": {"/robots.txt": to("/robots.txt")},
    "robots_nowhere": {"/robots.txt": to("http://[bad")},
    "robots_flaky": {"/robots.txt": [http(503), DROP, http(200, b"\xff\xfeUser-agent: *\nCrawl-delay: soon")]},
    "robots_refresh": {"/robots.txt": http(200, b'<meta http-equiv="refresh" content="0; url=/broken/bad0">')},
    "robots_down": {"/robots.txt": http(500)},
}
HAZARDS |= HOST_HAZARDS
OWN_HOSTS = {name: name.replace("_", "-") + ".test" for name in HOST_HAZARDS}
NAMES = {*HOSTS, *OWN_HOSTS.values(), "cdn.test", "files.test", "key.test", "www.key.test", "site.test", "127.0.0.1"}


@dataclass
class Visit:
    site: "HostileSite"
    method: str
    host: str
    headers: dict
    reused: bool


class Server(Proxy):
    """The site, and a proxy to it."""

    def __init__(self, site, tls=None):
        self.site, self.connection = site, threading.local()
        super().__init__(tls=tls)

    def answer(self, sock, request):
        if request.startswith(b"CONNECT"):
            return request.split()[1].endswith(b":%d" % self.site.ports["https"]) and super().answer(sock, request)
        first, *lines = request.partition(b"\r\n\r\n")[0].decode("latin-1").split("\r\n")
        method, target, _ = first.split(" ", 2)
        headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
        visit = Visit(self.site, method, headers["host"].partition(":")[0], headers, hasattr(self.connection, "used"))
        self.connection.used = True
        reply = self.site.answer(visit, unquote(urlsplit(target).path))
        for step in reply if isinstance(reply, tuple) else [reply]:
            if step is CLOSE:
                return False
            sock.sendall(step)
        return True


class HostileSite(ExitStack):
    def __init__(self, hazards, random, tls):
        super().__init__()
        self.visits, self._lock = Counter(), threading.Lock()
        self.hosts = {name: OWN_HOSTS.get(name) or random.choice(HOSTS) for name in hazards}
        self.ports = {
            "http": self.enter_context(Server(self)).port,
            "https": self.enter_context(Server(self, tls)).port,
        }
        refusing = self.enter_context(socket.socket())
        refusing.bind(("127.0.0.1", 0))
        self.dead_proxy = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        self.proxies = [f"{start}127.0.0.1:{self.ports['http']}" for start in ("http://", "http://ann:pw@", "")]

    def url(self, host, path, scheme="http"):
        return f"{scheme}://{host}:{self.ports[scheme]}{path}"

    def answer(self, visit, path):
        reply = self._find(visit.host, path)
        with self._lock:
            if isinstance(reply, list):
                reply = reply[min(self.visits[visit.host, path], len(reply) - 1)]
            # A client may repeat this for free, and whether it reuses a connection is a matter of timing.
            self.visits[visit.host, path] += not (reply == DROP and visit.reused)
            return reply(visit) if callable(reply) else reply

    def _find(self, host, path):
        indexes = [self.url(host, f"/{name}/") for name, host in self.hosts.items()]
        if path == "/":
            return page(*indexes)
        if path == "/sitemap.xml":
            entries = "".join(f"<url><loc>{url}</loc></url>" for url in indexes)
            return http(200, f"<urlset>{entries}</urlset>".encode(), "Content-Type: text/xml")
        if path == "/robots.txt":
            rules = f"User-agent: *\nDisallow: /private\nSitemap: {self.url(HOSTS[0], '/sitemap.xml')}"
            return HOST_HAZARDS.get(host[:-5].replace("-", "_"), {}).get(path, http(200, rules.encode()))
        name, _, leaf = path[1:].partition("/")
        replies = HAZARDS.get(name, {})
        linked = [each for each in replies if not each.startswith("/") and "/_" not in f"/{each}"]
        return replies.get(leaf, http(404) if leaf else page(*linked))

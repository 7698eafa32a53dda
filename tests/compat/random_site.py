"""A seeded random site, on which a crawl's outcome does not depend on the order of its requests."""

import gzip
import zlib
from collections import Counter
from dataclasses import dataclass, field
from random import Random

import brotli

from tests.support.origin import Reply, address, page, text

HOSTS = 3  # The last is offsite.
LEVELS = 5
KINDS = {"page": 12, "redirect": 4, "refresh": 1, "login": 2, "broken": 1, "missing": 1, "forbidden": 1, "file": 1}
FAILURES = [408, 500, 502, 503, 504, 522, "corrupt"]
QUERIES = ["?a=1&b=x+y/z", "?b=x+y/z&a=1", "?a=%31&b=x%20y%2Fz", "?a=1&b=x+y%2fz&"]
CORRUPT = Reply(body="not gzip", headers=[("Content-Encoding", "gzip")])
ENCODINGS = {"gzip": gzip.compress, "deflate": zlib.compress, "br": brotli.compress}


@dataclass(eq=False)
class Node:
    number: int
    kind: str
    host: int
    level: int
    status: int = 200
    encoding: str | None = None
    failures: list = field(default_factory=list)
    targets: list = field(default_factory=list)

    @property
    def path(self):
        return f"/{'private' if self.kind == 'forbidden' else 'shop'}/{self.number}/~caf%C3%A9"


class RandomSite:
    """With a depth limit, links lead one level down or home, so that each page has only one depth."""

    def __init__(self, seed, size=60):
        self.seed, random = seed, Random(seed)
        self.depth_limit = random.choice([0, 0, 2, 3])
        self.nodes = [Node(0, "page", 0, 0)]
        for number in range(1, size):
            (kind,), (host,) = random.choices(list(KINDS), KINDS.values()), random.choices(range(HOSTS), (6, 3, 1))
            self.nodes.append(Node(number, kind, host, 1 + number * LEVELS // size))
        for node in self.nodes:
            self._furnish(node, random)
        self.visits, self.origin = Counter(), None

    def _furnish(self, node, random):
        if node.kind in ("redirect", "refresh"):
            # Always onward, so there are no loops.
            onward = [other for other in self.nodes[node.number + 1 :] if self._may_link(node, other, 0)]
            node.kind, node.targets = (node.kind, [random.choice(onward)]) if onward else ("missing", [])
        else:
            below = [other for other in self.nodes if self._may_link(node, other, 1)] + [self.nodes[0]]
            node.targets = random.choices(below, k=random.randint(2, 8) if node.number else 12)
        if node.kind in ("redirect", "login"):
            node.status = random.choice([301, 302, 303, 307, 308])
        if node.kind in ("page", "login") and random.random() < 0.25:
            node.failures = random.choices(FAILURES, k=random.randint(1, 2))
        node.encoding = random.choice([None, None, *ENCODINGS])

    def _may_link(self, node, other, step):
        return not self.depth_limit or other.level == node.level + step

    def serve(self, serve):
        self.origin = serve(self._answer, HOSTS, robots="User-agent: *\nDisallow: /private")
        return self.origin

    @property
    def allowed_domains(self):
        return [address(host) for host in range(HOSTS - 1)]

    @property
    def start(self):
        return self.origin.url(f"{self.nodes[0].path}{QUERIES[0]}")

    def _spell(self, source, node, random):
        """One of the many ways to write a node's URL."""
        path = random.choice([node.path, node.path.replace("~", "%7E"), node.path.replace("%C3%A9", "%c3%a9")])
        path += random.choice(QUERIES) + random.choice(["", "", "#top"])
        url = self.origin.url(path, node.host)
        absolute = [url, url.removeprefix("http:"), url.replace("http", "HTTP")]
        return random.choice(absolute + [path, f"../..{path}", f"./.././..{path}"] * (node.host == source.host))

    def _answer(self, hit):
        node = self.nodes[int(hit.path.split("/")[2])]
        random = Random(f"{self.seed} {node.number}")
        links = [self._spell(node, target, random) for target in node.targets]
        if hit.path.endswith("/account"):
            return self._packed(node, page(*links, text=f"<h1>{hit.headers.get('cookie')}</h1>"))
        self.visits[node] += 1
        if self.visits[node] <= len(node.failures):
            failure = node.failures[self.visits[node] - 1]
            return CORRUPT if failure == "corrupt" else text("Try later", failure)
        refresh = f'<html><head><meta http-equiv="refresh" content="1;url={links[0] if links else ""}"></head></html>'
        match node.kind:
            case "redirect":
                return Reply(node.status, random.choice(["", refresh]), [("Location", links[0])])
            case "refresh":
                return self._packed(node, Reply(body=refresh))
            case "login":
                cookie = f"sid={node.number}; Path=/shop/{node.number}/; Max-Age=600"
                return Reply(node.status, "", [("Location", "account"), ("Set-Cookie", cookie)])
            case "broken" | "missing":
                return text("Sorry", 500 if node.kind == "broken" else 404)
            case "file":
                return self._packed(node, text("plain words"))
        return self._packed(node, page(*links, text=f"<h1>{hit.headers.get('cookie')}</h1>"))

    def _packed(self, node, reply):
        if node.encoding:
            reply.body = ENCODINGS[node.encoding](reply.body.encode())
            reply.headers.append(("Content-Encoding", node.encoding))
        return reply

"""Serves a collector to Prometheus, from a thread of its own."""

import errno
import logging
import socket
import socketserver
import threading

from prometheus_client import CollectorRegistry, MetricsHandler
from prometheus_client.registry import Collector

from foxmw.errors import ConfigError

logger = logging.getLogger(__name__)

# The longest that a close waits for the serving thread to notice.
_POLL_SECONDS = 0.05


class _Handler(MetricsHandler):
    timeout = 10  # Seconds. Without it, a silent client would hold a thread forever.


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, host: str, port: int, registry: CollectorRegistry) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler.factory(registry))

    def handle_error(self, *_: object) -> None:
        logger.debug("A scrape of the metrics failed", exc_info=True)


class Endpoint:
    """Starts listening when it is built. Building and `close` both block."""

    def __init__(self, collector: Collector, host: str, port: int) -> None:
        # Not the global registry, which several crawlers in one process would share.
        registry = CollectorRegistry(auto_describe=True)
        registry.register(collector)
        self._server = _listen(host, port, registry)
        self.port = self._server.server_address[1]
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.port}/metrics"
        threading.Thread(
            target=self._server.serve_forever, args=[_POLL_SECONDS], name="foxmw-metrics", daemon=True
        ).start()
        logger.info("Prometheus metrics are at %s", self.url)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()


def _listen(host: str, port: int, registry: CollectorRegistry) -> _Server:
    try:
        return _Server(host, port, registry)
    except OSError as error:
        if not port or error.errno != errno.EADDRINUSE:
            raise ConfigError(f"monitor.metrics: cannot listen on {host}, port {port}: {error}") from error
    logger.warning("monitor.metrics.port: %d is in use, so the metrics move to a free port", port)
    return _listen(host, 0, registry)

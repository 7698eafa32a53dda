"""The built-in middlewares."""

from foxmw.middleware.auth import Auth
from foxmw.middleware.autothrottle import AutoThrottle
from foxmw.middleware.block_detector import BlockDetector
from foxmw.middleware.circuit_breaker import CircuitBreaker
from foxmw.middleware.concurrency import Concurrency
from foxmw.middleware.cookies import Cookies
from foxmw.middleware.dedup import Dedup
from foxmw.middleware.defaults import Defaults
from foxmw.middleware.deltafetch import DeltaFetch
from foxmw.middleware.depth_limit import DepthLimit
from foxmw.middleware.guard import Guard
from foxmw.middleware.metrics import Metrics
from foxmw.middleware.proxies import Proxies
from foxmw.middleware.ratelimit import RateLimit
from foxmw.middleware.redirect import Redirect
from foxmw.middleware.referer import Referer
from foxmw.middleware.retry import Retry
from foxmw.middleware.robots_txt import RobotsTxt
from foxmw.middleware.traps import Traps

__all__ = [
    "Auth",
    "AutoThrottle",
    "BlockDetector",
    "CircuitBreaker",
    "Concurrency",
    "Cookies",
    "Dedup",
    "Defaults",
    "DeltaFetch",
    "DepthLimit",
    "Guard",
    "Metrics",
    "Proxies",
    "RateLimit",
    "Redirect",
    "Referer",
    "Retry",
    "RobotsTxt",
    "Traps",
]

"""A pool of proxies."""

from foxmw.middleware.proxies.layer import Proxies

__all__ = ["Proxies"]

"""Waits for a host that has stopped serving, without losing its pages."""

from foxmw.middleware.circuit_breaker.layer import CircuitBreaker

__all__ = ["CircuitBreaker"]

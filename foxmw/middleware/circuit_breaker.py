from foxmw.config.schema import CircuitBreakerOptions
from foxmw.middleware.layer import Layer


class CircuitBreaker(Layer[CircuitBreakerOptions]):
    section = "circuit_breaker"

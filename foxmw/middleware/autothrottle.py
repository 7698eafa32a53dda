from foxmw.config.schema import AutoThrottleOptions
from foxmw.middleware.layer import Layer


class AutoThrottle(Layer[AutoThrottleOptions]):
    section = "autothrottle"

from foxmw.config.schema import RetryOptions
from foxmw.middleware.layer import Layer


class Retry(Layer[RetryOptions]):
    section = "retry"

from foxmw.config.schema import Config, MetricsOptions
from foxmw.middleware.layer import Layer


class Metrics(Layer[MetricsOptions]):
    section = "metrics"

    @classmethod
    def options_in(cls, config: Config) -> MetricsOptions:
        return config.monitor.metrics

from foxmw.config.schema import DedupOptions
from foxmw.middleware.layer import Layer


class Dedup(Layer[DedupOptions]):
    section = "dedup"

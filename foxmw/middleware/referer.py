from foxmw.config.schema import RefererOptions
from foxmw.middleware.layer import Layer


class Referer(Layer[RefererOptions]):
    section = "referer"

from foxmw.config.schema import GuardOptions
from foxmw.middleware.layer import Layer


class Guard(Layer[GuardOptions]):
    section = "guard"

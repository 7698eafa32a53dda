from foxmw.config.schema import DeltaFetchOptions
from foxmw.middleware.layer import Layer


class DeltaFetch(Layer[DeltaFetchOptions]):
    section = "deltafetch"

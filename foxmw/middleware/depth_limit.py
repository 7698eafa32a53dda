from foxmw.config.schema import DepthLimitOptions
from foxmw.middleware.layer import Layer


class DepthLimit(Layer[DepthLimitOptions]):
    section = "depth_limit"

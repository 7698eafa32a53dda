from foxmw.config.schema import RobotsOptions
from foxmw.middleware.layer import Layer


class RobotsTxt(Layer[RobotsOptions]):
    section = "robots_txt"

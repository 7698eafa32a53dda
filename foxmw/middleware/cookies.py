from foxmw.config.schema import CookiesOptions
from foxmw.middleware.layer import Layer


class Cookies(Layer[CookiesOptions]):
    section = "cookies"

from foxmw.config.schema import RedirectOptions
from foxmw.middleware.layer import Layer


class Redirect(Layer[RedirectOptions]):
    section = "redirect"

"""Cookie jars, and the file that keeps them between runs."""

from foxmw.middleware.cookies.layer import Cookies

__all__ = ["Cookies"]

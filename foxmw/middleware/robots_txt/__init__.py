"""Fetches, reads and obeys robots.txt."""

from foxmw.middleware.robots_txt.layer import RobotsTxt

__all__ = ["RobotsTxt"]

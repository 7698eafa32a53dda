"""Recognizes challenge and denial pages."""

from foxmw.middleware.block_detector.layer import BlockDetector

__all__ = ["BlockDetector"]

"""Incremental crawls: the layer, its keys, and its state outside a run."""

from foxmw.middleware.deltafetch.layer import DeltaFetch

__all__ = ["DeltaFetch"]

from foxmw.middleware.deltafetch.layer import DeltaFetch

__all__ = ["DeltaFetch"]

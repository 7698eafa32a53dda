"""Where state outlives a run."""

"""A JOBDIR that survives a kill: one SQLite file, and the feeds that the job writes."""

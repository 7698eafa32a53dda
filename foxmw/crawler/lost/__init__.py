"""The list of lost requests, and what it takes to put one on it."""

"""Backends that several processes share, and what keeps a worker going when one fails."""

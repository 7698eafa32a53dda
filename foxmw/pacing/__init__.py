"""When a request may go: the gate, its backends and what it learns from servers."""
